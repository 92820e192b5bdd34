"""Ways in which a row could be reused for a call that would have answered otherwise."""

import decimal
import functools
import os
import threading
import time
from collections import OrderedDict
from pathlib import Path

import pytest

import cachemgr_client as cm
from tables import Table

CLASS_JOB = """
    class Review:
        def __init__(self, line):
            self.stars = int(line)

        def score(self):
            return self.stars * 2

    @cm.op(per_record=True)
    def score(review):
        return review.score()

    show(cm.read_text("stars.txt").map(Review).map(score).collect())
"""


def by_record(function, **options):
    return cm.op(function, per_record=True, **options)


def test_an_edit_to_a_method_of_the_records_class_is_seen(project):
    project.write("stars.txt", "1\n2\n")
    project.write_job(CLASS_JOB)
    assert project.run().result == [2, 4]

    project.edit("job.py", "* 2", "* 3")

    assert project.run().result == [3, 6]


def test_a_row_for_a_path_follows_the_files_content(project, log):
    for n in range(5):
        project.write(f"notes/{n}.txt", f"note {n}")
    job = cm.read_files(project.folder / "notes").map(by_record(log.counting("read", Path.read_text)))
    job.collect()
    log.take()
    project.write("notes/3.txt", "edited")

    assert job.collect() == ["note 0", "note 1", "note 2", "edited", "note 4"]
    assert log.take() == {"read": 1}


def test_a_step_that_changes_its_record_is_keyed_by_what_it_was_given(log):
    def bump(row):
        log.note("bump")
        row["n"] += 1
        return row

    def bumped(numbers):
        return cm.from_items(numbers).map(lambda n: {"n": n}).map(by_record(bump)).collect()

    assert bumped([0, 1]) == [{"n": 1}, {"n": 2}]
    assert bumped([2, 1, 0]) == [{"n": 3}, {"n": 2}, {"n": 1}]
    assert log.take() == {"bump": 3}


def test_a_later_step_that_changes_a_result_does_not_change_the_row():
    boxed = by_record(lambda n: [n])

    def extended(box):
        box.append("later")
        return box

    assert cm.from_items([1, 2]).map(boxed).map(extended).collect() == [[1, "later"], [2, "later"]]
    assert cm.from_items([2, 1]).map(boxed).collect() == [[2], [1]]


def test_a_filter_that_changes_its_record_does_so_on_every_run():
    def marked(row):
        row["seen"] = True
        return row["n"] > 0

    for numbers in ([0, 1, 2], [2, 1, 0, 3]):
        rows = cm.from_items(numbers).map(lambda n: {"n": n}).filter(by_record(marked))
        assert rows.collect() == [{"n": n, "seen": True} for n in numbers if n]


def test_records_that_are_equal_but_not_the_same_have_rows_of_their_own(log):
    records = [
        *(1, 1.0, True, "1", decimal.Decimal("1"), decimal.Decimal("1.0"), 0.0, -0.0, 0, False, None, 2**70),
        *((1,), [1], (1.0,), {1}, frozenset({1}), b"a", bytearray(b"a"), "a", (), [], {}, ""),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, OrderedDict(a=1, b=2), {1: "a"}, {True: "a"}, [[1]], [(1,)]),
    ]
    describe = by_record(log.counting("describe", repr))

    for order in (records, records[::-1]):
        assert cm.from_items(order).map(describe).collect() == list(map(repr, order))
    assert log.take() == {"describe": len(records)}


def test_equal_records_get_results_of_their_own(log):
    boxed = by_record(log.counting("box", lambda n: [n]))

    def extended(box):
        box.append("later")
        return box

    assert cm.from_items([7] * 3).map(boxed).map(extended).collect() == [[7, "later"]] * 3
    assert log.take() == {"box": 1}


def test_a_volatile_step_runs_on_every_record_even_an_equal_one(log):
    job = cm.from_items([7] * 30).map(cm.op(log.costly("draw", str), volatile=True))

    assert job.collect() == job.collect() == ["7"] * 30
    assert log.take() == {"draw": 60}


def test_map_batches_is_never_taken_for_a_step_on_single_records(log):
    ranks = log.costly("rank", lambda batch: [sorted(batch).index(n) for n in batch], seconds=0.05)

    assert cm.from_items([20, 30]).map_batches(ranks).collect() == [0, 1]
    assert cm.from_items([20, 30, 10]).map_batches(ranks).collect() == [1, 2, 0]


def test_a_stored_none_is_a_hit(log):
    nothing = by_record(log.counting("nothing", lambda n: None))
    cm.from_items([1, 2]).map(nothing).collect()

    assert cm.from_items([2, 1, 3]).map(nothing).collect() == [None] * 3
    assert log.take() == {"nothing": 3}


