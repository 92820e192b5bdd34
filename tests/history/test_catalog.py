import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest
from pytest import approx

from cachemgr.history import History
from cachemgr.history.redis_store import RedisRunStore
from cachemgr.history.savings import format_share, savings_report
from cachemgr.history.selection import RunSelection
from cachemgr.history.sqlite_store import SqliteRunStore
from cachemgr.history.sums import overall
from cachemgr.run_record import Reason, RunError, RunRecord, StepRecord
from cachemgr_estimator import RunCosts, sum_savings

START, HOUR, DAY = 1_700_000_000, 3600, 86_400
ALL = RunSelection()


def random_moment(chance):
    """Often on the very edge of a bucket."""
    moment = START + chance.uniform(0, chance.choice([HOUR, DAY, 40 * DAY]))
    return moment - moment % chance.choice([0.001, 600, HOUR, DAY])


def random_run(chance):
    operations = {name: chance.uniform(1, 9) for name in chance.sample("pqr", chance.randrange(3))}
    return RunRecord(
        str(chance.randrange(250)),
        chance.choice(["a", "b", "", "caf\udce9"]),
        random_moment(chance),
        seconds=1,
        kind=chance.choice(["dataset", "dataset", "calls", "imported"]),
        writer=chance.choice(["", "ci"]),
        splits_exact=chance.randrange(9),
        splits_subset=chance.randrange(2),
        splits_computed=3,
        reasons=tuple(Reason(kind, "", "", 2) for kind in chance.sample("xyz", chance.randrange(3))),
        avoided_seconds=sum(operations.values()),
        overhead_seconds=chance.random(),
        compute_seconds=chance.random(),
        evicted_seconds=chance.random(),
        avoided_by_operation=operations,
    )


def selected(runs, selection):
    return [
        run
        for run in runs
        if selection.job in (None, run.job)
        and selection.writer in (None, run.writer)
        and (selection.since or 0) <= run.started < (selection.until or 1e12)
        and run.kind != "imported"
    ]


def summed_one_by_one(runs):
    names = RunCosts.__dataclass_fields__.keys() - {"misses"}
    costs = [
        RunCosts(
            **{name: getattr(run, name) for name in names}, misses={r.kind: r.splits for r in run.reasons}
        )
        for run in runs
    ]
    return asdict(sum_savings(costs, price=2)) | {"unreadable": 0}


def flat(answer, path=()):
    if not isinstance(answer, dict):
        return {path: answer}
    return {key: leaf for name, part in answer.items() for key, leaf in flat(part, (*path, name)).items()}


def count(history):
    return overall(history.catalog.sums(ALL)).runs


def numbered(numbers):
    return [RunRecord(f"{n:04}", "job", START + n, 1, avoided_seconds=n) for n in numbers]


def test_totals_equal_a_sum_over_the_runs_whatever_is_recorded_replaced_and_asked(open_history):
    chance, history, runs = random.Random(1), open_history(), {}
    for _ in range(12):
        for _ in range(chance.randrange(1, 4)):
            batch = [random_run(chance) for _ in range(chance.choice([1, 5, 60]))]
            open_history().record(batch)
            runs |= {run.id: run for run in batch}
        for _ in range(6):
            ends = (chance.choice([None, random_moment(chance)]) for _ in range(2))
            selection = RunSelection(chance.choice([None, None, "a", ""]), chance.choice([None, "ci"]), *ends)
            expected, step = selected(runs.values(), selection), chance.choice([60, 600, 6 * HOUR, 14 * DAY])

            report = savings_report(history.catalog, selection, 2)
            steps = history.catalog.timeline(selection, step).items()

            assert flat(report) == approx(flat(summed_one_by_one(expected)), abs=1e-6)
            assert [start for start, figures in steps for _ in range(figures.runs)] == sorted(
                run.started // step * step for run in expected
            )
            json.dumps(report)


def test_runs_past_the_limit_leave_the_totals(open_history):
    history = open_history(max_runs=10)
    for run in numbered(range(25)):
        history.record([run])
        assert count(history) == min(int(run.id) + 1, 10)

    assert savings_report(history.catalog, ALL, None)["saved_seconds"] == sum(range(15, 25))
    assert history.catalog.with_id("0014", ALL, 1) == []


@pytest.mark.parametrize("fault", ["deleted", "garbage"])
def test_a_lost_catalog_is_built_again(open_history, tmp_path, fault):
    history = open_history()
    history.record(numbered(range(1500)))
    del history
    for file in tmp_path.glob("catalog-v1.sqlite*"):
        file.unlink()
    if fault == "garbage":
        (tmp_path / "catalog-v1.sqlite").write_bytes(b"garbage" * 999)

    assert count(open_history()) == 1500


