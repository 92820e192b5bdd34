"""A forgotten answer also leaves all that was built from it."""

import os

import pytest

import cachemgr_client as cm
from servers import TOKENS, WRITE, Server

CALLERS = {
    "step": lambda label: cm.from_items(list("abc")).map(label).collect,
    "in a step": lambda label: cm.from_items(list("cab")).map(lambda t: label(t)).sort_by(str).collect,
    "in a call": lambda label: cm.cached(lambda: [label(text) for text in "abc"]),
    "in a job in a call": lambda label: cm.cached(lambda: cm.from_items(list("abc")).map(label).collect()),
}


def labeller(log, size=8):
    @cm.cached(keep=True)
    def label(text):
        log.note(text)
        return text + os.urandom(size).hex()

    return label


@pytest.mark.parametrize("caller", CALLERS)
def test_what_used_a_forgotten_answer_pays_for_that_one_again(log, caller):
    label = labeller(log)
    run = CALLERS[caller](label)
    before = run()
    assert log.take() == {"a": 1, "b": 1, "c": 1}

    for _ in range(2):
        assert label.forget("b")
        after = run()

        assert after == [before[0], label("b"), before[2]] != before
        assert run() == after
        assert log.take() == {"b": 1}
        before = after


@pytest.mark.parametrize("size", [8, 200_000], ids=["row", "item"])
def test_a_colleagues_copies_do_not_bring_an_answer_back(tmp_path, log, size):
    label = labeller(log, size)
    job = cm.from_items(list("abc")).map(lambda text: label(text)[:17])

    with Server(tmp_path / "served", TOKENS) as server, cm.configure(server=server.url, token=WRITE):
        before = job.collect()
        with cm.configure(dir=tmp_path / "colleague"):
            assert label.forget("b")
        after = job.collect()
        with cm.configure(dir=tmp_path / "colleague"):
            assert job.collect() == after

    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, True]
    assert log.take() == {"a": 1, "b": 2, "c": 1}


@pytest.mark.parametrize("in_job", [True, False])
def test_only_the_records_that_used_a_forgotten_answer_run_again(log, in_job):
    label = labeller(log)

    @(cm.op if in_job else cm.cached)(keep=True)
    def review(text):
        log.note(f"review {text}")
        return label(text).upper()

    run = cm.from_items(list("abc")).map(review).collect if in_job else lambda: list(map(review, "abc"))
    before = run()
    log.take()

    label.forget("b")

    assert run() == [before[0], label("b").upper(), before[2]] != before
    assert log.take() == {"review b": 1, "b": 1}


@pytest.mark.parametrize("in_job", [True, False])
def test_what_used_very_many_answers_sees_one_forgotten(log, in_job):
    label, texts = labeller(log), list(map(str, range(40)))
    run = cm.from_items(texts).map(label).collect if in_job else cm.cached(lambda: list(map(label, texts)))
    for text in "7", "39":
        before = run()
        assert run() == before and cm.last_report().splits_computed == 0
        log.take()

        label.forget(text)

        assert run() == list(map(label, texts)) != before
        assert log.take() == {text: 1}


def test_a_forgotten_answer_reaches_every_level_of_a_recursion(log):
    @cm.cached
    def total(n):
        log.note(n)
        return n + total(n - 1) if n else 0

    assert (total(4), len(log.take())) == (10, 5)
    assert total.forget(1)
    assert (total(4), sorted(log.take())) == (10, ["1", "2", "3", "4"])
