"""Expiry, eviction and the commands that look after a cache all cover rows."""

import json
import os
import random
import signal
import time

import pytest

import cachemgr_client as cm
from items import flip_last_byte
from projects import finish, read_marks
from tables import reviews_rows, shout, step_named

KEPT_JOB = """
    import time

    @cm.op(keep=True)
    def label(row):
        mark("label")
        time.sleep(0.002)
        return row["text"].upper()

    show(cm.read_jsonl("reviews.jsonl").map(label).collect())
"""


def labeller(log, name="label", **options):
    return cm.op(log.counting(name, shout), name=name, per_record=True, **options)


def calls_in_another_order(reviews, log, *steps):
    """No stored split can answer, so whatever is reused is rows."""
    log.take()
    reviews.write([*reviews.rows[1:], reviews.rows[0]])
    for step in steps:
        assert reviews.read().map(step).collect() == list(map(shout, reviews.rows))
    return log.take()


def test_rows_expire_with_their_steps_ttl(reviews, log):
    brief, lasting = labeller(log, "brief", ttl=0.5), labeller(log, "lasting", ttl="1d")
    calls_in_another_order(reviews, log, brief, lasting)
    time.sleep(0.6)

    assert calls_in_another_order(reviews, log, brief, lasting) == {"brief": 300}


def test_an_earlier_steps_ttl_does_not_expire_rows(reviews, log):
    job = reviews.read().map(cm.op(log.counting("fetch", dict), ttl=0.5)).map(labeller(log))
    job.collect()
    log.take()
    time.sleep(0.6)

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {"fetch": 300}


def test_eviction_takes_rows_unless_they_are_kept(project, reviews, log):
    steps = labeller(log, "plain"), labeller(log, "kept", keep=True)
    calls_in_another_order(reviews, log, *steps)

    project.cachemgr("prune", "--max-size", "1")

    assert calls_in_another_order(reviews, log, *steps) == {"plain": 300}


def test_rm_removes_one_steps_rows(project, reviews, log):
    steps = labeller(log, "removed"), labeller(log, "spared")
    calls_in_another_order(reviews, log, *steps)

    project.cachemgr("rm", "--operation", "removed")

    assert calls_in_another_order(reviews, log, *steps) == {"removed": 300}


def test_refresh_replaces_rows_and_off_leaves_none(reviews, log):
    label = labeller(log)
    for policy in ("off", "auto", "refresh", "off"):
        with cm.configure(policy=policy):
            assert calls_in_another_order(reviews, log, label) == {"label": 300}

    assert calls_in_another_order(reviews, log, label) == {}


def test_damaged_rows_are_found_by_verify_and_computed_again(project, reviews, cache_dir):
    project.write_job(KEPT_JOB)
    project.run()
    assert json.loads(project.cachemgr("verify", "--json").stdout)["damaged"] == []
    for path in cache_dir.rglob("*.item"):
        flip_last_byte(path)
    reviews.write(reviews.rows[::-1])

    found = json.loads(project.cachemgr("verify", "--json", status=1).stdout)
    rerun = project.run()

    assert found["damaged"]
    assert (rerun.result, rerun.calls) == (list(map(shout, reviews.rows)), {"label": 300})


def test_kills_at_random_moments_lose_no_kept_row_but_the_one_in_flight(project, reviews):
    project.write_job(KEPT_JOB)
    rng, paid = random.Random(0), 0
    for _ in range(4):
        running = project.start(workers=1)
        paid += read_marks(running, "label", rng.randrange(1, 40))
        os.killpg(running.pid, signal.SIGKILL)
        paid += finish(running, status=None).calls["label"]

    rerun = project.run()

    assert rerun.result == list(map(shout, reviews.rows))
    assert 300 <= paid + rerun.calls["label"] <= 304
    assert json.loads(project.cachemgr("verify", "--json").stdout)["damaged"] == []


def test_reports_plans_and_savings_count_rows(project, reviews, log):
    job = reviews.read().map(cm.op(log.costly("label", shout, seconds=0.003), name="label"))
    job.collect()
    reviews.append(reviews_rows(310, start=300))

    planned = step_named(job.plan(), "label")
    job.collect()
    report = cm.last_report()

    assert planned.computed >= 10
    assert (step_named(report, "label").computed, step_named(report, "label").reused) == (10, 300)
    assert [reason.kind for reason in report.reasons] == ["input-changed"]
    assert report.saved_seconds > 0
    assert json.loads(project.cachemgr("savings", "--json").stdout)["runs"] == 2


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.slow(after=1)
def test_small_cached_calls_share_files_and_stats_counts_them(project, cache_dir, keep):
    project.write_job(f"""
        @cm.cached(keep={keep})
        def square(n):
            mark("square")
            return n * n

        show(sum(map(square, range(2000))))
    """)

    cold, warm = project.run(), project.run()

    assert (cold.calls, warm.calls) == ({"square": 2000}, {})
    assert cold.result == warm.result == sum(n * n for n in range(2000))
    assert len(list(cache_dir.rglob("*"))) < 100
    assert json.loads(project.cachemgr("stats", "--json").stdout)["bytes"] > 2000 * 16


def test_cached_calls_are_removed_and_evicted_unless_they_are_kept(project, log):
    names = {"removed": {}, "evicted": {}, "kept": {"keep": True}}
    functions = [cm.cached(log.counting(name, str), name=name, **options) for name, options in names.items()]

    def calls():
        assert [function(n) for function in functions for n in (1, 2)] == ["1", "2"] * 3
        return log.take()

    calls()
    project.cachemgr("rm", "--operation", "removed")
    assert calls() == {"removed": 2}
    project.cachemgr("prune", "--max-size", "1")
    assert calls() == {"removed": 2, "evicted": 2}
