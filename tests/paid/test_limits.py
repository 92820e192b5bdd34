"""`concurrency`, `rate`, `retries`, `timeout` and `max_calls` hold for a whole run."""

import asyncio
import time

import openai
import pytest

import cachemgr_client as cm
from paid.steps import LABELS, ONCE_EACH, TEXTS, asker, labeller, texts, write_paid_job


def many_files(project):
    return cm.read_text([project.write(f"texts/{n}.txt", f"{text}\n") for n, text in enumerate(TEXTS)])


def span(account):
    requests = account.requests()
    return requests[-1]["time"] - requests[0]["time"]


def test_one_file_has_as_many_requests_in_flight_as_concurrency_says(project, account, flavour):
    account.behave(latency=0.4)
    job = cm.read_text(project.write("texts.txt", "\n".join(TEXTS))).map(
        labeller(account, flavour, concurrency=12)
    )

    with cm.configure(workers=8):
        assert job.collect() == LABELS

    assert (account.most_in_flight(), account.charges()) == (12, ONCE_EACH)


@pytest.mark.parametrize("policy", ["auto", "off"])
def test_concurrency_is_for_the_run_and_not_for_each_worker(project, account, flavour, policy):
    account.behave(latency=0.1)

    with cm.configure(workers=3, policy=policy):
        assert many_files(project).map(labeller(account, flavour, concurrency=4)).collect() == LABELS

    assert account.most_in_flight() == 4


@pytest.mark.slow(after=1)
def test_limits_hold_on_dask(shared_cluster, project, account, flavour):
    account.behave(latency=0.3)
    job = many_files(project).map(labeller(account, flavour, concurrency=5))

    with cm.configure(engine=shared_cluster.address):
        assert job.collect() == job.collect() == LABELS

    assert (account.most_in_flight(), account.charges()) == (5, ONCE_EACH)


def test_a_rate_and_a_budget_hold_on_dask(shared_cluster, project, account):
    lines = many_files(project)

    with cm.configure(engine=shared_cluster.address):
        lines.map(labeller(account, "sync", concurrency=40, rate="10/s")).collect()
        assert span(account) > 2
        with pytest.raises(cm.CacheError, match="max_calls"):
            lines.map(labeller(account, "sync", prompt="Rate it", concurrency=8, max_calls=25)).collect()

    assert account.charges().total() <= len(TEXTS) + 25


def test_output_keeps_the_inputs_order_when_later_calls_end_first():
    @cm.op(concurrency=10)
    async def wait(n):
        await asyncio.sleep(0.05 - n % 10 / 200)
        return n

    assert cm.from_items(range(30)).map(wait).collect() == list(range(30))


def test_an_async_step_runs_inside_a_running_loop(account):
    async def cell():
        return texts().map(labeller(account, "async", concurrency=4)).collect()

    assert asyncio.run(cell()) == LABELS


def test_one_async_client_serves_one_run_after_another(account):
    label = labeller(account, "async", concurrency=4)

    assert cm.from_items(TEXTS[:20]).map(label).collect() == LABELS[:20]
    assert texts().map(label).collect() == LABELS
    assert account.charges() == ONCE_EACH


def test_rate_spaces_the_calls_of_all_workers(project, account, flavour):
    with cm.configure(workers=3):
        assert (
            many_files(project).map(labeller(account, flavour, concurrency=40, rate="10/s")).collect()
            == LABELS
        )

    # However the limiter spends a second's allowance, the 31st call belongs to the fourth second.
    assert span(account) > 2


def test_hits_use_none_of_the_rate(account):
    texts().map(labeller(account, "sync")).collect()
    more = cm.from_items([*TEXTS, "one more"]).map(labeller(account, "sync", rate="1/min"))

    assert more.collect()[:-1] == LABELS
    assert cm.last_report().seconds < 55


def test_retries_get_past_429_and_500(account, flavour):
    account.behave(faults={"text 3": [429, 500], "text 30": [500]})

    assert texts().map(labeller(account, flavour, concurrency=4, retries=2)).collect() == LABELS
    assert (account.charges(), len(account.requests())) == (ONCE_EACH, len(TEXTS) + 3)


def test_a_retry_waits_as_long_as_retry_after_says(account, flavour):
    account.behave(faults={"text 3": [429]}, retry_after=3)

    assert texts().map(labeller(account, flavour, concurrency=4, retries=1)).collect() == LABELS

    refused, accepted = account.times("text 3")
    assert accepted - refused >= 3


