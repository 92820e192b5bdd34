"""A cache on a network file system, which several hosts use at once."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from cachemgr.embedded import FOLDER, open_embedded, open_memo
from cachemgr.index.locking import lock_folder, locking_on
from cachemgr.run_record import RunRecord
from items import holds
from row_helpers import held

MOUNTS = """\
/dev/sda1 / ext4 rw,relatime 0 0
auto.home /home autofs rw 0 0
files:/export /home nfs4 rw,vers=4.2,local_lock=none 0 0
/dev/sdb1 /home/quick xfs rw 0 0
files:/old /mnt/old\\040share nfs rw,vers=3,nolock,local_lock=all 0 0
mds@o2ib:/a /lustre/a lustre rw,flock 0 0
mds@o2ib:/b /lustre/b lustre rw,localflock 0 0
mds@o2ib:/c /lustre/c lustre rw 0 0
me@far: /mnt/far fuse.sshfs rw 0 0
fuse-overlayfs /container fuse.fuse-overlayfs rw 0 0
"""
WRITER = """
from items import *
from row_helpers import *
from cachemgr.embedded import open_embedded
from cachemgr.run_record import RunRecord

cache, first = open_embedded(sys.argv[1], 10**7), int(sys.argv[2])
for number in range(first, first + 10):
    put(cache, str(number), keep=True)
    cache.add_rows("t", KEPT, rows([number]))
    cache.record_runs([RunRecord(str(number), "job", 1.0, 2.0)])
    if number % 2 == 0:
        cache.seal_rows()
"""


def start(code, *arguments):
    code = f"import os, sys; sys.path[:0] = {sys.path!r}\n{code}"
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)])


@pytest.mark.parametrize(
    ("locking", "paths"),
    [
        ("memory", ["/tmp/cache", "/homework", "/home/quick/cache", "/container/cache"]),
        ("file-locks", ["/home", "/home/me/.cache", "/lustre/a/me"]),
        ("lock-folders", ["/mnt/old share/me", "/lustre/b/me", "/lustre/c/me", "/mnt/far/me"]),
    ],
)
def test_the_mount_decides_how_databases_are_locked(locking, paths):
    assert {locking_on(path, MOUNTS) for path in paths} == {locking}


@pytest.mark.parametrize("locking", ["file-locks", "lock-folders"])
def test_a_cache_that_becomes_shared_keeps_everything_and_drops_its_logs(cache_dir, locking):
    """The first writer is killed, so what it stored is only in write-ahead logs."""
    assert start(WRITER + "os.kill(os.getpid(), 9)", cache_dir, 0).wait() == -signal.SIGKILL
    assert list(cache_dir.glob("*/*-wal"))
    (cache_dir / FOLDER / "locking").write_text(locking + "\r\n")

    writers = [start(WRITER, cache_dir, first) for first in (10, 20, 30)]

    assert [writer.wait() for writer in writers] == [0] * 3
    cache = open_embedded(cache_dir, 10**7)
    assert all(holds(cache, str(number)) for number in range(40))
    assert (len(held(cache, range(40))), len(cache.runs()), cache.verify().damaged) == (40, 40, ())
    assert [
        path.name for path in cache_dir.glob("*/*") if path.name.endswith(("-wal", "-shm", ".lock"))
    ] == []
    for path in cache_dir.glob("*/*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_lock_folder_is_broken_only_when_its_holder_is_gone(cache_dir):
    folder = cache_dir / FOLDER
    folder.mkdir(parents=True)
    (folder / "locking").write_text("lock-folders")
    dying = "from cachemgr.index.locking import lock_folder\nwith lock_folder(sys.argv[1], 1): os._exit(0)"
    holder = start(dying, folder / "memo.sqlite")
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)
    (folder / "history.sqlite.lock" / "otherhost-1-1000-0").mkdir(parents=True)

    open_memo(cache_dir).put({"key": b"value"})

    assert open_memo(cache_dir).get(["key"]) == [b"value"]
    assert open_embedded(cache_dir, 10**7).record_runs([RunRecord("id", "job", 1.0, 2.0)]) == 1
    assert holder.wait() == 0
    with lock_folder(str(folder / "other"), 1), pytest.raises(TimeoutError):
        with lock_folder(str(folder / "other"), 0.05):
            pass


def test_a_damaged_database_is_set_aside_where_an_open_file_cannot_be_renamed(cache_dir, monkeypatch):
    """As on Windows."""

    def unless_open(action):
        def act(path, *rest):
            if str(path) in [file.path for file in psutil.Process().open_files()]:
                raise PermissionError(13, "The file is being used by another process")
            return action(path, *rest)

        return act

    (cache_dir / FOLDER).mkdir(parents=True)
    for name in ("history", "index"):
        (cache_dir / FOLDER / f"{name}.sqlite").write_bytes(b"garbage" * 999)
    monkeypatch.setattr(os, "replace", unless_open(os.replace))
    monkeypatch.setattr(os, "unlink", unless_open(os.unlink))
    cache = open_embedded(cache_dir, 10**7)

    assert cache.record_runs([RunRecord("id", "job", 1.0, 2.0)]) == 1
    assert cache.claim(["key"], "holder", 5) == [True]
    assert (cache_dir / FOLDER / "history.sqlite.damaged").read_bytes() == b"garbage" * 999
