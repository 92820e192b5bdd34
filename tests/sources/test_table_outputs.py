"""`write_csv`, `write_parquet`, partitions, and tables in memory."""

import csv
import dataclasses
import datetime as dt
import enum
import os
import shutil
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pydantic
import pytest

import cachemgr_client as cm

pytestmark = pytest.mark.usefixtures("uncached")
ROWS = [
    {"id": 1, "text": 'a "b",\nc\rd é', "x": -1.5, "ok": True, "day": "2024 a/b"},
    {"id": 2, "text": "plain", "x": 2.0, "ok": False, "day": "other"},
]
NOON = dt.datetime(2024, 5, 1, 12)
ZONE = dt.timezone(dt.timedelta(hours=2))
every_batching = pytest.mark.parametrize("split_records", [1, 100], ids=["apart", "together"])


@dataclasses.dataclass
class Point:
    x: int
    y: object = None


class Model(pydantic.BaseModel):
    x: int
    y: object = None


class Pair(NamedTuple):
    x: int
    y: object


class Level(enum.IntEnum):
    HIGH = 3


def files(folder="."):
    return {str(path): path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def make_old(folder="."):
    for name in files(folder):
        os.utime(name, ns=(0, 0))


def from_duckdb(source):
    return duckdb.sql(f"from {source}").to_arrow_table().to_pylist()


@pytest.mark.parametrize(
    ("name", "readers"),
    [
        ("csv", (pd.read_csv, pl.read_csv)),
        ("csv.gz", (pd.read_csv, pl.read_csv)),
        ("tsv", (lambda path: pd.read_csv(path, sep="\t"), lambda path: pl.read_csv(path, separator="\t"))),
        ("parquet", (pd.read_parquet, pl.read_parquet)),
        ("jsonl", (lambda path: pd.read_json(path, lines=True), pl.read_ndjson)),
    ],
)
def test_other_tools_read_back_what_was_written(name, readers):
    path = f"new/folder/out.{name}"
    getattr(cm.from_items(ROWS), f"write_{name.removesuffix('.gz').replace('tsv', 'csv')}")(path)

    assert (
        readers[0](path).to_dict("records") == readers[1](path).to_dicts() == from_duckdb(repr(path)) == ROWS
    )


def test_other_tools_read_back_partitions():
    cm.from_items(ROWS).write_parquet("p/", partition_by=["day"])
    cm.from_items(ROWS).write_csv("c", partition_by=["day"])

    assert pd.read_parquet("p/").to_dict("records") == pl.read_parquet("p/").to_dicts() == ROWS
    assert from_duckdb("'p/*/*.parquet'") == from_duckdb("'c/*/*.csv'") == ROWS
    assert pl.read_csv("c/*/*.csv").to_dicts() == ROWS
    assert cm.read_csv("c", types={"id": int, "x": float, "ok": bool}).collect() == ROWS


def test_records_of_every_sort_and_every_kind_of_gap():
    records = [
        Point(1, pd.NA),
        Model(x=2, y=pd.NaT),
        Pair(np.int32(3), np.datetime64("NaT")),
        {"x": Level.HIGH},
    ]
    dataset = cm.from_items([0]).flat_map(lambda _: records)
    dataset.write_csv("out.csv")
    dataset.write_parquet("out.parquet")

    assert Path("out.csv").read_text() == "x,y\n1,\n2,\n3,\n3,\n"
    assert pq.read_table("out.parquet").to_pylist() == [{"x": x, "y": None} for x in (1, 2, 3, 3)]
    assert list(dataset.to_pandas()["x"]) == [1, 2, 3, 3]


def test_json_has_null_for_what_is_not_a_number():
    gaps = [float("nan"), float("-inf"), np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s")]
    record = {"gaps": gaps, "array": np.array([np.nan]), "model": Model(x=1, y=float("nan"))}
    cm.from_items([0]).map(lambda _: record).write_jsonl("out")
    assert Path("out").read_text() == (
        '{"gaps": [null, null, null, null, null, null], "array": [null], "model": {"x": 1, "y": null}}\n'
    )


@pytest.mark.parametrize(
    ("records", "text"),
    [
        ([("a", 1), ("b", 2)], "key,value\na,1\nb,2\n"),
        ([["a"], ["b", "c"]], "column_1,column_2\na,\nb,c\n"),
        (["a", None], 'value\na\n""\n'),
        ([{}, {"a": None}, {"b": 1, "a": 2}, {3: [1]}], "a,b,3\n,,\n,,\n2,1,\n,,[1]\n"),
        (
            [{"at": NOON, "day": NOON.date(), "p": Decimal("0.10")}],
            "at,day,p\n2024-05-01 12:00:00,2024-05-01,0.10\n",
        ),
        ([], ""),
    ],
)
@every_batching
def test_columns_are_all_that_any_record_has(records, text, split_records):
    cm.from_items(records, split_records=split_records).write_csv("out.csv")
    assert Path("out.csv").read_text() == text


def test_formulas_are_escaped_and_numbers_are_not():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1"]
    harmless = [-5, -1e-9, Decimal("-0.5"), "-5", "+1.5e3", "-1,234.50", "-", "a=b"]
    dataset = cm.from_items({"=name": cell} for cell in formulas + harmless)

    def written(**options):
        dataset.write_csv("out.csv", **options)
        with open("out.csv", newline="", encoding="utf-8") as file:
            return [cell for [cell] in csv.reader(file)]

    assert written() == ["'" + cell for cell in ["=name", *formulas]] + list(map(str, harmless))
    assert written(escape_formulas=False) == ["=name", *formulas, *map(str, harmless)]


@pytest.mark.parametrize(
    ("values", "widened"),
    [
        ([None, 1, 2.5], [None, 1.0, 2.5]),
        ([1, 2**63], None),
        ([NOON.date(), NOON], [dt.datetime(2024, 5, 1), NOON]),
        ([NOON.replace(tzinfo=ZONE), NOON.replace(tzinfo=dt.UTC)], None),
        ([NOON, pd.Timestamp("2024-05-01 00:00:00.000000001")], None),
        ([Decimal("100.5"), Decimal("0.125"), 7], None),
        ([[], None, [1], [2.5, None]], None),
        (
            [{}, {"a": 1}, None, {"b": [NOON]}],
            [{"a": None, "b": None}, {"a": 1, "b": None}, None, {"a": None, "b": [NOON]}],
        ),
        ([{}, {1: 2}, None, {3: 4.5}], None),
        ([{}, None], None),
        ([np.ones(1, "f4"), None, np.array([0.1])], [[1.0], None, [0.1]]),
    ],
)
@every_batching
def test_a_column_widens(values, widened, split_records):
    dataset = cm.from_items(({"v": value} for value in values), split_records=split_records)
    dataset.write_parquet("out.parquet")
    for rows in (cm.read_parquet("out.parquet"), cm.from_frame(dataset.to_arrow())):
        assert [row["v"] for row in rows] == (widened or values)


@pytest.mark.parametrize(
    "values",
    [
        [1, "one"],
        [1.5, True],
        ["a", b"a"],
        [2**60 + 1, 0.5],
        [0.5, 2**60 + 1],
        [-1, 2**63],
        [2**70],
        [NOON, NOON.replace(tzinfo=ZONE)],
        [[1], [{"a": 1}]],
        [{"a": 1}, {"a": "x"}],
        [1j],
    ],
)
@every_batching
def test_a_column_that_cannot_widen_is_named(values, split_records):
    with pytest.raises(cm.InputError, match="write_parquet cannot write, in the column 'v', "):
        cm.from_items(({"v": value} for value in values), split_records=split_records).write_parquet(
            "a/out.parquet"
        )
    assert not os.listdir()


def test_pandas_rounds_no_long_integer():
    frame = cm.from_items([{"gap": 2**60 + 1, "mixed": 2**60 + 1}, {"mixed": 0.5}]).to_pandas()
    assert int(frame["gap"][0]) == int(frame["mixed"][0]) == 2**60 + 1


@pytest.mark.parametrize("name", ["text", "jsonl", "csv", "parquet"])
def test_an_unchanged_output_keeps_its_time(name):
    rows = [{"n": n, "text": None if n % 7 else f"row {n}"} for n in range(3000)]
    path = "out" if name == "parquet" else "out.gz"
    getattr(cm.from_items(rows, split_records=70), f"write_{name}")(path)
    make_old()

    getattr(cm.from_items(rows), f"write_{name}")(path)
    assert files() == {path: 0}

    getattr(cm.from_items(rows[1:]), f"write_{name}")(path)
    assert files()[path]


@pytest.mark.parametrize("action", ["write_csv", "write_parquet"])
def test_only_the_partitions_that_differ_are_touched(action):
    def write(**days):
        rows = cm.from_items({"day": day, "n": n} for day, n in days.items())
        getattr(rows, action)("out", partition_by="day")
        return {Path(name).parent.name[4:]: name for name in files("out") if "part-" in name}

    names = write(same=1, changed=1, missing=1, altered=1, gone=1, shared=1)
    original = Path(names["altered"]).read_bytes()
    os.unlink(names["missing"])
    Path(names["altered"]).write_bytes(original[::-1])
    Path("out/day=shared/notes.txt").write_text("mine")
    shutil.copytree("out/day=same", "out/day=copy")
    make_old()

    names = write(same=1, changed=2, missing=1, altered=1)

    assert {day for day, name in names.items() if files("out")[name]} == {"changed", "missing", "altered"}
    assert sorted(names) == ["altered", "changed", "copy", "missing", "same"]
    assert Path(names["altered"]).read_bytes() == original
    assert not os.path.exists("out/day=gone") and os.listdir("out/day=shared") == ["notes.txt"]


@pytest.mark.parametrize(
    "values",
    [
        ["../../up", "/etc", "..", "a\\b", "", None, "007", "__HIVE_DEFAULT_PARTITION__", "é=%41\n\0"],
        ["1", "2"],
        [-1, 2],
        [True, False],
        [NOON.date()],
        [NOON],
    ],
)
def test_a_partition_stays_in_its_folder_and_reads_back(values):
    rows = [{"n": n, "../k": value} for n, value in enumerate(values)]
    cm.from_items(rows).write_parquet("a/out", partition_by=["../k"])

    assert {len(Path(name).relative_to("a/out").parts) for name in files()} == {2}
    assert repr(sorted(cm.read_parquet("a/out"), key=lambda row: row["n"])) == repr(rows)


def test_a_failed_job_changes_no_partition():
    rows = cm.from_items(range(9), split_records=2)
    rows.map(lambda n: {"k": n % 2, "n": n}).write_csv("out", partition_by="k")
    before = files()
    with pytest.raises(ZeroDivisionError):
        rows.map(lambda n: {"k": n, "n": 1 / (n - 8)}).write_csv("out", partition_by="k")
    assert files() == before and sorted(os.listdir("out")) == ["k=0", "k=1"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda rows: rows.write_jsonl("x.parquet"), "Use write_parquet"),
        (lambda rows: rows.write_text("x.parquet"), "Use write_parquet"),
        (lambda rows: rows.write_parquet("x.csv.gz"), "Use write_csv"),
        (lambda rows: rows.write_parquet("x.parquet.gz"), "compresses itself"),
        (lambda rows: rows.write_csv("x.JSONL"), "Use write_jsonl"),
        (lambda rows: rows.write_csv("x.xlsx"), "workbook"),
        (lambda rows: rows.write_csv("x.zip"), "archive"),
        (lambda rows: rows.write_csv("x", partition_by=["dya"]), "'dya', which a record lacks. It has: id"),
        (lambda rows: rows.write_csv("x", partition_by=[1]), "partition_by"),
        (lambda rows: rows.map(lambda row: {"k": "x" * 300}).write_csv("x", partition_by="k"), "too long"),
        (lambda rows: rows.map(lambda row: {"k": 1}).write_parquet("x", partition_by="k"), "needs a column"),
        (lambda rows: rows.map(lambda row: {"k": b""}).write_csv("x"), "column 'k', a bytes"),
        (lambda rows: rows.map(lambda row: row if row["ok"] else None).write_csv("x"), "one shape"),
    ],
)
def test_refusals_leave_nothing(call, cause):
    with pytest.raises(cm.InputError, match=cause):
        call(cm.from_items(ROWS))
    assert not os.listdir()


def test_a_partitioned_input_is_not_written_over():
    cm.from_items(ROWS).write_parquet("out", partition_by="day")
    with pytest.raises(cm.InputError, match="also an input"):
        cm.read_parquet("out/day=other").write_parquet("out", partition_by="day")