def test_a_catalog_that_cannot_be_written_costs_no_run(open_history, tmp_path):
    (tmp_path / "catalog-v1.sqlite").mkdir()

    assert open_history().record(numbered(range(100))) == 100
    assert count(open_history("elsewhere")) == 100


def test_writers_and_readers_at_once_count_each_run_once(open_history):
    def work(worker):
        history = open_history()
        for run in numbered(range(worker * 60, worker * 60 + 60)):
            history.record([run, replace(run, id="contested")])
            if int(run.id) % 20 == 0:
                assert history.catalog.with_id(run.id, ALL, 1) == [run]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))

    assert count(open_history()) == 241


def test_a_history_restored_from_a_copy_is_summed_as_it_then_was(tmp_path):
    def record(numbers):
        history = History(SqliteRunStore(str(tmp_path / "history.sqlite")), str(tmp_path))
        history.record(numbered(numbers))
        return history.catalog.sums(ALL)

    record([1, 2])
    shutil.copy(tmp_path / "history.sqlite", tmp_path / "copy")
    record([4, 8])
    (tmp_path / "copy").replace(tmp_path / "history.sqlite")

    assert overall(record([16, 32, 64])).saved_seconds == 1 + 2 + 16 + 32 + 64


def test_a_redis_that_was_rolled_back_or_emptied_is_summed_as_it_is(client, tmp_path):
    history = History(RedisRunStore(client), str(tmp_path))
    history.record(numbered([1, 2]))
    snapshot = {key: client.dump(key) for key in client.scan_iter()}
    history.record(numbered([4]))
    assert count(history) == 3

    client.flushall()
    for key, value in snapshot.items():
        client.restore(key, 0, value)
    history.record(numbered([8]))
    assert overall(history.catalog.sums(ALL)).saved_seconds == 1 + 2 + 8

    client.flushall()
    assert count(history) == 0


def test_a_run_is_found_by_the_start_of_its_id(open_history):
    history = open_history()
    history.record([RunRecord(name, name[-1], START, 1) for name in ("job_10", "job_1", "job_2", "é", "%")])

    def found(start, **selection):
        return [run.id for run in history.catalog.with_id(start, RunSelection(**selection), 9)]

    assert found("job_1") == ["job_1", "job_10"]
    assert found("job", job="2") == ["job_2"]
    assert (found("é"), found("%"), found("_"), found("ob")) == (["é"], ["%"], [], [])


def test_runs_are_searched_sorted_and_paged(open_history):
    history = open_history()
    history.record(
        [
            RunRecord("aa", "Größe", START, 3, writer="ci", overhead_seconds=5, steps=(StepRecord("embed"),)),
            RunRecord(
                "ab", "sort", START + 1, 1, "failed", error=RunError("KeyError", "parse", "", "secret")
            ),
            RunRecord("ba", "sort", START + 2, 2, reasons=(Reason("evicted", "", ""),), avoided_seconds=9),
        ]
    )

    def found(words="", status=None, order="-started", page=slice(0, 9), **selection):
        runs, total = history.catalog.search(RunSelection(**selection), words.split(), status, order, page)
        return " ".join(run.id for run in runs), total

    assert found() == ("ba ab aa", 3)
    assert found(order="saved", page=slice(0, 2)) == ("aa ab", 3)
    assert found(order="-seconds", page=slice(2, 4)) == ("ab", 3)
    assert found("GRÖSSE ci") == found("embed") == ("aa", 1)
    assert found("keyerror") == found(status="failed") == found("ab") == ("ab", 1)
    assert found("sort evict") == found(since=START + 2) == ("ba", 1)
    assert found("secret") == found("%") == found("' OR 1 --") == found(until=START) == ("", 0)


@pytest.mark.parametrize(
    ("kind", "status", "rate"), [("dataset", "failed", 0), ("dataset", "killed", 0), ("calls", "failed", 0.5)]
)
def test_a_job_that_stopped_counts_in_no_hit_rate(open_history, kind, status, rate):
    history = open_history()
    history.record([RunRecord("1", "a", START, 1, splits_computed=4)])
    history.record([RunRecord("2", "a", START, 1, status, kind, splits_exact=4)])

    report = savings_report(history.catalog, ALL, None)

    assert (report["runs"], report["exact_rate"]) == (2, rate)


def test_a_share_reads_as_all_or_none_only_if_it_is():
    shares = [0, 0.00001, 0.003, 0.5, 0.997, 0.99999, 1, 1.25]

    assert " ".join(map(format_share, shares)) == "0% <0.1% 0.3% 50% 99.7% >99.9% 100% 125%"
