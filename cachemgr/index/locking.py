"""How the processes that use a folder's databases take turns.

SQLite's write-ahead log keeps its locks in shared memory, which one host cannot share with another. So
a folder on a network file system gets a rollback journal, and a note that tells every host to use one.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from cachemgr.store import has_ended, this_host

MEMORY, FILE_LOCKS, LOCK_FOLDERS = "memory", "file-locks", "lock-folders"
"""From the quickest to the one that asks least of a file system."""
NOTE = "locking"
_ORDER = (MEMORY, FILE_LOCKS, LOCK_FOLDERS)
_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "ceph", "panfs", "wekafs", "gfs2", "ocfs2"}
# Their locks may not reach other hosts, and their mount options do not say.
_UNKNOWN_LOCKS = ("afs", "beegfs", "pvfs2", "fuse.")
_LOCAL_FUSE = {"fuse.fuse-overlayfs", "fuse.mergerfs", "fuse.gocryptfs", "fuse.encfs"}
_HOST_ONLY_LOCKS = {"nolock", "local_lock=all", "local_lock=posix", "localflock", "localflocks", "nobrl"}
_ABANDONED_SECONDS = 300


def locking_on(path: str, mounts: str) -> str:
    """`path` has no links in it, and `mounts` is in the format of /proc/self/mounts."""
    longest, kind, options = "", "", set()
    for fields in map(str.split, mounts.split("\n")):
        if len(fields) >= 4:
            point = fields[1].replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\").rstrip("/")
            if f"{path}/".startswith(f"{point}/") and len(point) >= len(longest):
                longest, kind, options = point, fields[2], set(fields[3].split(","))
    if kind in _NETWORK:
        host_only = options & _HOST_ONLY_LOCKS or (kind == "lustre" and "flock" not in options)
        return LOCK_FOLDERS if host_only else FILE_LOCKS
    return LOCK_FOLDERS if kind.startswith(_UNKNOWN_LOCKS) and kind not in _LOCAL_FUSE else MEMORY


@lru_cache(maxsize=16)
def _needed_here(folder: str) -> str:
    path = os.path.realpath(folder)
    if sys.platform == "win32":
        return FILE_LOCKS if path.startswith("\\\\") else MEMORY
    with suppress(OSError), open("/proc/self/mounts", "rb") as mounts:
        return locking_on(path, os.fsdecode(mounts.read()))
    # With no table of mounts, as on macOS, only the system's own volumes are known to be local.
    own = {os.stat(place).st_dev for place in ("/", "/var", "/Users") if os.path.exists(place)}
    return MEMORY if os.stat(path).st_dev in own else FILE_LOCKS


def locking_of(folder: str) -> str:
    """The note matters to the host that exports the folder, to which it is local."""
    note, noted, needed = os.path.join(folder, NOTE), MEMORY, _needed_here(folder)
    with suppress(FileNotFoundError), open(note, encoding="utf-8-sig", errors="replace") as file:
        noted = word if (word := file.read(64).strip()) in _ORDER else FILE_LOCKS
    if _ORDER.index(needed) <= _ORDER.index(noted):
        return noted
    with suppress(OSError):
        with open(partial := f"{note}.{os.urandom(6).hex()}", "w") as file:
            file.write(needed + "\n")
        os.replace(partial, note)
    return needed


@contextmanager
def lock_folder(database: str, seconds: float) -> Iterator[None]:
    """A lock for file systems that have none: a folder that holds an entry named after its holder.

    A folder can be renamed over another only while that is empty. Breaking an abandoned lock removes
    that holder's entry alone, so two processes that break it at once cannot both come to hold it.
    """
    lock, deadline, pause = database + ".lock", time.monotonic() + seconds, 0.001
    holder = f"{this_host()}-{os.getpid()}-{time.time():.0f}-{os.urandom(6).hex()}"
    offer = f"{lock}.{holder}"
    os.mkdir(offer)
    try:
        os.mkdir(os.path.join(offer, holder))
        while True:
            with suppress(OSError):
                os.rename(offer, lock)
                break
            if time.monotonic() > deadline:
                raise TimeoutError("another process holds its lock")
            _break_if_abandoned(lock)
            time.sleep(pause := min(pause * 1.5, 0.02))
        # Opening a file makes a network client drop what it has cached of an older version.
        with suppress(FileNotFoundError):
            os.close(os.open(database, os.O_RDONLY))
        yield
    finally:
        for folder in (offer, lock):
            with suppress(OSError):
                os.rmdir(os.path.join(folder, holder))
                os.rmdir(folder)


def _break_if_abandoned(lock: str) -> None:
    with suppress(OSError, ValueError):
        for holder in os.listdir(lock):
            host, process, since, _ = holder.split("-")
            if has_ended(host, int(process)) or time.time() - int(since) > _ABANDONED_SECONDS:
                os.rmdir(os.path.join(lock, holder))
        os.rmdir(lock)
