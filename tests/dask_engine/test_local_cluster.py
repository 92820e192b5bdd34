import decimal
import gc
import os
import sys
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import cachemgr_client as cm
from cachemgr_client.limits import Limits
from pipelines import check_random_history
from servers import dead_server, wait_until

WORDS = """
    import rules

    def words(line):
        mark("words")
        return rules.split(line)

    counts = cm.read_text("text.txt", split_size=8000).flat_map(words).count_by_value()
    show(counts.top(2, key=lambda pair: pair[::-1]).collect())
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its workers are in a directory of their own, which has a `name.txt`."""
    theirs = tmp_path_factory.mktemp("workers")
    (theirs / "name.txt").write_text("theirs")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as local:
        with Client(local, set_as_default=False) as client:
            client.run(os.chdir, theirs)
            yield client


@pytest.fixture
def words(project):
    project.write("text.txt", "".join(f"word{n % 7} line{n}\n" for n in range(2000)))
    project.write("rules.py", "def split(line):\n    return line.split()\n")
    project.write_job(WORDS)
    return project


def test_every_run_on_dask_equals_the_plain_loop(client, tmp_path):
    for seed in range(300, 304):
        check_random_history(seed, tmp_path, runs=4, engine=client)


def test_an_exception_on_a_worker_arrives_with_its_line(client, tmp_path):
    (tmp_path / "numbers.txt").write_text("1\n2\nthree\n")

    with cm.configure(engine=client), pytest.raises(ValueError, match="three") as caught:
        cm.read_text(tmp_path / "numbers.txt").map(int).collect()

    assert "numbers.txt, line 3" in caught.value.__notes__[0]


def test_a_filter_with_a_seen_set_gives_the_plain_answer(client, tmp_path):
    (tmp_path / "text.txt").write_text("".join(f"{n % 50}\n" for n in range(1000)))
    seen = set()

    with cm.configure(engine=client), pytest.warns(cm.CacheWarning, match="seen"):
        lines = cm.read_text(tmp_path / "text.txt", split_size=200)
        firsts = lines.filter(lambda line: not (line in seen or seen.add(line))).collect()

    assert firsts == [str(n) for n in range(50)]


@pytest.mark.parametrize(
    ("read", "named"),
    [
        (lambda _: Path("name.txt").read_text(), "name.txt"),
        (lambda _: Path("only-ours.txt").read_text(), "only-ours.txt"),
        (lambda _: os.environ.get("WHOSE"), "WHOSE"),
        (lambda _: os.environ["WHOSE"], "WHOSE"),
        (None, "relative paths"),
    ],
)
def test_workers_with_other_files_or_variables_do_not_change_the_answer(
    client, tmp_path, monkeypatch, read, named
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHOSE", "ours")
    for name in ("name.txt", "only-ours.txt"):
        Path(name).write_text("ours")
    job = cm.read_text("name.txt").map(read) if read else cm.read_files("name.txt").map(Path.read_text)

    with cm.configure(engine=client, policy="always"), pytest.warns(cm.CacheWarning, match=named) as warned:
        assert job.collect() == ["ours"]

    assert len(warned) == 1
    assert (job.collect(), cm.last_report().splits_exact) == (["ours"], 1)


def test_workers_calculate_in_the_drivers_decimal_context(client, tmp_path):
    (tmp_path / "text.txt").write_text("3\n")
    thirds = cm.read_text(tmp_path / "text.txt").map(lambda line: str(1 / decimal.Decimal(line)))

    with cm.configure(engine=client, strict=True), decimal.localcontext(prec=3):
        assert thirds.collect() == ["0.333"]


def test_an_exit_in_an_operation_ends_no_worker(client, tmp_path):
    (tmp_path / "text.txt").write_text("3\n")
    workers = client.run(os.getpid)

    with cm.configure(engine=client), pytest.raises(SystemExit, match="3"):
        cm.read_text(tmp_path / "text.txt").map(lambda line: sys.exit(int(line))).collect()

    assert client.run(os.getpid) == workers


def test_a_failed_job_ends_its_running_tasks(client, tmp_path):
    (tmp_path / "a.txt").write_text("fail\n")
    (tmp_path / "b.txt").write_text("wait\n" * 100_000)
    began = str(tmp_path / "began")

    @cm.op(volatile=True)
    def work(line):
        if line == "fail":
            while not os.path.exists(began):
                time.sleep(0.01)
            raise ValueError(line)
        open(began, "w").close()
        time.sleep(0.002)  # minutes in all

    with cm.configure(engine=client.cluster, policy="off"), pytest.raises(ValueError, match="fail"):
        cm.read_text(tmp_path / "*.txt").map(work).collect()

    wait_until(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))


def test_a_finished_job_leaves_nothing_on_the_cluster(client, tmp_path):
    (tmp_path / "text.txt").write_text("b\na\n")
    gc.disable()
    try:
        with cm.configure(engine=client):
            assert cm.read_text(tmp_path / "text.txt").sort_by().collect() == ["a", "b"]

        wait_until(lambda: not any(client.has_what().values()))
    finally:
        gc.enable()


def test_a_job_computed_on_dask_is_all_hits_locally(words):
    on_dask = words.run(engine="dask", workers=2, policy="always")
    words.edit("job.py", "top(2", "top(1")

    locally = words.run(policy="always")

    assert (on_dask.result, on_dask.calls["words"]) == ([("word4", 286), ("word3", 286)], 2000)
    assert on_dask.stderr.replace("<<words>>", "") == ""
    assert (locally.result, locally.calls) == ([("word4", 286)], {})


def test_a_job_computed_locally_is_all_hits_on_dask(words):
    words.run(policy="always")
    words.edit("job.py", "top(2", "top(1")

    on_dask = words.run(engine="dask", workers=2, policy="always")

    assert (on_dask.result, on_dask.calls) == ([("word4", 286)], {})


def test_a_scheduler_that_does_not_answer_is_named(tmp_path):
    (tmp_path / "text.txt").write_text("a\n")

    with (
        dead_server() as url,
        cm.configure(engine=url.replace("http", "tcp"), limits=Limits(connect_seconds=1)),
    ):
        with pytest.raises(cm.CacheError, match="no Dask scheduler answers"):
            cm.read_text(tmp_path / "text.txt").count()
