import csv
import decimal
import functools
import gc
import os
import random
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import duckdb
import networkx
import numpy
import pandas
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
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its workers are in a directory of their own, which has a `name.txt`."""
    theirs = tmp_path_factory.mktemp("workers")
    (theirs / "name.txt").write_text("theirs")
    with LocalCluster(n_workers=2, threads_per_worker=2, **LOOPBACK) as local:
        with Client(local, set_as_default=False) as client:
            client.run(os.chdir, theirs)
            yield client


@pytest.fixture(scope="module")
def single_threaded():
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as local:
        with Client(local, set_as_default=False) as client:
            yield client


@pytest.fixture
def digits(tmp_path):
    """The lines "1" to "6", in several splits."""
    (tmp_path / "digits.txt").write_text("".join(f"{digit}\n" for digit in "123456"))
    return cm.read_text(tmp_path / "digits.txt", split_size=4)


@pytest.fixture
def words(project):
    project.write("text.txt", "".join(f"word{n % 7} line{n}\n" for n in range(2000)))
    project.write("rules.py", "def split(line):\n    return line.split()\n")
    project.write_job(WORDS)
    return project


@pytest.mark.slow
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


def as_text(line):
    third = 1 / (3 * int(line))
    return str(numpy.array([third])), pandas.Series([third]).to_string()


@pytest.mark.parametrize("policy", ["always", "off"])
def test_a_worker_of_one_thread_is_lent_the_scripts_options(single_threaded, digits, policy):
    with cm.configure(engine=single_threaded, policy=policy, strict=True):
        with numpy.printoptions(precision=2), pandas.option_context("display.precision", 3):
            texts, places = zip(*digits.map(lambda line: (as_text(line), os.getpid())), strict=True)
            assert list(texts) == list(map(as_text, "123456"))

    assert os.getpid() not in places
    assert single_threaded.submit(lambda: pandas.get_option("display.precision")).result() == 6


def test_an_option_that_a_loader_sets_lasts_for_its_run_only(single_threaded, digits):
    @functools.cache
    def prepare():
        pandas.set_option("display.precision", 2)

    def precision(line):
        prepare()
        return pandas.get_option("display.precision")

    with cm.configure(engine=single_threaded, policy="off"):
        assert digits.map(precision).collect() == [2] * 6

    assert single_threaded.submit(lambda: pandas.get_option("display.precision")).result() == 6


@pytest.mark.parametrize(("policy", "per_record"), [("always", False), ("always", True), ("off", False)])
def test_threaded_workers_leave_only_a_step_that_reads_an_option_to_the_driver(
    client, digits, policy, per_record
):
    places = digits.map(lambda line: (line, os.getpid())).sort_by()
    job = places.map(cm.op(lambda pair: (as_text(pair[0]), pair[1]), per_record=per_record))

    with cm.configure(engine=client, policy=policy), pandas.option_context("display.precision", 3):
        with warnings.catch_warnings(record=True, action="always") as warned:
            texts, pids = zip(*job, strict=True)
        assert list(texts) == list(map(as_text, "123456"))

    assert os.getpid() not in pids
    assert ["display.precision" in str(each.message) for each in warned] == [True] * (policy != "off")


def test_a_step_is_not_begun_on_a_worker_that_lacks_what_its_code_names(client, digits, log):
    def cells(line):
        log.note("cells")
        return next(csv.reader([f"{line}|x"], "pipes"))

    csv.register_dialect("pipes", delimiter="|")
    try:
        with cm.configure(engine=client), pytest.warns(cm.CacheWarning, match="CSV dialects"):
            assert digits.map(cells).collect() == [[digit, "x"] for digit in "123456"]
    finally:
        csv.unregister_dialect("pipes")

    assert log.take() == {"cells": 6}


def test_a_step_finds_the_tables_that_the_script_made_in_duckdb(single_threaded, digits):
    job = digits.map(lambda _: duckdb.sql("select whose from owners").fetchall()[0][0])
    duckdb.execute("create table owners as select 'ours' as whose")
    try:
        with cm.configure(engine=single_threaded, policy="off"):
            lacking = set(job)
            single_threaded.run(
                lambda: duckdb.execute("create table owners as select 'theirs' as whose") and 0
            )
            assert lacking == set(job) == {"ours"}
    finally:
        duckdb.execute("drop table owners")


def test_a_workers_variables_do_not_change_the_answer_with_no_cache(client, digits, monkeypatch):
    monkeypatch.setenv("WHOSE", "ours")

    with cm.configure(engine=client, policy="off"):
        assert set(digits.map(lambda _: os.environ.get("WHOSE"))) == {"ours"}


@pytest.mark.filterwarnings("ignore::cachemgr_client.CacheWarning")
@pytest.mark.parametrize("policy", ["auto", "off"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda line: list(networkx.gnm_random_graph(50, 2).edges),
        lambda line: pandas.Series(range(999)).sample(2).tolist(),
    ],
)
def test_a_librarys_draws_follow_the_scripts_seed(client, digits, draw, policy):
    def seeded(numbers):
        random.seed(4)
        numpy.random.seed(4)
        return numbers(), random.random(), numpy.random.random()

    with cm.configure(engine=client, policy=policy):
        assert seeded(digits.map(draw).collect) == seeded(lambda: list(map(draw, "123456")))


def test_threads_of_a_worker_do_not_disturb_each_others_seeds(client, digits):
    def draw(line):
        random.seed(line)
        time.sleep(0.03)
        return random.random()

    with cm.configure(engine=client, policy="off"):
        drawn = digits.union(digits.filter(bool)).map(draw).collect()

    assert drawn == [random.Random(line).random() for line in "123456" * 2]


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


def dask_tasks(client):
    """How many of each name have been computed."""
    prefixes = client.cluster.scheduler.task_prefixes
    return Counter({name: prefix.state_counts["memory"] for name, prefix in prefixes.items()})


def test_many_short_splits_take_few_of_dasks_tasks(client, tmp_path):
    (tmp_path / "text.txt").write_text("".join(f"{n % 7} {n}\n" for n in range(4000)))
    counts = cm.read_text(tmp_path / "text.txt", split_size=100).map(lambda line: line[0]).count_by_value()
    before = dask_tasks(client)

    with cm.configure(engine=client, policy="off"):
        assert dict(counts.collect()) == Counter(str(n % 7) for n in range(4000))

    assert (dask_tasks(client) - before).total() < cm.last_report().splits_computed / 2


def test_a_merge_is_sent_only_its_own_share_of_a_large_output(client, tmp_path):
    lines = [os.urandom(50).hex() for _ in range(20_000)]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    before = dask_tasks(client)

    with cm.configure(engine=client, policy="off", limits=Limits(partition_weight=800_000)):
        assert cm.read_text(tmp_path / "text.txt").sort_by().collect() == sorted(lines)

    assert (dask_tasks(client) - before)["cachemgr-pick"]


def test_several_workers_cut_a_large_file_where_one_process_does(client, tmp_path, monkeypatch):
    monkeypatch.setattr("cachemgr_client.sources.scanning._GROUP_SIZE", 1)
    cells = ["plain", '"two\nlines"', '"a ""quote"",\n"', '5" disk']
    (tmp_path / "rows.csv").write_text(
        "n,cell\n" + "".join(f"{n},{cells[n**2 % 7 % 4]}\n" for n in range(3000))
    )
    sizes = cm.read_csv(tmp_path / "rows.csv", split_size=200).map_batches(lambda rows: [len(rows)])
    before = dask_tasks(client)

    with cm.configure(policy="off", workers=1):
        here = sizes.collect()
        with cm.configure(engine=client):
            assert sizes.collect() == here

    assert (dask_tasks(client) - before)["cachemgr-scan"] > 2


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
