"""A remembered digest is never that of older content, and taking one disturbs nothing."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing

import numpy as np

import cachemgr_client as cm
from cachemgr_client.file_digests import SETTLE_SECONDS, digest_file


def test_a_second_write_through_a_memory_map_is_noticed(folder):
    first = cm.cached(lambda path: int(np.load(path)[0]))
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as in_memory:
        paths = ["a.npy", f"{in_memory}/a.npy"]
        maps = [np.lib.format.open_memmap(path, "w+", int, (4,)) for path in paths]
        for mapped in maps:
            mapped[0] = 1
        time.sleep(SETTLE_SECONDS)
        assert list(map(first, paths)) == [1, 1]

        for mapped in maps:
            mapped[0] = 2

        assert list(map(first, paths)) == [2, 2]


def test_a_database_stays_locked_when_its_digest_is_taken(folder):
    intruder = "import sqlite3; sqlite3.connect('a.db', timeout=0).execute('create table u(a)')"
    with closing(sqlite3.connect("a.db")) as connection:
        connection.executescript("create table t(a); begin exclusive")

        assert digest_file("a.db") == digest_file("a.db")

        refused = subprocess.run([sys.executable, "-c", intruder], capture_output=True, text=True)
        assert "database is locked" in refused.stderr
