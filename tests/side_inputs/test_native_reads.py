"""Files, variables and servers that native code reaches."""

import ctypes
import functools
import glob
import os
import sqlite3
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from os import stat
from pathlib import Path

import cv2
import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pyarrow.parquet as pq
import pytest
from lxml import etree

import cachemgr_client as cm
from cachemgr.errors import CacheError
from cachemgr_client.fingerprint import fingerprint
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.side_inputs.observer import Observer
from observing import is_current, observe
from servers import postgres

pytestmark = pytest.mark.usefixtures("folder")


def paths(observed):
    return {side.name for side in observed.side_inputs if side.kind != "env"} if observed else set()


def csv(value, name="x.csv"):
    Path(name).write_text(f"a\n{value}\n")


def parquet(value, name="x.parquet"):
    Path(name).parent.mkdir(exist_ok=True)
    pd.DataFrame({"a": [value]}).to_parquet(name)


def image(value, name="x.png"):
    cv2.imwrite(name, np.full((4, 4), value, "uint8"))


def hdf5(value):
    with h5py.File("x.h5", "w") as file:
        file["a"] = [value]


def duck(value):
    with duckdb.connect("x.duckdb") as connection:
        connection.sql(f"create or replace table t as select {value}")


def sqlite(value, name="x.db"):
    with closing(sqlite3.connect(name)) as connection:
        connection.executescript(f"drop table if exists t; create table t as select {value}")


def relink(value):
    parquet(value, f"{value}.parquet")
    os.symlink(f"{value}.parquet", "new")
    os.replace("new", "latest.parquet")


def query_duck():
    with duckdb.connect("x.duckdb", read_only=True) as connection:
        return connection.sql("from t").fetchall()


def read_hdf5():
    with h5py.File("x.h5") as file:
        return file["a"][:]


READS = {
    "pandas": (parquet, lambda: pd.read_parquet("x.parquet")),
    "a folder": (lambda value: parquet(value, f"d/{value}.parquet"), lambda: pd.read_parquet("d")),
    "a memory map": (parquet, lambda: pq.read_table("x.parquet", memory_map=True)),
    "Polars": (csv, lambda: pl.scan_csv("x.csv").collect()),
    "a link": (relink, lambda: pl.read_parquet("latest.parquet")),
    "a Polars glob": (lambda value: csv(value, f"p{value}.csv"), lambda: pl.read_csv("p*.csv")),
    "a DuckDB glob": (
        lambda value: csv(value, f"p{value}.csv"),
        lambda: duckdb.sql("from 'p*.csv'").fetchall(),
    ),
    "DuckDB": (duck, query_duck),
    "OpenCV": (image, lambda: cv2.imread("x.png")),
    "a missing file": (lambda value: value == 2 and image(value), lambda: cv2.haveImageReader("x.png")),
    "HDF5": (hdf5, read_hdf5),
    "lxml": (lambda value: Path("x.xml").write_text(f"<a>{value}</a>"), lambda: etree.parse("x.xml")),
    "SQLite": (sqlite, lambda: sqlite3.connect("file:x.db?mode=ro", uri=True).execute("select * from t")),
    "an attached database": (
        sqlite,
        lambda: sqlite3.connect(":memory:").executescript("attach 'x.db' as x; select * from x.t"),
    ),
    "ctypes": (csv, lambda: os.close(ctypes.CDLL(None).open(b"x.csv", os.O_RDONLY))),
}


@pytest.mark.parametrize(("make", "read"), READS.values(), ids=READS)
def test_a_native_read_depends_on_its_files_and_on_no_others(make, read):
    make(1)
    Path("log").write_text("")

    observed = observe(read)

    Path("log").write_text("grown")
    for path in Path().rglob("*"):
        os.utime(path, (1, 1))
    assert (is_current(observed), observed.untracked, observed.unstable) == (True, (), None)
    assert not any(map(os.path.isabs, paths(observed)))
    make(2)
    assert not is_current(observed)


