import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cachemgr_client as cm
from marks import mark

ROWS = [
    {
        "n": n,
        "a.b": f"text {n}",
        "a": {"b": [n, None]},
        "day": datetime.date(2024, 5, n + 1),
        "at": datetime.datetime(2024, 5, 1, n),
        "price": Decimal(n).scaleb(-2),
        "raw": b"\0",
    }
    for n in range(6)
]


def seen(row):
    mark("seen")
    return row


def save(rows, name="in.parquet", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), name, row_group_size=2, **options)
    return name


@pytest.mark.parametrize(
    "write",
    [
        lambda table: pq.write_table(table, "in.parquet", row_group_size=4),
        lambda table: pl.from_arrow(table).write_parquet("in.parquet"),
        lambda table: duckdb.from_arrow(table).write_parquet("in.parquet"),
        lambda table: (
            table.to_pandas()
            .set_axis(list("uvwxyz"))
            .astype({"at": "datetime64[ns]"})
            .assign(a=[row["a"] for row in ROWS])
            .to_parquet("in.parquet")
        ),
    ],
    ids=["arrow", "polars", "duckdb", "pandas"],
)
def test_files_of_other_writers(write):
    write(pa.Table.from_pylist(ROWS))
    assert repr(cm.read_parquet("in.parquet").collect()) == repr(ROWS)
    assert cm.read_parquet("in.parquet", ["a.b", "n"]).take(1) == [{"a.b": "text 0", "n": 0}]


def test_a_changed_file_reuses_its_unchanged_groups(calls):
    job = cm.read_parquet(save(ROWS)).map(seen)
    job.collect()
    calls()
    changed = [ROWS[0] | {"a.b": "a much longer text"}, *ROWS[1:], ROWS[0]]
    save(changed)

    assert job.collect() == changed
    assert calls() == {"seen": 3}


def test_a_column_that_is_not_asked_for_is_neither_read_nor_counted(calls):
    job = cm.read_parquet(save(ROWS, compression="zstd"), columns=["n"]).map(seen)
    job.collect()
    calls()
    chunk = pq.read_metadata("in.parquet").row_group(0).column(1)
    with open("in.parquet", "r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)

    assert job.collect() == [{"n": n} for n in range(6)]
    assert not calls()
    with pytest.raises(cm.InputError, match="damaged"):
        cm.read_parquet("in.parquet").collect()


def test_the_same_bytes_under_another_name_or_type_are_other_records():
    for name, kind in (
        ("a", pa.int64()),
        ("b", pa.int64()),
        ("b", pa.duration("s")),
        ("b", pa.timestamp("ms")),
    ):
        pq.write_table(table := pa.table({name: pa.array([1], kind)}), "in.parquet")
        assert cm.read_parquet("in.parquet").map(dict).collect() == table.to_pylist()


def test_a_large_group_is_shared_out():
    pq.write_table(pa.table({"n": range(150_000)}), "in.parquet")
    assert cm.read_parquet("in.parquet").map(lambda row: row["n"]).collect() == list(range(150_000))
    assert cm.last_report().splits_computed == 2


def test_hive_folders_give_fields():
    for folder in ("year=2024/zip=007", "year=__HIVE_DEFAULT_PARTITION__/zip=12", "year=2025/zip=a%2Fb"):
        save([{"n": 1}, {"n": 2}, {"n": 3}], f"in/{folder}/part-0.parquet")
    Path("in/_SUCCESS").touch()

    assert cm.read_parquet("in").map(dict).collect()[::3] == [
        {"n": 1, "year": 2024, "zip": "007"},
        {"n": 1, "year": 2025, "zip": "a/b"},
        {"n": 1, "year": None, "zip": "12"},
    ]
    assert cm.read_parquet("in/year=2024", columns=["zip"]).collect() == [{"zip": "007"}] * 3


def test_maps_nanoseconds_and_a_file_without_rows():
    fine = pd.Timestamp("2024-05-01 00:00:00.000000001")
    table = pa.table(
        {
            "m": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
            "at": pa.array([fine], pa.timestamp("ns")),
        }
    )
    pq.write_table(table, "1.parquet")
    pq.write_table(table[:0], "2.parquet")
    assert cm.read_parquet("*.parquet").collect() == [{"m": {"k": 1}, "at": fine}]


def test_faults_name_the_file():
    with pytest.raises(cm.InputError, match=r"in.parquet has no column 'm'. It has: n, a.b"):
        cm.read_parquet(save(ROWS), columns=["m"]).collect()
    with pytest.raises(ZeroDivisionError, match=r"in.parquet, row 4"):
        cm.read_parquet("in.parquet").map(lambda row: 1 / (row["n"] - 3)).collect()
    whole = Path("in.parquet").read_bytes()
    for content in (b"", whole[:-9], whole[:-200] + bytes(192) + whole[-8:]):
        Path("in.parquet").write_bytes(content)
        with pytest.raises(cm.InputError, match=r"in.parquet is not Parquet, or is damaged"):
            cm.read_parquet("in.parquet").collect()


def test_a_delta_table_is_not_read_with_its_deleted_rows():
    save(ROWS, "in/part-0.parquet")
    save(ROWS, "in/_delta_log/0.checkpoint.parquet")
    with pytest.raises(cm.InputError, match="Delta table"):
        cm.read_parquet("in").collect()


def test_without_pyarrow_each_call_gives_the_hint(project):
    project.write_job("""
        import sys

        sys.modules["pyarrow"] = None
        rows = cm.from_items([{"a": 1}])
        rows.write_csv("out.csv")
        for call in (lambda: cm.read_parquet("x"), lambda: rows.write_parquet("x"), rows.to_arrow):
            try:
                call()
            except cm.InputError as error:
                print(error)
    """)
    assert project.run().stdout.splitlines() == [
        f"{call} needs pyarrow. Run: pip install 'cachemgr[tables]'"
        for call in ("read_parquet", "write_parquet", "to_arrow")
    ]
