"""Limits and `keep` hold however an operation is reached."""

import functools
import time

import pytest

import cachemgr_client as cm
from marks import mark


def limited(**options):
    return cm.op(lambda n, sign=-1: mark("label") or sign * n, name="label", **options)


@pytest.mark.parametrize(
    "through",
    [
        lambda numbers, label: numbers.map(lambda n: label(n)),
        lambda numbers, label: numbers.map(lambda n: [label(n), label(n + 100)]),
        lambda numbers, label: numbers.map(functools.partial(label, sign=1)),
        lambda numbers, label: numbers.map_batches(lambda batch: list(map(label, batch))),
        lambda numbers, label: numbers.limit(2).map(label).union(numbers.map(lambda n: n + 50).map(label)),
    ],
    ids=["lambda", "twice a record", "partial", "map_batches", "two steps"],
)
def test_max_calls_holds_for_the_whole_run(calls, through):
    with pytest.raises(cm.CacheError, match="label has made its max_calls=3"):
        through(cm.from_items(range(20)), limited(max_calls=3)).collect()

    assert calls() == {"label": 3}


def test_a_called_operation_is_retried_and_outside_a_job_it_is_not(calls):
    @cm.op(retries=1, ignore="failed")
    def flaky(n):
        mark("flaky")
        if not failed:
            failed.append(n)
            raise ConnectionError
        return -n

    failed = []
    assert cm.from_items([1, 2]).map(lambda n: flaky(n)).collect() == [-1, -2]
    assert calls() == {"flaky": 3}

    failed.clear()
    with pytest.raises(ConnectionError):
        flaky(1)


def test_a_sample_keeps_within_max_calls(calls):
    cm.from_items(range(2000)).map(limited(max_calls=2)).plan(sample=True)

    assert calls() == {"label": 2}


@pytest.mark.parametrize("options", [{}, {"concurrency": 2}])
def test_a_bad_record_takes_no_other_of_its_batch_with_it(options):
    invert = cm.op(lambda batch: [12 // (n - 3) for n in batch], batch=4, keep=True, **options)

    assert cm.from_items(range(1, 6)).map(invert, on_error="skip").collect() == [-6, -12, 12, 6]


@pytest.mark.filterwarnings("ignore::cachemgr.errors.CacheWarning")
@pytest.mark.parametrize("cause", ["uses the clock", "changes seen"])
def test_kept_batches_stop_the_run_where_an_earlier_step_would_have_them_paid_every_time(cause):
    seen = set()
    steps = {"uses the clock": lambda n: time.time() > n, "changes seen": lambda n: not seen.add(n)}
    paid = cm.op(lambda batch: batch, name="paid", keep=True)

    with pytest.raises(cm.CacheError, match=f"paid is keep=True but cannot be cached.*{cause}"):
        cm.from_items(range(9)).filter(steps[cause]).map_batches(paid, 3).collect()


@pytest.mark.parametrize(
    "end", [lambda rows: rows.map(lambda n: 1 / (8 - n)), lambda rows: rows.sort_by(len)]
)
def test_kept_batches_outlast_an_error_in_a_later_step(calls, end):
    paid = cm.from_items(range(9)).map_batches(cm.op(lambda batch: mark("paid") or batch, keep=True), 3)
    with pytest.raises((ZeroDivisionError, TypeError)):
        end(paid).collect()

    assert paid.map(str).collect() == list("012345678")
    assert calls() == {"paid": 3}


def test_a_plan_promises_no_bound_after_a_step_that_may_give_any_number_of_records():
    words = cm.from_items(["a b c", "d e f"]).flat_map(str.split)

    plan = words.map(limited(keep=True)).plan()

    assert plan.estimated == ["label"]
    assert [line.split()[0] for line in repr(plan).splitlines() if "at a guess" in line] == ["label"]
