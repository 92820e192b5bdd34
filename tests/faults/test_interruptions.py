import json
import os
import signal

import psutil
import pytest

from logs import LINES, SLOW_JOB, top_errors, with_log_job
from projects import finish, read_marks
from servers import wait_until

IN_WORKERS = """import cachemgr_client as cm
from cachemgr_client.limits import Limits
cm.configure(limits=Limits(always_pools=True))
"""


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("interrupt", ["kill", "ctrl-c"])
def test_an_interrupted_job_leaves_no_worker_and_resumes(slow_job, interrupt):
    running = slow_job.start(workers=2)
    read_marks(running, "parse", LINES // 2)
    workers = psutil.Process(running.pid).children()
    if interrupt == "kill":
        running.kill()
    else:
        os.killpg(running.pid, signal.SIGINT)
    interrupted = finish(running, status=None)
    wait_until(lambda: not any(map(is_alive, workers)))

    resumed = slow_job.run(workers=2)

    assert len(workers) == 2
    assert interrupted.stderr.count("Traceback") == (interrupt == "ctrl-c")
    assert resumed.result == top_errors(slow_job)
    assert 0 < resumed.calls["parse"] < 0.8 * LINES
    assert json.loads(slow_job.cachemgr("verify", "--json").stdout)["damaged"] == []


def test_a_killed_workers_tasks_are_retried(slow_job):
    running = slow_job.start(workers=2)
    seen = read_marks(running, "parse", LINES // 4)
    psutil.Process(running.pid).children()[0].kill()

    finished = finish(running)

    assert finished.result == top_errors(slow_job)
    assert seen + finished.calls["parse"] < 1.3 * LINES


def test_a_task_that_always_kills_its_worker_is_given_up(project):
    with_log_job(
        project, SLOW_JOB.replace("path, status, _ =", "'fatal' in line and os._exit(1); path, status, _ =")
    )
    project.append("access.log", "/fatal 500 0\n")
    project.edit("job.py", "import cachemgr_client as cm\n", IN_WORKERS)

    failed = project.run(workers=2, status=1)

    assert "worker processes died 4 times" in failed.stderr


def test_four_processes_share_one_cold_job(slow_job):
    runs = list(map(finish, [slow_job.start(workers=1) for _ in range(4)]))

    assert [run.result for run in runs] == [top_errors(slow_job)] * 4
    assert sum(run.calls["parse"] for run in runs) <= 1.1 * LINES


def test_four_processes_get_the_answer_while_a_fifth_evicts(slow_job):
    running = [slow_job.start(workers=1, policy="always") for _ in range(4)]
    for _ in range(4):
        slow_job.cachemgr("prune", max_size="1KB")

    runs = list(map(finish, running))

    assert [run.result for run in runs] == [top_errors(slow_job)] * 4
    assert all(len(run.warnings) <= 1 for run in runs)
    assert json.loads(slow_job.cachemgr("verify", "--json").stdout)["damaged"] == []


def test_an_error_does_not_wait_for_another_workers_slow_batch(project):
    project.write("a.txt", "fail\n")
    project.write("b.txt", "wait\n")
    project.write_job("""
        import time

        def work(line):
            if line == "wait":
                open("began", "w").close()
                time.sleep(150)
                mark("waited")
            for _ in range(3000):
                time.sleep(0 if os.path.exists("began") else 0.01)
            raise ValueError(line)

        cm.read_text("*.txt").map(work).collect()
    """)
    project.edit("job.py", "import cachemgr_client as cm\n", IN_WORKERS)

    failed = project.run(status=1, workers=2)

    assert "ValueError: fail" in failed.stderr
    assert (project.folder / "began").exists()
    assert failed.calls == {}
