"""A report and a plan say what each step really did, or would do."""

import json
import os
import re
import time

import pytest

import cachemgr_client as cm
from tables import Table, reviews_rows, shout, step_named

STATEFUL_JOB = """
    import sys, time

    FIRST_CHANGE, noted = int(sys.argv[1]), []

    def earlier(row):
        mark("earlier")
        time.sleep(0.002)
        return row["id"]

    def note(number):
        mark(number)
        if number >= FIRST_CHANGE:
            noted.append(number)
        return len(noted)

    show(cm.read_jsonl("reviews.jsonl", split_size=2000).map(earlier).map(note).collect())
"""


def named(log, name, function, **options):
    return cm.op(log.counting(name, function), name=name, **options)


def grouped(reviews, log):
    pairs = reviews.read(split_size=2000).map(named(log, "pair", lambda row: (row["sku"], row["id"])))
    return pairs.group_by_key().map(named(log, "total", lambda group: sum(group[1])))


def counts(account, *names):
    return [(step_named(account, name).computed, step_named(account, name).reused) for name in names]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("policy", ["auto", "always", "refresh", "off"])
@pytest.mark.slow(after=4)
def test_every_step_reports_the_calls_that_were_really_made(reviews, log, policy, workers):
    job = grouped(reviews, log)
    for appended in (0, 0, 10):
        reviews.append(reviews_rows(300 + appended, start=300))

        with cm.configure(policy=policy, workers=workers):
            job.collect()

        calls, rows = log.take(), len(reviews.rows)
        assert counts(cm.last_report(), "pair", "total") == [
            (calls["pair"], rows - calls["pair"]),
            (calls["total"], 150 - calls["total"]),
        ]


def test_a_step_after_a_shuffle_that_runs_again_is_not_reported_as_reused(reviews, log):
    ordered = reviews.read(split_size=2000).map(named(log, "shout", shout)).sort_by()
    with cm.configure(policy="always"):
        ordered.map(named(log, "last", str.lower)).collect()

        ordered.map(named(log, "last", str.title)).collect()

    report = cm.last_report()
    assert counts(report, "shout", "last") == [(0, 300), (300, 0)]
    assert [step.kind for step in report.steps] == ["read_jsonl", "map", "sort_by", "map"]
    assert re.search(r"^ +last +300 computed", str(report), re.M)
    assert re.search(r"^ +shout .*\b300 reused", str(report), re.M)


def test_a_plan_promises_no_fewer_paid_calls_after_a_shuffle_than_the_run_makes(reviews, log):
    with cm.configure(policy="always"):
        grouped(reviews, log).collect()
    log.take()
    groups = reviews.read(split_size=2000).map(named(log, "pair", lambda row: (row["sku"], row["id"])))
    job = groups.group_by_key().map(named(log, "paid", lambda group: max(group[1]), keep=True))

    plan = job.plan()
    assert log.take() == {}
    job.collect()

    assert step_named(plan, "paid").computed >= log.take()["paid"] == 150
    assert counts(job.plan(), "pair", "paid") == [(0, 300), (0, 150)]


def test_each_reason_is_given_once(reviews, log):
    job = grouped(reviews, log).sort_by().map(str)
    job.collect()
    assert [reason.kind for reason in cm.last_report().reasons] == ["first-run"]
    reviews.append(reviews_rows(310, start=300))

    job.collect()

    reasons = cm.last_report().reasons
    assert [reason.kind for reason in reasons].count("input-changed") == 1
    assert len(set(map(str, reasons))) == len(reasons)


def test_a_first_run_is_not_called_an_edit_of_another_job_in_its_script(project):
    project.write("in.txt", "a b\n")
    project.write("other.txt", "c\n")
    project.write_job("""
        cm.read_text("in.txt").map(lambda line: line.upper()).collect()
        show(cm.read_text("other.txt").map(lambda line: len(line)).collect())
    """)

    assert [reason["kind"] for reason in project.run().report.reasons] == ["first-run"]


def test_a_failed_run_records_its_error_and_claims_no_reuse(project):
    path = project.write("numbers.txt", "".join(f"{n}\n" for n in range(500)) + "secret\n")

    with pytest.raises(ValueError, match="secret"):
        cm.read_text(path, split_size=200).map(int).sort_by().map(str).collect()

    report = cm.last_report()
    assert (report.status, report.error.type, report.error.step) == ("failed", "ValueError", "int")
    assert report.error.place.endswith("numbers.txt, line 501")
    assert [step.reused for step in report.steps] == [0] * 4
    assert (report.splits_exact, report.splits_subset, step_named(report, "str").computed) == (0, 0, 0)
    assert report.saved_seconds <= 0
    assert "ValueError" in str(report)
    assert json.loads(project.cachemgr("explain", "--json").stdout)["error"]["type"] == "ValueError"


def test_a_peek_claims_only_the_time_that_a_peek_would_have_taken(reviews, log):
    job = reviews.read().map(log.costly("label", shout, seconds=0.005))
    job.collect()
    job.collect()
    whole = cm.last_report().saved_seconds

    job.take(3)

    assert whole > 0.75
    assert cm.last_report().saved_seconds < whole / 4


