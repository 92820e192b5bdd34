"""What a run does when a call raises, and what `on_error="skip"` does."""

import time

import openai
import pytest

import cachemgr_client as cm
from paid.steps import LABELS, ONCE_EACH, TEXTS, labeller, texts
from tables import step_named


def test_after_an_error_no_more_is_sent_and_what_was_in_flight_is_stored(account, flavour):
    account.behave(latency=0.5, faults={"text 6": [500]})

    with pytest.raises(openai.InternalServerError):
        texts().map(labeller(account, flavour, concurrency=4)).collect()

    assert len(account.requests()) <= 7 + 4
    account.behave()
    assert texts().map(labeller(account, flavour, concurrency=4)).collect() == LABELS
    assert account.charges() == ONCE_EACH


def test_the_error_of_the_earliest_record_is_raised_even_if_it_comes_last():
    @cm.op(concurrency=8)
    def check(n):
        time.sleep(0.5 if n == 4 else 0.01)
        if n in (4, 6):
            raise ValueError(f"record {n}")

    with pytest.raises(ValueError, match="record 4"):
        cm.from_items(range(20)).map(check).collect()


def test_a_skipped_call_is_tried_again_on_the_next_run_and_nothing_else_is(project, account, flavour):
    lines = cm.read_text(project.write("texts.txt", "\n".join(TEXTS)))
    account.behave(faults={"text 6": [500]})

    def run():
        return lines.map(labeller(account, flavour, concurrency=4), on_error="skip").sort_by().collect()

    assert run() == sorted(LABELS[:6] + LABELS[7:])
    (failure,) = cm.last_report().failures
    assert (failure.step, failure.error.partition(":")[0]) == ("label", "InternalServerError")
    assert failure.place.endswith("texts.txt, line 7")

    assert (run(), cm.last_report().failures) == (sorted(LABELS), [])
    assert (account.charges(), len(account.requests())) == (ONCE_EACH, len(TEXTS) + 1)


def test_a_line_that_does_not_parse_is_skipped_and_costs_no_rerun(project, log):
    lines = cm.read_text(project.write("numbers.txt", "1\ntwo\n3\n"))
    job = lines.map(cm.op(log.counting("parse", int), name="parse"), on_error="skip")

    for calls in ({"parse": 3}, {}):
        assert (job.collect(), log.take()) == ([1, 3], calls)
        report = cm.last_report()
        assert [(failure.step, failure.error) for failure in report.failures] == [
            ("parse", "ValueError: invalid literal for int() with base 10: 'two'")
        ]
        assert report.failures[0].place.endswith("numbers.txt, line 2")
        assert report.failed_records == 1


def test_a_result_with_skipped_records_does_not_answer_a_job_that_skips_none():
    parse = cm.op(int, per_record=True)
    numbers = cm.from_items(["1", "two"])
    numbers.map(parse, on_error="skip").collect()

    with pytest.raises(ValueError, match="two"):
        numbers.map(parse).collect()


def test_the_first_100_failures_are_listed_and_all_are_counted(project):
    lines = cm.read_text(
        project.write("numbers.txt", "".join(f"{n}\nx{n}\n" for n in range(250))), split_size=300
    )

    assert lines.map(int, on_error="skip").collect() == list(range(250))

    report = cm.last_report()
    assert [int(failure.place.split()[-1]) for failure in report.failures] == list(range(2, 201, 2))
    assert report.failed_records == step_named(report, "int").failed == 250
    assert "250" in str(report)


def test_every_narrow_operation_can_skip():
    def inverse(n):
        return 6 // n

    def halves(n):
        yield n
        yield inverse(n)

    numbers, skip = cm.from_items([2, 0, 3]), {"on_error": "skip"}

    assert numbers.filter(inverse, **skip).collect() == [2, 3]
    assert numbers.flat_map(halves, **skip).collect() == [2, 3, 3, 2]
    assert numbers.map(lambda n: (n, n)).map_values(inverse, **skip).collect() == [(2, 3), (3, 2)]
    assert numbers.map(lambda n: {"n": n}).with_field("m", inverse, on="n", **skip).collect() == [
        {"n": 2, "m": 3},
        {"n": 3, "m": 2},
    ]


def test_skip_does_not_swallow_an_interruption():
    def interrupted(_):
        raise KeyboardInterrupt

    with cm.configure(workers=1), pytest.raises(KeyboardInterrupt):
        cm.from_items([1]).map(interrupted, on_error="skip").collect()


def test_an_unknown_on_error_is_refused():
    with pytest.raises(cm.InputError, match="skip"):
        texts().map(len, on_error="ignore")
