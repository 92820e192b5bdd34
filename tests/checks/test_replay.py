"""The events of real runs are firing sequences of the job net, so the model cannot drift from the code."""

import fcntl
import os
import shutil
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import cachemgr_client as cm
from cachemgr_client.api.dataset import request_for
from cachemgr_client.checking.job_net import has_ended, job_net
from cachemgr_client.graph.compile import Job
from projects import finish

NET = job_net(Job(request_for("check", [cm.read_text("a").map(str).count_by_value().map(str)]).nodes))
# What else a call may be, according to the marking.
READINGS = {"claim": ["retry"], "release": ["hand back"], "pass rule check": ["check rules and reject"]}
# Steps that call nothing, and that an event implies.
IMPLIED = {"hit": "{worker}{stage} begin", "miss": "{worker}{stage} begin", "wake": "{stage} expire"}


def replay(events):
    """The transitions fired. Events are a worker, a stage (0 for none) and an action."""
    fired = []

    def fire(*stems):
        enabled = NET.enabled(NET.replay(fired))
        names = [name for stem in stems for name in enabled if name.split(" (")[0].split(":")[0] == stem]
        fired.extend(names[:1])
        return names

    resumed = set()
    for worker, stage, action in events:
        fire(IMPLIED.get(action, "").format(worker=worker, stage=stage))
        lane = "" if action == "evict" else worker
        stems = [f"{lane}{stage or ''} {name}" for name in (action, *READINGS.get(action, ()))]
        assert fire(*stems), f"{stems[0]} is impossible after {fired}"
        if action == "resume":
            resumed.add((worker, stage))
        if action == "read" and (worker, stage) in resumed:
            fire(f"{worker}{stage} merge")  # a whole result is not stored again
    assert has_ended(NET.replay(fired)), fired
    return [name.split(":")[0] for name in fired]


class Runs:
    def __init__(self, project):
        self.project, self.processes = project, []
        shutil.copy(Path(__file__).with_name("spied_job.py"), project.folder / "job.py")
        for name, text in {"a.txt": "a\n", "b.txt": "b\n", "side.txt": "", "events": "", "gate": ""}.items():
            project.write(name, text)

    def start(self, path="a.txt", side_input="side.txt", workers=1):
        self.processes.append(
            self.project.start("job.py", path, side_input, policy="always", workers=workers)
        )
        return self.processes[-1]

    def lines(self):
        return [line.split(" ", 3) for line in (self.project.folder / "events").read_text().splitlines()]

    def events(self):
        workers = {str(process.pid): name for name, process in zip("AB", self.processes, strict=False)}
        return [(workers[run], int(stage), action) for run, _, stage, action in self.lines()]

    def note(self, process, event):
        self.project.append("events", f"{process.pid} {process.pid} {event}\n")

    def until(self, *event):
        deadline = time.monotonic() + 120
        while event not in self.events():
            assert time.monotonic() < deadline and self.processes[-1].poll() is None, self.events()
            time.sleep(0.02)

    @contextmanager
    def gate_shut(self):
        """Whoever computes the first stage stops there."""
        with open(self.project.folder / "gate") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            yield


@pytest.fixture
def runs(project):
    runs = Runs(project)
    yield runs
    for process in runs.processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def test_cold_and_warm(runs):
    finish(runs.start())
    finish(runs.start())

    fired = replay(runs.events())

    assert [name[3:] for name in fired if name.startswith("A1")] == [
        *("begin", "miss", "claim", "miss", "compute", "publish", "release", "merge")
    ]
    assert fired[-4:] == ["B2 resume", "B2 read", "B2 merge", "B finish"]


def test_after_eviction(runs):
    finish(first := runs.start())
    runs.project.cachemgr("prune", max_size=1)
    runs.note(first, "1 evict")
    runs.note(first, "2 evict")
    finish(runs.start())

    assert {"B1 publish (evicted)", "B2 publish (evicted)"} <= set(replay(runs.events()))


def test_contended(runs):
    with runs.gate_shut():
        runs.start()
        runs.until("A", 1, "compute")
        runs.start()
        runs.until("B", 1, "wait")
    for process in runs.processes:
        finish(process)

    fired = replay(runs.events())

    assert {"B1 wait", "B1 wake", "B1 hit", "B1 read"} <= set(fired)
    assert sum(name.endswith("compute") for name in fired) == 2


def test_a_killed_holder_is_taken_over(runs):
    with runs.gate_shut():
        holder = runs.start()
        runs.until("A", 1, "compute")
        waiter = runs.start()
        runs.until("B", 1, "wait")
        holder.kill()
        finish(holder, -signal.SIGKILL)
        runs.note(holder, "1 die")
    finish(waiter)

    assert {"A1 die (computing)", "1 expire", "B1 compute", "B finish"} <= set(replay(runs.events()))


def test_a_killed_worker_process_is_retried(runs):
    with runs.gate_shut():
        driver = runs.start(workers=2)
        runs.until("A", 1, "compute")
        [worker] = [int(pid) for _, pid, _, action in runs.lines() if action == "compute"]
        assert worker != driver.pid
        os.kill(worker, signal.SIGKILL)
    finish(driver)
    finish(runs.start())

    fired = replay(runs.events())

    assert "A1 retry" in fired
    assert fired.count("A1 compute") == 2


def test_failed_checks(runs):
    finish(runs.start(path="gone.txt"), 1)
    finish(runs.start(side_input="gone.txt"), 1)

    assert replay(runs.events()) == [
        *("A fail file check", "A check rules and reject", "B pass file check", "B fail rule check")
    ]


@pytest.mark.parametrize(
    "actions",
    ["miss compute", "miss claim compute", "miss claim miss compute release", "miss claim miss read", "hit"],
)
def test_a_run_that_broke_the_protocol_would_not_replay(actions):
    checks = [("A", 0, "pass file check"), ("A", 0, "pass rule check")]
    with pytest.raises(AssertionError, match=f"A1 {actions.split()[-1]} is impossible"):
        replay(checks + [("A", 1, action) for action in actions.split()])
