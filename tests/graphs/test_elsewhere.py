"""Graphs on Dask, through the server and from the command line."""

import json
from contextlib import ExitStack

import pytest

import cachemgr_client as cm
from clusters import Cluster
from graphs.joins import nested_join
from graphs.random_graphs import check_random_graph
from projects import finish
from servers import wait_until

JOB = """
    import time

    def describe(row):
        mark("describe")
        time.sleep(0.01)
        return f"{row['order']} to {row['city']}"

    orders = cm.read_jsonl(os.path.abspath("orders.jsonl"), split_size=1400)
    joined = orders.join(cm.read_jsonl(os.path.abspath("customers.jsonl")), on="customer")

    if __name__ == "__main__":
        show(joined.map(describe).collect())
"""


def described(orders, customers):
    return [
        f"{row['order']} to {row['city']}" for row in nested_join(orders.rows, customers.rows, "customer")
    ]


@pytest.mark.parametrize("seed", range(300, 304))
@pytest.mark.slow(after=2)
def test_every_run_on_dask_equals_the_nested_loops(shared_cluster, tmp_path, seed):
    server = shared_cluster.server.url if seed % 2 else None

    check_random_graph(seed, tmp_path, runs=3, engine=shared_cluster.address, server=server)


def test_a_teammate_reuses_a_join_and_pays_for_the_pairs_that_changed(
    shared_cluster, orders, customers, log, tmp_path
):
    job = orders.read().join(customers.read(), on="customer").map(log.costly("costly", dict))
    with cm.configure(server=shared_cluster.server.url):
        job.collect()
    log.take()

    with cm.configure(server=shared_cluster.server.url, dir=tmp_path / "theirs"):
        assert (job.collect(), log.take()) == (nested_join(orders.rows, customers.rows, "customer"), {})
        customers.change([33], city="moved")
        assert job.collect() == nested_join(orders.rows, customers.rows, "customer")
        assert log.take() == {"costly": 10}


def test_a_join_with_a_costly_step_outlives_one_of_three_workers(project, orders, customers, tmp_path):
    project.write_job(JOB)
    with ExitStack() as stack:
        cluster = Cluster(tmp_path / "cluster", stack, workers="abc")
        running = project.start(engine=cluster.address)
        wait_until(lambda: cluster.calls("describe", "a") > 30 or running.poll() is not None)
        cluster.workers[0].kill()

        cold = finish(running)

        assert (cold.result, cold.calls) == (described(orders, customers), {})
        assert min(cluster.calls("describe", worker) for worker in "bc") > 0
        assert cluster.calls("describe", "bc") <= 600

        before = cluster.calls("describe")
        customers.change([33], city="moved")
        edited = project.run(engine=cluster.address)

        assert edited.result == described(orders, customers)
        # Only what the dead worker alone held may be computed again.
        assert 10 <= cluster.calls("describe") - before <= 10 + cluster.calls("describe", "a")


def test_the_commands_run_plan_check_and_explain_a_graph(project, orders, customers):
    project.write_job(JOB)

    checked = json.loads(project.cachemgr("check", "job.py:joined", "--sample", "--json").stdout)
    written = project.cachemgr("run", "job.py:joined").stdout
    planned = json.loads(project.cachemgr("plan", "job.py:joined", "--json").stdout)
    explained = json.loads(project.cachemgr("explain", "--json").stdout)

    assert (checked["ok"], checked["files"]) == (True, 2)
    assert list(map(json.loads, written.splitlines())) == nested_join(orders.rows, customers.rows, "customer")
    assert [step["computed"] for step in planned["steps"]] == [0, 0, 0]
    assert sorted(step["kind"] for step in explained["steps"]) == ["join", "read_jsonl", "read_jsonl"]


def test_check_reports_the_faults_of_both_sides_at_once(project):
    project.write_job(JOB)

    faults = str(json.loads(project.cachemgr("check", "job.py:joined", "--json", status=1).stdout)["faults"])

    assert "orders.jsonl" in faults
    assert "customers.jsonl" in faults
