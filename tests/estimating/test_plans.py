import json
import operator

import pytest

import cachemgr_client as cm
from logs import JOB, item_files, log_lines, with_log_job
from marks import mark

SAME = ("job", "splits_exact", "splits_subset", "splits_computed", "input_bytes", "reasons")


def planned_as_run(job, calls, cache_dir):
    calls()
    before = item_files(cache_dir)
    plan = job.plan()
    assert (calls(), item_files(cache_dir)) == ({}, before)
    job.collect()
    assert [getattr(plan, name) for name in SAME] == [getattr(cm.last_report(), name) for name in SAME]
    return plan


def parse(line):
    mark("parse")
    return line.split()[:2]


@pytest.mark.parametrize("policy", ["always", "refresh", "off"])
def test_a_plan_calls_nothing_and_says_what_the_run_then_reports(tmp_path, calls, cache_dir, policy):
    log = tmp_path / "access.log"
    log.write_text(log_lines())

    def plan(least="400", n=10):
        rows = cm.read_text(log, split_size=4000).map(parse).filter(lambda row: row[1] >= least)
        counts = rows.map(operator.itemgetter(0)).count_by_value().map(list)
        return planned_as_run(counts.top(n), calls, cache_dir)

    with cm.configure(policy=policy, workers=1):
        plans = [plan(), plan(), plan(n=3), plan("500")]
        log.write_text(log_lines() + "/new 500 0\n")
        plans.append(plan("500"))

    kinds = [{reason.kind for reason in plan.reasons} for plan in plans]
    changes = [{"first-run"}, set(), {"value-changed"}, {"value-changed"}, {"input-changed"}]
    assert kinds == (changes if policy == "always" else [{"not-stored"}] * 5)


def test_a_plan_leaves_no_trace(numbers, calls):
    job = numbers.map(cm.op(int, check=lambda: mark("check")))
    numbers.count()
    report = cm.last_report()

    plan = job.plan()

    assert (calls(), cm.last_report()) == ({}, report)
    assert (plan.predicted_seconds, plan.low, plan.high, plan.uncached_seconds) == (None,) * 4
    assert "int" in plan.basis and "sample=True" in str(plan)


def test_a_missing_input_is_an_error(tmp_path):
    with pytest.raises(cm.InputError, match=r"absent\.txt"):
        cm.read_text(tmp_path / "absent.txt").plan()


def test_an_empty_input_is_planned(tmp_path):
    (tmp_path / "empty.txt").touch()

    plan = cm.read_text(tmp_path / "empty.txt").map(int).count_by_value().map(str).plan(sample=True)

    assert (plan.splits_computed, plan.input_bytes) == (0, 0)


def test_cached_phases_are_removed_from_the_prediction(clock, numbers, tmp_path):
    job = numbers.map(clock.step(1.0, int)).map(clock.step(0.5, name="later"))
    cold = job.plan(sample=True)
    job.collect()
    first = cm.last_report()
    unchanged = job.plan()
    edited = numbers.map(clock.step(1.0, int)).map(clock.step(0.5, abs, name="later")).plan()
    (tmp_path / "20.txt").write_text("10000\n" * 500)
    grown = job.plan()

    def about(seconds):
        return pytest.approx(seconds, rel=0.02)

    assert (cold.basis, cold.predicted_seconds, first.predicted_seconds) == (
        "sample",
        about(15_000),
        about(15_000),
    )
    assert (
        cold.low < cold.predicted_seconds == pytest.approx(sum(cold.phases.values())) and cold.high > 15_000
    )
    assert (unchanged.phases["map"], unchanged.splits_exact) == (0, 20)
    assert (unchanged.uncached_seconds, edited.uncached_seconds) == (about(15_000), about(15_000))
    assert (edited.splits_subset, edited.predicted_seconds) == (20, about(5000))
    assert (grown.basis, grown.splits_computed, grown.predicted_seconds) == ("history", 1, about(750))


def test_a_run_learns_what_the_model_leaves_out(clock, numbers, monkeypatch):
    def confirm(source, split):
        clock.seconds += 100

    monkeypatch.setattr("cachemgr_client.sources.TextSource.confirm", confirm)
    job, plans = numbers.map(clock.step(1.0)), []
    with cm.configure(policy="refresh"):
        for _ in range(6):
            plans.append(job.plan(sample=True))
            job.collect()

    assert [plans[0].predicted_seconds, plans[1].predicted_seconds] == pytest.approx(
        [10_000, 12_000], rel=0.01
    )
    assert plans[-1].high - plans[-1].low < (plans[1].high - plans[1].low) / 2


def test_a_later_stage_is_predicted_from_the_merged_records(clock, numbers):
    job = numbers.map(lambda line: int(line) % 50).count_by_value().map(clock.step(100.0))

    plan = job.plan(sample=True)

    assert plan.phases["reduce"] == pytest.approx(50 * 100, rel=0.3)


def test_an_added_step_that_was_never_timed_is_named(clock, numbers):
    timed = numbers.map(clock.step(1e-3, int))
    timed.collect()

    plan = timed.map(abs).plan()

    assert plan.predicted_seconds is not None
    assert "never timed on this host: abs" in plan.advice[0]


def test_a_plan_warns_when_the_items_would_not_fit(numbers):
    job = numbers.map(cm.op(lambda line: f"{hash(int(line) / 7):x}" * 3, store=True)).map(len)
    assert job.plan(sample=True).advice == []

    with cm.configure(max_size="10KB"), pytest.warns(cm.CacheWarning, match="do not fit the cache's 10.0 KB"):
        assert "raise max_size" in job.plan().advice[0]


def test_take_does_not_spoil_the_rates(clock, numbers):
    job = numbers.map(clock.step(1.0))
    job.take(1)

    assert job.plan(sample=True).predicted_seconds == pytest.approx(10_000, rel=0.02)


def test_the_plan_command(project):
    with_log_job(project, JOB.replace("show(errors.collect())", ""))

    sampled = project.cachemgr("plan", "job.py:errors", "--sample", "--json")
    run = project.cachemgr("run", "job.py:errors", "--json")
    unchanged = project.cachemgr("plan", "job.py:errors")

    plan, report = json.loads(sampled.stdout), json.loads(run.stderr.rpartition(">>")[2])
    assert 0 < sampled.calls["parse"] < 200
    assert plan["basis"] == "sample" and 0 < plan["low"] < plan["predicted_seconds"] < plan["high"]
    assert [plan[name] for name in SAME] == [report[name] for name in SAME]
    assert report["predicted_seconds"] > 0
    assert unchanged.calls == {} and " 0 computed at most  2,000 reused" in unchanged.stdout
