"""`cachemgr check --sample`, run in this process."""

import itertools
import json
import operator
import os
import random
import time
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import cachemgr_client as cm
from cachemgr_client.cli import check
from marks import count_marks, mark


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """Checks what `build` makes of a few rows."""
    values = [0.1, 0.2, -0.3, 1e9 + 0.1, 0.7, -1e9, 3.3, 1e-3, 5, 8]
    path = tmp_path / "in.jsonl"
    path.write_text("".join(json.dumps({"key": "ab", "value": value}) + "\n" for value in values))
    app = typer.Typer()
    check.register(app)

    def run(build):
        monkeypatch.setattr(check, "prepared_job", lambda *_, **__: [build(cm.read_jsonl(path))])
        result = CliRunner().invoke(app, ["job.py:job", "--sample", "--json"], catch_exceptions=False)
        report = json.loads(result.stdout)
        assert result.exit_code == (1 if report["faults"] else 0)
        return report

    return run


def reducing(function, value=lambda number: number):
    return lambda rows: rows.map(lambda row: (row["key"], value(row["value"]))).reduce_by_key(function)


class Plain:
    def __init__(self, total):
        self.total = total


@dataclass(slots=True)
class Mean:
    count: int
    mean: float

    def merged(self, other):
        count = self.count + other.count
        return Mean(count, (self.count * self.mean + other.count * other.mean) / count)


SOUND = {
    "float sum": reducing(operator.add),
    "float product": reducing(operator.mul),
    "NaN": reducing(operator.add, lambda number: float("nan")),
    "decimal product": reducing(operator.mul, Decimal),
    "float32 arrays": reducing(operator.add, lambda number: np.array([number, 1 / number], "float32")),
    "weighted mean": reducing(Mean.merged, lambda number: Mean(1, number)),
    "no equality": reducing(lambda a, b: Plain(a.total + b.total), Plain),
    "in place": reducing(operator.iadd, lambda number: [number]),
    "counters": reducing(operator.add, lambda number: Counter({number > 1: 1})),
    "not commutative": reducing(operator.add, str),
    "mapper that edits": lambda rows: rows.map(lambda row: row.pop("value")),
    "generators": lambda rows: rows.map(lambda row: (key for key in row)).map(next),
    "volatile": lambda rows: rows.map(cm.op(lambda row: random.random(), volatile=True)),
    "endless": lambda rows: rows.flat_map(lambda row: itertools.count()),
}

FAULTY = {
    "difference": (reducing(operator.sub), "not associative: with a, b, c = 0.1, 0.2, -0.3"),
    "counting": (reducing(lambda a, b: a + 1, lambda number: 1), "gave 3, but f(a, f(b, c)) gave 2"),
    "accumulator": (reducing(lambda a, b: [*a, *map(len, b)], lambda n: ["x"]), "gave TypeError"),
    "no key twice": (
        lambda rows: rows.map(lambda row: (row["value"], row["value"])).reduce_by_key(operator.sub),
        "not associative",
    ),
    "two letters": (lambda rows: rows.map(lambda row: row["key"]).group_by_key(), "pairs, but is fed 'ab'"),
    "dict of two": (lambda rows: rows.reduce_by_key(max), "is fed {'key': 'ab', 'value': 0.1}"),
    "triples": (lambda rows: rows.map(lambda row: (1, 2, 3)).group_by_key(), "is fed (1, 2, 3)"),
    "clock": (lambda rows: rows.map(lambda row: time.time()), "differently the second time: {'key'"),
    "random key": (lambda rows: rows.sort_by(lambda row: os.urandom(8)), "differently"),
    "random batch": (lambda rows: rows.map_batches(lambda batch: [os.urandom(8)], 4), "differently"),
    "altering filter": (
        lambda rows: rows.filter(lambda row: row.pop("value") > 100),
        "alters its record: {'key': 'ab', 'value': 0.1} became {'key': 'ab'}",
    ),
    "exception": (lambda rows: rows.map(lambda row: 1 / (row["value"] - 5)), "on {'key': 'ab', 'value': 5}"),
    "unhashable": (lambda rows: rows.count_by_value(), "count_by_value raised TypeError"),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_jobs(sample, name):
    assert sample(SOUND[name])["faults"] == []


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_jobs(sample, name):
    build, expected = FAULTY[name]
    [fault] = sample(build)["faults"]
    assert expected in fault


def test_records_flow_through_every_kind_of_operation(sample):
    report = sample(
        lambda rows: (
            rows.map_batches(lambda batch: [row["value"] for row in batch], 4)
            .filter(lambda number: number > 0)
            .distinct(lambda number: number > 1)
            .flat_map(lambda number: [number] * 3)
            .count_by_value()
            .sort_by(reverse=True)
            .top(1, key=lambda pair: -pair[0])
            .group_by_key()
            .map(lambda pair: {}[repr(pair)])
        )
    )
    assert [step["records"] for step in report["sample"]] == [10, 10, 8, 2, 6, 2, 2, 1, 1]
    assert report["faults"][0].endswith("on (0.1, [3])")


def test_a_paid_step_is_called_on_three_records_once(sample, capfd):
    assert sample(lambda rows: rows.map(cm.op(lambda row: mark("paid"), keep=True)))["ok"]
    assert count_marks(capfd.readouterr().err) == {"paid": 3}


def test_each_file_is_sampled_and_a_bad_line_is_placed(sample, tmp_path):
    (tmp_path / "later.jsonl").write_text("1\n\n{oops\n")
    report = sample(lambda rows: cm.read_jsonl(tmp_path / "*.jsonl").map(repr))
    assert "later.jsonl, line 3: not valid JSON" in report["faults"][0]
    assert report["sample"][0]["records"] == 10