@pytest.mark.parametrize(
    ("options", "attempts"),
    [({}, 1), ({"retries": 1}, 2), ({"retries": 5, "retry_on": openai.RateLimitError}, 1)],
    ids=["none by default", "used up", "another error"],
)
def test_an_error_that_is_not_retried_is_raised_as_it_is(account, flavour, options, attempts):
    account.behave(faults={"text 0": [500] * 9})

    with pytest.raises(openai.InternalServerError):
        texts().map(labeller(account, flavour, **options)).collect()

    assert len(account.times("text 0")) == attempts


def test_a_call_that_hangs_is_given_up_and_retried(account, flavour):
    account.behave(faults={"text 3": ["hang"]})

    labels = texts().map(labeller(account, flavour, concurrency=4, timeout="3s", retries=1)).collect()

    assert (labels, len(account.times("text 3"))) == (LABELS, 2)
    assert cm.last_report().seconds < 60


@pytest.mark.slow(after=1)
def test_a_call_that_hangs_fails_the_run_and_does_not_keep_the_process_alive(project, account, flavour):
    env = write_paid_job(project, account, flavour, "concurrency=4, timeout='3s'")
    account.behave(faults={"text 3": ["hang"]})

    failed = project.run(env=env, status=1)

    assert "TimeoutError" in failed.stderr
    assert "texts.txt, line 4" in failed.stderr
    assert time.monotonic() - account.times("text 3")[0] < 60


def test_max_calls_stops_the_run_and_keeps_what_it_paid_for(account, flavour):
    with pytest.raises(cm.CacheError, match="max_calls"):
        texts().map(labeller(account, flavour, concurrency=8, max_calls=25)).collect()
    paid = account.charges().total()

    assert paid <= 25
    assert texts().map(labeller(account, flavour, max_calls=len(TEXTS) - paid)).collect() == LABELS
    assert account.charges() == ONCE_EACH


def test_a_cached_function_takes_the_same_options(account):
    account.behave(faults={"text 0": [429]})
    label = cm.cached(asker(account, "sync"), keep=True, retries=1, timeout="30s")

    assert [label("text 0"), label("text 0")] == [LABELS[0]] * 2
    assert len(account.requests()) == 2


@pytest.mark.slow
def test_the_progress_bar_counts_a_costly_steps_records(project, account):
    env = write_paid_job(project, account, "sync")
    project.edit("job.py", ".map(label)", ".map(label, on_error='skip')")
    project.write("texts.txt", "\n".join(TEXTS[:7]))
    project.run(env=env)
    project.write("texts.txt", "\n".join(TEXTS))
    account.behave(latency=0.1, faults={"text 8": [500], "text 9": [500]})

    shown = project.run(env=env | {"FORCE_COLOR": "1", "COLUMNS": "200"}, progress=True).stderr

    assert "7 reused" in shown
    assert "2 failed" in shown
    assert "left" in shown


def test_each_run_has_the_max_calls_of_a_cached_function_afresh(account, flavour):
    job = texts().map(cm.cached(asker(account, flavour), keep=True, max_calls=15))

    for paid in (15, 30):
        with pytest.raises(cm.CacheError, match="run again"):
            job.collect()
        assert account.charges().total() == paid

    assert (job.collect(), account.charges()) == (LABELS, ONCE_EACH)


def test_outside_a_job_max_calls_is_for_the_process(account):
    label = cm.cached(asker(account, "sync"), keep=True, max_calls=2)

    with pytest.raises(cm.CacheError, match="max_calls=2 in this process"):
        list(map(label, TEXTS))

    assert (list(map(label, TEXTS[:2])), account.charges().total()) == (LABELS[:2], 2)


def test_an_async_step_can_run_a_job_with_an_async_step(project):
    project.write_job("""
        async def inner(number):
            mark("inner")
            return number * 2

        @cm.op(concurrency=2)
        def middle(number):
            return cm.from_items([number]).map(inner).collect()[0]

        async def outer(number):
            numbers = cm.from_items([number])
            return numbers.map(inner).collect() + numbers.map(lambda n: n + 10).map(middle).collect()

        show(cm.from_items([1, 2]).map(outer).collect())
    """)

    first, second = project.run(), project.run()

    assert first.result == second.result == [[2, 22], [4, 24]]
    assert (first.calls, second.calls) == ({"inner": 4}, {})
