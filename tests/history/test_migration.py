"""History that release 0.1 stored: see `write_first_format.py`."""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import redis

from cachemgr.embedded import open_embedded
from cachemgr.history.savings import savings_report
from cachemgr.history.selection import RunSelection
from cachemgr.records import pack_run
from cachemgr.run_record import RunRecord
from cachemgr.shared import open_shared
from servers import Redis

NEW = RunRecord("new", "nightly", 1_700_000_000, 1, avoided_seconds=7)


def unpack_into(folder):
    """Returns what that release said the cache had saved."""
    with tarfile.open(Path(__file__).with_name("history-v1.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "savings.json").read_text())


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, tmp_path):
    """The cache, the release's savings, and a function that records a run as the release does."""
    savings = unpack_into(tmp_path)

    def write_sqlite(run):
        with closing(sqlite3.connect(tmp_path / "cachemgr-v1" / "history.sqlite")) as db, db:
            row = (run.id.encode(), run.job.encode(), b"", run.started, pack_run(run))
            db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?)", row)

    def write_redis(run):
        client.hset("cachemgr:v1:runs", run.id, pack_run(run))
        client.zadd("cachemgr:v1:runs:all", {run.id: run.started})

    if request.param == "sqlite":
        yield open_embedded(tmp_path, 10**9), savings, write_sqlite
    else:
        with Redis(tmp_path, persistent=False) as server:
            client = redis.Redis.from_url(server.url)
            yield open_shared(client, tmp_path, 10**9), savings, write_redis


def report(cache):
    return savings_report(cache.history.catalog, RunSelection(), None)


def test_it_opens_whole_with_the_same_totals_and_then_grows(stored):
    cache, savings, _ = stored

    assert report(cache) == savings
    assert len(cache.runs()) == 1100
    assert [run.id for run in cache.history.catalog.with_id("1099", RunSelection(), 2)] == ["1099-run"]

    assert cache.record_runs([NEW]) == 1
    assert report(cache)["saved_seconds"] == savings["saved_seconds"] + 7


def test_runs_may_be_recorded_before_anyone_has_asked(stored):
    cache, savings, _ = stored

    cache.record_runs([RunRecord(str(n), "new", 1_600_000_000 + n, 1) for n in range(60)])

    assert report(cache)["runs"] == savings["runs"] + 60


def test_what_the_older_release_goes_on_recording_is_counted(stored):
    cache, savings, write_as_before = stored
    report(cache)

    write_as_before(NEW)

    assert report(cache)["saved_seconds"] == savings["saved_seconds"] + 7


READ_ONLY = """
import fcntl, os, pathlib, sys  # Now, since another user may not be able to read this Python's files.
from cachemgr.embedded import open_embedded
from cachemgr.history.savings import savings_report
from cachemgr.history.selection import RunSelection

if os.geteuid() == 0:
    os.setuid(65534)  # Root can write anywhere.
print(savings_report(open_embedded(sys.argv[1], 10**9).history.catalog, RunSelection(), None)["runs"])
"""


def test_a_read_only_cache_is_summed_and_left_as_it_is():
    with tempfile.TemporaryDirectory() as name:
        savings, folder = unpack_into(Path(name)), Path(name, "cachemgr-v1")
        os.chmod(name, 0o755)
        folder.chmod(0o555)

        done = subprocess.run([sys.executable, "-c", READ_ONLY, name], capture_output=True, text=True)

        assert done.stdout == f"{savings['runs']}\n", done.stderr
        assert os.listdir(folder) == ["history.sqlite"]
