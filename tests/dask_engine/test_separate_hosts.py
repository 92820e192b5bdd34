"""A real scheduler, two worker processes with caches of their own, and a server."""

from contextlib import ExitStack

import pytest

from cachemgr.embedded import open_embedded
from clusters import Cluster
from logs import LINES, SLOW_JOB, log_lines, top_errors, with_log_job
from projects import finish
from servers import wait_until

# The workers have another directory, and no `rules`.
JOB = "    import rules\n" + SLOW_JOB.replace(">= 400", ">= rules.LEAST").replace("size=1000", "size=3000")


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield Cluster(tmp_path / "cluster", stack)


@pytest.fixture
def job(project):
    project.write("rules.py", "LEAST = 400\n")
    return with_log_job(project, JOB)


@pytest.mark.slow
def test_workers_compute_and_then_reuse_from_their_own_disks(cluster, job, cache_dir):
    cold = job.run(**cluster.settings)
    assert (cold.result, cold.calls, cold.warnings) == (top_errors(job), {}, [])
    assert cluster.calls("parse") == LINES
    assert min(cluster.calls("parse", worker) for worker in "ab") > 0

    for name, old, new, expected in [
        ("job.py", "top(10", "top(3", top_errors(job, n=3)),
        ("rules.py", "400", "500", top_errors(job, least=500, n=3)),
    ]:
        job.edit(name, old, new)
        edited = job.run(**cluster.settings)

        assert (edited.result, edited.calls, cluster.calls("parse")) == (expected, {}, LINES)
        reads = open_embedded(str(cache_dir), 10**9).runs(limit=1)[0].details
        assert reads["local_reads"] >= 0.9 * (reads["local_reads"] + reads["server_reads"]) > 0

    alone = job.run(dir="empty", server=cluster.server.url)
    assert (alone.result, alone.calls) == (edited.result, {})

    # Last, since it costs a worker: one is killed while tasks are bound to its disk.
    job.edit("job.py", 'mark("failed")', 'mark("slow"); __import__("time").sleep(0.001)')
    job.edit("job.py", ".filter(failed)", ".filter(cm.op(failed, per_record=False))")  # few records differ
    running = job.start(**cluster.settings)
    wait_until(lambda: cluster.calls("slow", "a") > LINES / 20)
    cluster.workers[0].kill()

    assert (finish(running).result, cluster.calls("parse")) == (edited.result, LINES)


@pytest.mark.slow
def test_a_worker_killed_mid_job_changes_nothing_but_time(cluster, job):
    running = job.start(**cluster.settings)
    wait_until(lambda: cluster.calls("parse", "a") > LINES / 10)
    cluster.workers[0].kill()

    assert finish(running).result == top_errors(job)

    job.append("access.log", log_lines(10, seed=1))
    assert job.run(**cluster.settings).result == top_errors(job)