WRITES = {
    "pandas": lambda: parquet(1, "out"),
    "Polars": lambda: pl.DataFrame({"a": [1]}).lazy().sink_parquet("out"),
    "DuckDB": lambda: duckdb.sql("copy (select 1) to 'out' (format parquet)"),
    "HDF5": lambda: h5py.File("out", "w").close(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_file_that_native_code_wrote_must_be_there(write):
    for _ in "first", "over an old one":
        observed = observe(write)
        assert is_current(observed) and not observed.unstable

    os.remove("out")

    assert not is_current(observed)


def test_a_temporary_file_does_not_count():
    def step():
        with tempfile.TemporaryDirectory() as folder:
            pl.DataFrame({"a": [1]}).write_parquet(f"{folder}/t")
            pl.read_parquet(f"{folder}/t")

    assert paths(observe(step)) == set()


def test_a_file_that_changes_after_a_native_read_is_unstable():
    image(1)

    def step():
        cv2.imread("x.png")
        with unobserved():
            image(2)

    assert observe(step).unstable == "x.png"
    assert observe(lambda: image(cv2.imread("x.png").max() + 1)).unstable == "x.png"


def test_a_variable_that_native_code_reads_counts(monkeypatch):
    observed = observe(lambda: ctypes.CDLL(None).getenv(b"SYNTHETIC_MODE"))

    monkeypatch.setenv("SYNTHETIC_MODE", "1")

    assert not is_current(observed)


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_an_sqlite_connection_from_before_the_step_counts_by_its_database(journal):
    with closing(sqlite3.connect("x.db")) as reader, closing(sqlite3.connect("x.db")) as writer:
        reader.executescript(f"pragma journal_mode={journal}; create table t(a); select * from t")

        def step():
            return reader.execute("select * from t").fetchall()

        observed = observe(step, holders={step.__code__: False})
        assert is_current(observed) and not observed.unstable

        assert observe(lambda: writer.executescript("insert into t values (1)")).unstable == "x.db"
        assert not is_current(observed)


def test_handles_from_before_the_step_count_though_they_answer_from_memory():
    duck(1)
    hdf5(1)
    with duckdb.connect("x.duckdb", read_only=True) as connection, h5py.File("x.h5") as file:

        def step():
            return connection.sql("from t").fetchall(), list(file)

        step()
        observed = observe(step, holders={step.__code__: True})
        Path("new").write_text("")
        os.replace("new", "x.h5")

        assert paths(observed) >= {"x.duckdb", "x.h5"}
        assert "x.h5 has been replaced" in observe(step, holders={step.__code__: True}).unstorable


def test_a_function_of_os_that_was_imported_by_name_is_observed():
    def step():
        return stat("x.csv").st_size

    csv(1)

    assert paths(observe(step, holders=fingerprint(step).holders)) == {"x.csv"}
    assert stat is os.stat


def test_each_record_has_its_own_native_reads_apart_from_the_loaders():
    for name in "abcm":
        image(1, f"{name}.png")
    model = functools.cache(lambda: cv2.imread("m.png"))

    with Observer([model], per_record=True) as observer:
        own = []
        for before, after in "ab", "ca", "ab":
            cv2.imread(f"{before}.png"), model(), cv2.imread(f"{after}.png")
            own.append(paths(observer.end_record()))

    assert own == [{"a.png", "b.png"}, {"a.png", "c.png"}, {"a.png", "b.png"}]
    assert paths(observer.finish()) == paths(observe(model, model)) == {"m.png"}


@functools.cache
def shouted(word):
    return word.upper()


@functools.cache
def mask(word):
    return read_mask(word)


def read_mask(word):
    return cv2.imread(f"{word}-mask.png")


def test_a_memo_that_misses_for_each_record_gets_native_reads_only_if_it_can_make_them():
    def shared(step):
        found = fingerprint(step)
        with Observer(found.memos, holders=found.holders, per_record=True) as observer:
            for name in "abc":
                step(name)
                observer.end_record()
        return paths(observer.finish())

    for name in "abc":
        image(1, f"{name}.png")
        image(1, f"{name}-mask.png")

    assert shared(lambda name: (shouted(name), cv2.imread(f"{name}.png"))) == set()
    assert shared(lambda name: mask(name)) == {"a-mask.png", "b-mask.png", "c-mask.png"}


def test_concurrent_calls_own_the_reads_of_their_threads_and_share_those_of_a_librarys():
    together = threading.Barrier(2)

    def call(name):
        with Observer(per_record=True) as observer:
            together.wait()
            cv2.imread(f"{name}.png")
            pq.read_table(f"{name}.parquet")
            together.wait()
        return paths(observer.end_record()), paths(observer.finish())

    for name in "ab":
        image(1, f"{name}.png")
        parquet(1, f"{name}.parquet")
    with ThreadPoolExecutor(2) as pool:
        found = dict(zip("ab", pool.map(call, "ab"), strict=True))

    for name, (own, shared) in found.items():
        assert f"{name}.png" in own <= {f"{name}.png", f"{name}.parquet"}
        assert f"{name}.parquet" in own | shared and shared <= {"a.parquet", "b.parquet"}


def test_native_reads_count_on_a_thread_that_the_step_started_or_handed_work():
    def start():
        thread = threading.Thread(target=cv2.imread, args=["x.png"])
        thread.start()
        thread.join()

    image(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()

        assert paths(observe(lambda: pool.submit(cv2.imread, "x.png").result())) == {"x.png"}
    assert paths(observe(start)) == {"x.png"}


def test_another_threads_native_reads_do_not_count():
    image(1)
    go = threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), cv2.imread("x.png")))
    other.start()

    assert paths(observe(lambda: (go.set(), other.join()))) == set()


def test_a_query_to_postgresql_is_untracked_on_a_new_or_an_older_connection(monkeypatch):
    def refuse(what):
        raise CacheError(what)

    with postgres() as port:
        address = f"host=127.0.0.1 port={port} user=postgres"
        call = f"a network call (127.0.0.1:{port})"
        with psycopg.connect(address) as older:
            fresh = observe(lambda: psycopg.connect(address).close())
            reused = observe(lambda: older.execute("select 1").fetchall())
            with pytest.raises(CacheError, match="a network call"):
                observe(lambda: older.execute("select 1"), on_untracked=refuse)

    assert fresh.untracked == reused.untracked == (call,)
    monkeypatch.setenv("PGPASSWORD", "rotated")
    assert is_current(fresh)
    monkeypatch.setenv("PGDATABASE", "another")
    assert not is_current(fresh)


@pytest.mark.parametrize(
    "attempt",
    [cv2.imread, h5py.File, sqlite3.connect, etree.parse, glob.glob, lambda url: Path(url).read_text()],
)
def test_a_url_that_is_tried_as_a_path_leaves_no_secret(attempt, cache_dir):
    @cm.cached
    def read():
        with suppress(Exception):
            attempt("store://me:hush-hush@bucket/a.png?signature=hush-hush")

    read()
    assert "hush" not in str(observe(read.__wrapped__))
    assert not any(b"hush" in path.read_bytes() for path in cache_dir.rglob("*") if path.is_file())
