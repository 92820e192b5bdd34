"""Rows of steps that write files, change their records, or run jobs of their own."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest

import cachemgr_client as cm
from cachemgr_client.limits import Limits
from marks import mark


@pytest.mark.parametrize(
    "between", [lambda paths: paths, lambda paths: paths.sort_by()], ids=["rows", "parts"]
)
def test_a_step_reads_anew_the_files_that_an_earlier_step_has_rewritten(project, between):
    template, folder = project.write("template.txt", "old"), project.folder

    def render(n):
        (folder / f"{n}.txt").write_text(f"{template.read_text()} {n}")
        return str(folder / f"{n}.txt")

    read = cm.op(lambda path: Path(path).read_text(), per_record=True, store=True)
    job = between(cm.from_items(range(3)).map(render)).map(read)
    assert job.collect() == ["old 0", "old 1", "old 2"]

    template.write_text("new!")

    assert job.collect() == ["new! 0", "new! 1", "new! 2"]


def test_a_file_that_every_call_overwrites_costs_no_call_again(project, calls):
    last = project.folder / "last.json"

    @cm.op(keep=True)
    def label(n):
        mark("label")
        last.write_text(json.dumps(n))
        return -n

    cm.from_items(range(5)).map(label).collect()
    calls()

    assert cm.from_items(range(6)).map(label).collect() == [0, -1, -2, -3, -4, -5]
    assert calls() == {"label": 1}


@pytest.mark.parametrize("order", [1, -1])
def test_operators_that_share_rows_each_treat_a_changed_subject_as_their_own_call_would(calls, order):
    @cm.op(per_record=True)
    def least(values):
        mark("least")
        values.sort()
        return values[0]

    jobs = [
        (cm.from_items([{"v": [2, 1]}]).with_field("least", least, on="v"), [{"v": [1, 2], "least": 1}]),
        (cm.from_items([("k", [2, 1])]).map_values(least), [("k", 1)]),
    ]

    assert [job.collect() == expected for job, expected in jobs[::order]] == [True, True]
    assert calls() == {"least": 1}


def test_a_call_that_leaves_a_job_early_depends_on_what_that_job_read(project):
    prefix = project.write("prefix.txt", "old")
    files = [project.write(f"{n}.txt", f"{n}\n") for n in range(3)]
    label = cm.op(lambda n: f"{prefix.read_text()} {n}", store=True)
    cm.read_text(files[0]).map(label).collect()  # so the first split hits, and the others have work to do
    job = cm.read_text(files).map(label)
    first = cm.cached(lambda: next(iter(job)))
    assert first() == "old 0"

    prefix.write_text("new!")

    assert first() == "new! 0"


def test_a_call_that_catches_a_jobs_error_is_not_reused(project):
    factor = project.write("factor.txt", "x")

    @cm.cached
    def guarded():
        try:
            with cm.configure(workers=2, limits=Limits(always_pools=True)):  # only a worker reads the file
                return cm.from_items([7]).map(lambda n: n * int(factor.read_text())).collect()
        except ValueError:
            return None

    assert guarded() is None
    factor.write_text("10")
    assert guarded() == [70]


@pytest.mark.filterwarnings("ignore::cachemgr.errors.CacheWarning")
def test_rows_that_rest_on_a_late_change_to_a_large_value_are_not_reused():
    table = numpy.zeros(5_000_000, int)

    @cm.op(concurrency=1)
    def look(n):
        if n == 5:
            table[250_001] = 1
        return table[250_001]

    assert cm.from_items(range(9)).map(look).collect() == [0] * 5 + [1] * 4
    table[250_001] = 0

    assert cm.from_items([6, 7, 8]).map(look).collect() == [0, 0, 0]


@dataclass
class Visit:
    count: int = 0


class Counted:
    def __init__(self):
        self.count = 0


def count_in_a_dict(record):
    record["count"] += 1
    return record["count"]


def count_in_an_attribute(record):
    record.count += 1
    return record.count


def count_in_a_list(record):
    record[1].append(None)
    return len(record[1])


def count_in_an_array(record):
    numpy.add(record, 1, out=record)
    return record.max()


@pytest.mark.parametrize(
    ("twice", "count"),
    [
        (lambda n: [{"count": 0}] * 2, count_in_a_dict),
        (lambda n: [Visit()] * 2, count_in_an_attribute),
        (lambda n: [Counted()] * 2, count_in_an_attribute),
        (lambda n: list(enumerate([[]] * 2)), count_in_a_list),
        (lambda n: [(whole := numpy.zeros(3))[:2], whole[1:]], count_in_an_array),
    ],
    ids=["dict", "dataclass", "object", "inner list", "views"],
)
def test_an_object_that_a_flat_map_yields_twice_is_two_records(twice, count, tmp_path):
    for at, options in enumerate(
        [{"store": False}, {"per_record": True}, {"store": True, "per_record": False}]
    ):
        with cm.configure(dir=tmp_path / str(at)):
            repeated = cm.from_items(range(2)).flat_map(cm.op(twice, **options))

            assert repeated.map(count).collect() == [1] * 4
            assert repeated.filter(lambda _: True).map(count).collect() == [1] * 4


def test_a_captured_object_that_many_records_hold_stays_itself():
    missing = Counted()

    def fill(row):
        row["known"] = row["value"] is not missing
        return row["known"]

    rows = cm.from_items([3]).flat_map(lambda n: [{"value": missing}] * n)

    assert rows.map(fill).collect() == [False] * 3


def test_a_large_object_beside_each_of_its_parts_is_not_copied_for_each():
    @cm.op(store=False)
    def positions(count):
        words = list(map(str, range(count)))
        return [{"words": words, "at": at} for at in range(50)]

    def look_up(row):
        row["word"] = row["words"][row["at"]]
        return row["word"], id(row["words"])

    words, lists = zip(*cm.from_items([5000]).flat_map(positions).map(look_up).collect(), strict=True)

    assert (list(words), len(set(lists))) == (list(map(str, range(50))), 1)
