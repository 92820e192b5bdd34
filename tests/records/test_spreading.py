"""Rows across workers, teammates and clusters."""

import os
import time

import nbclient
import nbformat
import pytest

import cachemgr_client as cm
from servers import Server
from tables import reviews_rows, shout

CELL = """
import os, time
import cachemgr_client as cm

def where(n):
    time.sleep(0.04)
    return os.getpid()

with cm.configure(workers=2):
    print(len(set(cm.from_items(range(200)).map(where).collect()) - {os.getpid()}))
"""


def placed(log, seconds):
    """The log gets the process of each call."""

    def label(row):
        log.note(os.getpid())
        time.sleep(seconds)
        return shout(row)

    return label


def test_one_costly_split_uses_all_workers(reviews, log):
    with cm.configure(workers=3):
        assert reviews.read().map(placed(log, 0.03)).collect() == list(map(shout, reviews.rows))

    by_process = log.take()
    assert by_process.total() == 300
    assert sum(calls >= 20 for calls in by_process.values()) >= 3


@pytest.mark.slow
def test_one_costly_split_uses_all_workers_in_a_notebook():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])

    nbclient.execute(notebook, kernel_name="python3")

    assert "".join(output.get("text", "") for output in notebook.cells[0].outputs) == "2\n"


def test_a_teammate_pays_only_for_rows_that_nobody_has_computed(reviews, log, tmp_path):
    job = reviews.read().map(log.costly("label", shout))
    with Server(tmp_path / "served") as server:
        with cm.configure(server=server.url, dir=tmp_path / "mine"):
            job.collect()
        log.take()
        reviews.write([*reviews_rows(310, start=300), *reviews.rows[::-1]])

        with cm.configure(server=server.url, dir=tmp_path / "theirs"):
            assert job.collect() == list(map(shout, reviews.rows))
        assert log.take() == {"label": 10}

        reviews.write(reviews.rows[::-1])
        with cm.configure(server=server.url, dir=tmp_path / "mine"):
            assert job.collect() == list(map(shout, reviews.rows))
        assert log.take() == {}


def test_a_teammates_pickled_rows_are_not_loaded_unasked(project, tmp_path):
    project.write_job("""
        import sys

        class Visit:
            def __reduce__(self):
                return revived, ()

        def revived():
            mark("unpickled")
            return Visit()

        @cm.op(per_record=True)
        def visit(letter):
            mark("visit")
            return Visit()

        show(len(cm.from_items(list(sys.argv[1])).map(visit).collect()))
    """)
    with Server(tmp_path / "served") as server:
        project.run("job.py", "abc", server=server.url, dir="mine", allow_pickle=True)

        theirs = project.run("job.py", "cba", server=server.url, dir="theirs")

    assert (theirs.result, theirs.calls["visit"]) == (3, 3)


@pytest.mark.parametrize("served", [False, True], ids=["no server", "a server"])
def test_on_dask_only_new_rows_are_computed(shared_cluster, reviews, log, served):
    job = reviews.read(split_size=4000).map(log.costly("label", shout))
    with cm.configure(engine=shared_cluster.address, server=shared_cluster.server.url if served else None):
        assert (job.collect(), log.take()) == (list(map(shout, reviews.rows)), {"label": 300})
        reviews.write([*reviews.rows[::-1], *reviews_rows(310, start=300)])

        assert job.collect() == list(map(shout, reviews.rows))
        assert log.take() == {"label": 10}


def test_on_dask_one_costly_split_uses_all_workers(shared_cluster, reviews, log):
    with cm.configure(engine=shared_cluster.address):
        assert reviews.read().map(placed(log, 0.02)).collect() == list(map(shout, reviews.rows))

    by_process = log.take()
    assert by_process.total() == 300
    assert min(by_process[str(worker.pid)] for worker in shared_cluster.workers) >= 20


def test_answers_too_large_for_memory_come_back_in_order(log):
    def page(n):
        return f"{n:09}," * (20_000 if n % 3 else 1)

    step = cm.op(log.counting("page", page), per_record=True)
    first, second = [*range(300), 7, 8], [-1, *range(299, -1, -1)]

    for numbers, calls in ((first, 300), (second, 1)):
        ends = cm.from_items(numbers).map(step).map(lambda text: (len(text), text[-10:])).collect()

        assert ends == [(len(page(n)), page(n)[-10:]) for n in numbers]
        assert log.take() == {"page": calls}