def test_a_large_result_is_reused_like_a_small_one(log):
    def repeated(n):
        return bytes(range(256)) * n

    step = by_record(log.counting("repeat", repeated))
    cm.from_items([1, 5000]).map(step).collect()

    assert cm.from_items([5000, 2, 1]).map(step).collect() == list(map(repeated, [5000, 2, 1]))
    assert log.take() == {"repeat": 3}


def test_a_step_with_a_seen_set_is_not_answered_from_rows(log):
    for numbers, expected in [([1, 2, 1], [1, 2]), ([2, 2, 1, 3], [2, 1, 3])]:
        seen = set()
        is_new = log.costly("new", lambda n, seen=seen: not (n in seen or seen.add(n)), seconds=0.005)

        with pytest.warns(cm.CacheWarning, match="seen"):
            assert cm.from_items(numbers).filter(is_new).collect() == expected


def test_no_row_is_kept_from_a_file_that_changed_while_the_step_ran(project, log):
    unit, spare = str(project.write("unit.txt", "kg")), str(project.write("spare.txt", "pounds"))

    def with_unit(n):
        text = f"{n} {Path(unit).read_text()}"
        if n == 1 and os.path.getsize(unit) == 2:
            os.replace(spare, unit)
        return text

    with cm.configure(workers=1):
        cm.from_items([0, 1]).map(by_record(with_unit)).collect()

        assert cm.from_items([1, 0]).map(by_record(with_unit)).collect() == ["1 pounds", "0 pounds"]


def test_what_a_loader_read_counts_for_every_row(project, log):
    path = str(project.write("unit.txt", "kg"))

    @functools.cache
    def unit():
        return Path(path).read_text()

    with_unit = by_record(lambda n: f"{n} {unit()}")
    cm.from_items(range(5)).map(with_unit).collect()
    project.write("unit.txt", "pounds")

    assert cm.from_items([4, 3]).map(with_unit).collect() == ["4 pounds", "3 pounds"]


def test_a_variable_that_the_step_reads_counts_for_its_rows(monkeypatch):
    with_unit = by_record(lambda n: f"{n} {os.environ['UNIT']}")
    monkeypatch.setenv("UNIT", "kg")
    cm.from_items(range(5)).map(with_unit).collect()
    monkeypatch.setenv("UNIT", "lb")

    assert cm.from_items([4, 3]).map(with_unit).collect() == ["4 lb", "3 lb"]


def test_a_result_that_was_built_from_row_hits_depends_on_their_files(project):
    paths = [str(project.write(f"notes/{n}.txt", f"note {n}")) for n in range(100)]
    index = Table(project.folder / "index.jsonl", paths)
    job = index.read().map(by_record(lambda path: Path(path).read_text()))
    job.collect()
    index.write(paths[::-1])
    job.collect()
    project.write("notes/80.txt", "edited")

    assert job.collect() == [Path(path).read_text() for path in index.rows]


def test_a_cached_function_depends_on_the_files_behind_its_jobs_row_hits(project):
    path = str(project.write("note.txt", "first"))
    read = by_record(lambda path: Path(path).read_text())

    @cm.cached
    def twice():
        return cm.from_items([path, path]).map(read).collect()

    cm.from_items([path]).map(read).collect()
    assert twice() == ["first"] * 2
    project.write("note.txt", "second")

    assert twice() == ["second"] * 2


def test_concurrent_calls_each_depend_on_their_own_file(project, log):
    paths = [str(project.write(f"notes/{n}.txt", f"note {n}")) for n in range(40)]

    def read(path):
        log.note("read")
        time.sleep(0.01)
        return Path(path).read_text()

    job = cm.from_items(paths).map(by_record(read, concurrency=8))
    job.collect()
    log.take()
    project.write("notes/21.txt", "edited")

    assert job.collect() == [Path(path).read_text() for path in paths]
    assert log.take() == {"read": 1}


def test_the_threads_of_concurrent_calls_end_with_the_run():
    """One that lived on would keep later runs from forking their workers."""
    callers = []

    @cm.op(concurrency=8, ignore=["callers"])
    def note_thread(n):
        callers.append(threading.current_thread())
        time.sleep(0.01)

    with cm.configure(workers=1):
        cm.from_items(range(40)).map(note_thread).collect()

    others = set(callers) - {threading.current_thread()}
    for thread in others:
        thread.join(timeout=2)
    assert len(others) > 1
    assert not any(thread.is_alive() for thread in others)


def test_rows_follow_a_volatile_step(reviews, log):
    fetch = cm.op(log.counting("fetch", lambda row: row["text"]), volatile=True)
    job = reviews.read().map(fetch).map(cm.op(log.counting("label", str.upper), keep=True))
    job.collect()
    log.take()

    assert job.collect() == [row["text"].upper() for row in reviews.rows]
    assert log.take() == {"fetch": 300}


def test_take_pays_for_no_more_than_it_needs(reviews, log):
    labels = reviews.read().map(cm.op(log.counting("label", lambda row: row["id"]), keep=True))

    assert labels.take(5) == [0, 1, 2, 3, 4]
    assert log.take() == {"label": 5}