def test_a_shared_steps_time_is_saved_once_and_not_once_for_each_output(reviews):
    def slow(row):
        time.sleep(0.003)
        return row

    shared = reviews.read().map(slow)
    outputs = shared.map(shout), shared.map(len), shared.map(sorted)
    cm.run(*outputs)
    spent = sum(step.seconds for step in cm.last_report().steps)

    cm.run(*outputs)

    assert 0 < cm.last_report().saved_seconds < 1.5 * spent


@pytest.mark.parametrize("policy", ["auto", "off"])
@pytest.mark.parametrize("first_change", [0, 280], ids=["at once", "late"])
def test_a_step_that_changes_its_state_never_runs_twice_on_a_record(project, reviews, policy, first_change):
    """In a process of its own, where no thread of another test keeps workers from being forked."""
    project.write_job(STATEFUL_JOB)

    finished = project.run("job.py", first_change, policy=policy, workers=2)

    assert finished.result == [max(0, n + 1 - first_change) for n in range(300)]
    assert finished.calls == {"earlier": 300} | {str(n): 1 for n in range(300)}


def test_a_step_that_runs_uncached_does_not_confine_earlier_steps_to_this_process(reviews, log):
    def where(row):
        time.sleep(0.02)
        return os.getpid()

    numbers = iter(range(300))

    with cm.configure(workers=2), pytest.warns(cm.CacheWarning, match="numbers"):
        placed = reviews.read(split_size=2000).map(where).map(lambda pid: (next(numbers), pid)).collect()

    assert [number for number, _ in placed] == list(range(300))
    assert len({pid for _, pid in placed} - {os.getpid()}) == 2


def reasons():
    return [str(reason) for reason in cm.last_report().reasons]


@pytest.mark.parametrize("job", [None, "named"])
@pytest.mark.parametrize("first", [True, False], ids=["on the right", "on the left"])
def test_a_join_that_is_added_or_removed_is_an_edit(reviews, tmp_path, job, first):
    products = Table(tmp_path / "products.jsonl", [{"sku": 1, "brand": "Leaf"}]).read()
    copies = reviews.read().map(dict)
    joined = copies.join(products, on="sku") if first else products.join(copies, on="sku")
    with cm.configure(job=job):
        copies.map(len).collect()
        joined.map(len).collect()
        assert reasons() == [
            "code-changed: the step join was added",
            f"input-changed: {tmp_path / 'products.jsonl'} is new",
        ]
        if first and not job:
            copies.map(sorted).collect()
            assert reasons()[0] == "code-changed: the step join was removed"


def test_a_run_after_a_peek_is_set_against_the_last_full_run(reviews):
    def job(least):
        return reviews.read(split_size=2000).filter(lambda row: row["stars"] >= least)

    job(1).collect()
    job(2).show(3)
    assert reasons() == ["value-changed: least"]
    job(2).collect()
    assert reasons() == ["value-changed: least"]
    job(3).show(3)
    job(1).map(len).show(3)
    assert "value-changed: least" in reasons()


def test_the_types_of_a_reader_are_no_step_of_their_own(tmp_path):
    (tmp_path / "in.csv").write_text("n,word\n1,a\n2,b\n")
    job = cm.read_csv(tmp_path / "in.csv", types={"n": int}).map(len)

    plan = job.plan()
    job.collect()

    for account in (plan, cm.last_report()):
        assert [(step.name, step.computed, step.inputs) for step in account.steps] == [
            ("read_csv", 2, ()),
            ("len", 2, (0,)),
        ]
    assert "types" not in plan.job.partition(":")[2] and "map(types)" not in repr(job)


@pytest.mark.parametrize("how", ["inner", "left", "outer", "semi", "anti"])
def test_a_plan_counts_the_paid_calls_after_a_join_of_known_records(reviews, log, tmp_path, how):
    rows = [{"sku": sku, "brand": f"{sku % 7}{n}"} for sku in range(100, 200) for n in range(2)]
    products = Table(tmp_path / "products.jsonl", rows)
    paid = named(log, "paid", lambda row: row["sku"], keep=True)
    job = reviews.read(split_size=2000).join(products.read(), on="sku", how=how).map(paid)

    for _ in range(2):
        plan = job.plan()
        assert (log.take(), plan.estimated) == ({}, [])
        job.collect()
        assert step_named(plan, "paid").computed == log.take()["paid"] > 0
        products.change([0], sku=5)
        reviews.append(reviews_rows(len(reviews.rows) + 120, start=len(reviews.rows)))


def test_a_plan_bounds_the_calls_after_a_join_only_if_it_knows_the_right_side(reviews, log):
    twice, paid = cm.from_items([{"sku": 1}, {"sku": 1}]), named(log, "paid", len, keep=True)

    bounded = reviews.read().map(dict).join(twice, on="sku").map(paid).plan()
    guessed = reviews.read().join(twice.map(dict), on="sku").map(paid).plan()

    assert (step_named(bounded, "paid").computed, bounded.estimated) == (600, [])
    assert guessed.estimated == ["paid"]
