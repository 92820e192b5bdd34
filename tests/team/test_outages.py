import os
import signal
import socket
import threading

import pytest

from cachemgr_client.limits import Limits
from logs import LINES, top_errors
from projects import finish, read_marks
from servers import Redis, Server, dead_server

HOLDING_JOB = """
    import sys, time

    def hold(line):
        mark("hold")
        time.sleep(PAUSE)
        return line

    PAUSE = float(sys.argv[1])
    step = cm.op(hold, ignore=["PAUSE"], store=sys.argv[2:] != ["declines"])
    show(cm.read_text("one.txt").map(step).collect())
"""


@pytest.fixture
def holding(project):
    project.write("one.txt", "only\n")
    project.write_job(HOLDING_JOB)
    return project


def test_a_dead_server_costs_one_warning(log_job):
    with dead_server() as url:
        finished = log_job.run(server=url, workers=2, policy="always")

    assert (finished.result, len(finished.warnings)) == (top_errors(log_job), 1)
    assert log_job.run().calls == {}


def test_a_silent_server_is_waited_for_once(log_job):
    connections = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0.1)
        running = log_job.start(server=f"http://127.0.0.1:{listener.getsockname()[1]}", policy="always")
        finished = []
        reader = threading.Thread(target=lambda: finished.append(finish(running)))
        reader.start()
        while reader.is_alive():
            try:
                connections.append(listener.accept()[0])
            except TimeoutError:
                continue
    for connection in connections:
        connection.close()

    assert (finished[0].result, len(finished[0].warnings)) == (top_errors(log_job), 1)
    assert len(connections) == 1


@pytest.mark.parametrize("victim", ["server", "redis"])
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
@pytest.mark.slow(after=2)
def test_a_server_that_fails_during_a_run_costs_one_warning(slow_job, tmp_path, victim, fault):
    with Redis(tmp_path / "redis") as redis:
        with Server(tmp_path / "served", redis=redis.url, store=tmp_path / "store") as server:
            running = slow_job.start(server=server.url, workers=2)
            seen = read_marks(running, "parse", LINES // 4)
            os.kill({"server": server, "redis": redis}[victim].process.pid, fault)

            finished = finish(running)

    assert (finished.result, len(finished.warnings)) == (top_errors(slow_job), 1)
    assert seen + finished.calls["parse"] <= LINES


def test_a_waiter_takes_over_from_a_dead_holder(holding):
    holder = holding.start("job.py", 100)
    read_marks(holder, "hold", 1)
    waiter = holding.start("job.py", 0)
    holder.kill()
    finish(holder, status=None)

    finished = finish(waiter)

    assert (finished.result, finished.calls) == (["only"], {"hold": 1})


@pytest.mark.slow
def test_a_slow_living_holder_keeps_its_lease(holding):
    holder = holding.start("job.py", Limits().lease_seconds + 3)
    read_marks(holder, "hold", 1)

    waiter = holding.run("job.py", 0)

    assert (waiter.result, waiter.calls) == (finish(holder).result, {})


def test_a_holder_that_stores_nothing_gives_its_lease_up(holding):
    """Leases last an hour here, so a waiter that had to sit one out would never end."""
    holding.edit(
        "job.py",
        "import sys, time",
        f"import sys, time, {Limits.__module__} as l; cm.configure(limits=l.Limits(lease_seconds=3600))",
    )
    holder = holding.start("job.py", 1, "declines")
    read_marks(holder, "hold", 1)

    waiter = holding.run("job.py", 0, "declines")

    assert (waiter.result, waiter.calls) == (finish(holder).result, {"hold": 1})
