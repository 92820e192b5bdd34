import functools
import sqlite3
import warnings

import pytest

import cachemgr_client as cm
from logs import item_files
from marks import mark


def counted(line):
    mark("counted")
    return line


@pytest.mark.parametrize("workers", [1, 2])
def test_a_sample_is_small_stores_nothing_and_is_taken_once(numbers, calls, cache_dir, workers):
    job = numbers.map(counted).distinct().sort_by()
    with cm.configure(workers=workers):
        plan = job.plan(sample=True)
        sampled = calls()["counted"]
        job.plan(sample=True)

    assert plan.predicted_seconds > 0 and 0 < sampled < 1000
    assert (calls(), item_files(cache_dir)) == ({}, [])


def test_slow_records_are_sampled_sparingly(clock, numbers, calls):
    plan = numbers.map(clock.step(60.0, counted)).plan(sample=True)

    assert calls() == {"counted": 2}
    assert plan.predicted_seconds == pytest.approx(600_000, rel=0.01)


def test_a_paid_step_gets_a_few_records_and_none_once_stored(numbers, calls):
    paid = numbers.filter(lambda line: line.endswith("7")).map(cm.op(counted, keep=True))

    plan = paid.plan(sample=True)
    assert calls() == {"counted": 4}
    assert "timed on 4 records at most" in plan.advice[0]

    assert len(paid.collect()) == calls()["counted"] + 4
    assert paid.map(int).plan(sample=True).basis == "sample"
    assert calls() == {}


def loading(clock):
    """An operation of a millisecond a record, after a loader of 100 seconds."""
    step = clock.step(1e-3)

    @functools.cache
    def model():
        clock.seconds += 100
        return 1

    return cm.op(lambda line: step(model()), ignore=["clock"])


def test_a_loader_counts_once_in_a_sample(clock, numbers):
    assert numbers.map(loading(clock)).plan(sample=True).predicted_seconds == pytest.approx(110, rel=0.05)


@pytest.mark.slow
def test_a_loader_counts_once_in_history(clock, numbers, tmp_path):
    job = numbers.map(loading(clock))
    job.collect()
    (tmp_path / "20.txt").write_text("10000\n" * 500)

    plan = job.plan()

    assert plan.predicted_seconds / plan.uncached_seconds == pytest.approx(100.5 / 110.5, rel=0.1)


def test_the_cost_of_a_call_is_spread_over_a_whole_batch(clock, numbers):
    per_call, per_record = clock.step(0.1), clock.step(0.001)

    def embed(batch):
        return [per_record(line) for line in per_call(batch)]

    plan = numbers.map_batches(cm.op(embed, ignore=["clock"]), size=100).plan(sample=True)

    assert plan.predicted_seconds == pytest.approx(100 * 0.1 + 10_000 * 0.001, rel=0.1)


def test_sampling_leaves_a_steps_state_alone(numbers):
    seen = set()
    job = numbers.filter(lambda line: line[:3] not in seen and not seen.add(line[:3]))

    with pytest.warns(cm.CacheWarning, match="seen"):
        plan = job.plan(sample=True)
    assert seen == set()
    assert "uncacheable" in [reason.kind for reason in plan.reasons]
    with pytest.warns(cm.CacheWarning, match="seen"):
        assert len(job.collect()) == 100


def test_a_step_that_holds_a_connection_is_not_sampled(numbers, calls):
    database = sqlite3.connect(":memory:")
    job = numbers.map(lambda line: (mark("query"), database.execute("SELECT 1").fetchone()))

    with warnings.catch_warnings(action="ignore"):
        plan = job.plan(sample=True)
    database.close()

    assert (calls(), plan.predicted_seconds) == ({}, None)
    assert "only a run can time" in plan.basis


@pytest.mark.parametrize(("workers", "joined"), [(1, False), (2, False), (1, True)])
def test_an_error_on_the_sample_is_the_functions_own(numbers, workers, joined):
    with cm.configure(workers=workers), pytest.raises(ZeroDivisionError) as raised:
        pairs = numbers.map(lambda line: (line, 1))
        job = pairs.join_by_key(pairs) if joined else numbers
        job.map(lambda record: 1 / 0).plan(sample=True)

    assert "on a sample" in raised.value.__notes__[0]


def test_a_function_may_refuse_the_samples_incomplete_groups(numbers):
    job = numbers.map(lambda line: (line[-1], line)).group_by_key().map(lambda group: group[1][999])

    assert "never timed" in job.plan(sample=True).advice[0]
    assert len(job.collect()) == 10


def test_whole_files_are_sampled_a_few_at_a_time(numbers, tmp_path, calls):
    plan = cm.read_files(tmp_path / "*.txt").map(counted).plan(sample=True)

    assert (calls(), plan.basis) == ({"counted": 3}, "sample")


def test_a_step_that_the_sample_never_reached_is_named(numbers):
    plan = numbers.filter(lambda line: line == "00000").map(counted).plan(sample=True)

    assert plan.advice == [
        "taken to be quick, but never timed on this host: counted; only a run can time that"
    ]


def test_a_sample_goes_through_a_join(clock, numbers):
    """One left record in five has a match, and then three."""
    table = cm.from_items([(key, n) for key in range(0, 100, 5) for n in range(3)])
    joined = numbers.map(lambda line: (int(line) * 7 % 100, line)).join_by_key(table)

    plan = joined.map(clock.step(0.001)).plan(sample=True)

    assert (plan.predicted_seconds, plan.advice) == (pytest.approx(6, rel=0.1), [])


def test_a_step_added_after_a_join_is_sampled_from_the_stored_sides(clock, numbers, calls):
    joined = numbers.map(counted).map(lambda line: (line[-1], line)).join_by_key(cm.from_items([("1", 1)]))
    with cm.configure(policy="always"):
        joined.count()
        calls()
        plan = joined.map(clock.step(0.001)).plan(sample=True)

    assert (plan.predicted_seconds, calls()) == (pytest.approx(1, rel=0.1), {})


def test_a_left_record_is_not_passed_on_as_unmatched_for_want_of_the_whole_right_side(clock, numbers):
    def noted(pair):
        assert pair[1][1] is not None

    pairs = numbers.map(lambda line: (line, 1))
    joined = pairs.join_by_key(pairs.reduce_by_key(max), how="left")

    plan = joined.map(clock.step(0.001, noted)).plan(sample=True)

    assert (plan.predicted_seconds, plan.advice) == (pytest.approx(10, rel=0.1), [])


def test_a_sample_times_the_merging_too(clock, numbers):
    """The reducer is called only in the merges. A sample's keys repeat less often, so it sees fewer calls."""
    slow = clock.step(0.001)
    job = numbers.map(lambda line: (int(line) % 500, 1))
    job = job.reduce_by_key(cm.op(lambda a, b: slow(a + b), ignore=["clock"]))

    plan = job.plan(sample=True)
    job.collect()

    assert plan.phases["reduce"] > 0.2 * cm.last_report().seconds
