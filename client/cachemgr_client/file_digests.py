"""Content digests of local files, recalled by `stat` wherever a change must show in it."""

import errno
import functools
import os
import stat
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from blake3 import blake3

from cachemgr.cache import Memo
from cachemgr.errors import InputError

# Some file systems keep times to 2 s, so a younger file can change again under the same stamp.
SETTLE_SECONDS = 2.0
_BLOCK_SIZE = 1 << 20
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_WAIT_AND_WRITE = 3  # SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE

Path = str | os.PathLike[str]

# Descriptors that may not be closed yet. Each is taken out while it is in use.
_parked: list[int] = []


def stamp_of(status: os.stat_result) -> str:
    """What differs once a file has changed. Only ctime catches a rewrite with its mtime restored."""
    changed = 0 if sys.platform == "win32" else status.st_ctime_ns
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{changed}"


def is_settled(status: os.stat_result, now: float) -> bool:
    """Whether any change after `now`, which was read before the status, must change the stamp.

    Call `write_back` before reading a file whose stamp is to stand for its content.
    """
    # On Windows ctime is the time of creation, and a copy keeps its source's mtime.
    if sys.platform == "win32" or _is_in_memory(status.st_dev):
        return False
    # Files under /proc report no size and keep their times while their content changes.
    return status.st_size > 0 and now - max(status.st_mtime, status.st_ctime) >= SETTLE_SECONDS


def fresh_status(path: Path) -> os.stat_result:
    """As `os.stat`, which a network file system answers from memory until the file is opened."""
    status = os.stat(path)
    if _is_on_a_disk(status.st_dev) or not stat.S_ISREG(status.st_mode):
        return status
    try:
        with _opened(path) as descriptor:
            return os.fstat(descriptor)
    except PermissionError:
        return status


def write_back(path: Path) -> None:
    """Make the next write through a memory map change the file's times, as one to a dirty page does not."""
    with _opened(path) as descriptor:
        _write_back(descriptor)


def digest_file(path: Path, memo: Memo | None = None) -> str:
    """The digest of a regular file's bytes. Raises OSError as `open` would, InputError for a pipe."""
    now = time.time()
    status = fresh_status(path)
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{os.fspath(path)} is a pipe or a device, so it cannot be read twice.")
    key = f"file-digest/2/{status.st_dev}:{status.st_ino}"
    stamp, settled = stamp_of(status), is_settled(status, now)
    if settled and memo is not None and (entry := memo.get([key])[0]):
        known_stamp, _, known_digest = entry.decode("ascii", "replace").partition(" ")
        if known_stamp == stamp and len(known_digest) == 64:
            return known_digest

    hasher = blake3()
    with _opened(path) as descriptor:
        if settled:
            _write_back(descriptor)
        os.lseek(descriptor, 0, os.SEEK_SET)
        while block := os.read(descriptor, _BLOCK_SIZE):
            hasher.update(block)
        unchanged = stamp_of(os.fstat(descriptor)) == stamp
    digest = hasher.hexdigest()
    if memo is not None and unchanged and settled:
        memo.put({key: f"{stamp} {digest}".encode()})
    return digest


def head_of(path: Path, size: int) -> bytes:
    """The first bytes of a regular file, on which the process keeps its locks. Empty if there is none."""
    with suppress(OSError):
        if os.path.isfile(path):
            with _opened(path) as descriptor:
                os.lseek(descriptor, 0, os.SEEK_SET)
                return os.read(descriptor, size)
    return b""


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    """Closing any descriptor of a file drops all the locks that the process has on it. SQLite and DuckDB
    keep other processes out with those, so the descriptor of a locked file stays open until it is free.
    """
    descriptor = _unpark(path) if _parked else None
    if descriptor is None:
        descriptor = os.open(path, _READING)
    try:
        yield descriptor
    finally:
        _release(descriptor)


def _unpark(path: Path) -> int | None:
    status, found = os.stat(path), None
    with suppress(IndexError):  # another thread has taken the rest
        for _ in range(len(_parked)):
            descriptor = _parked.pop(0)
            if found is None and os.path.samestat(os.fstat(descriptor), status):
                found = descriptor
            else:
                _release(descriptor)
    return found


def _release(descriptor: int) -> None:
    if _may_be_locked_here(descriptor):
        _parked.append(descriptor)
    else:
        os.close(descriptor)


def _may_be_locked_here(descriptor: int) -> bool:
    if sys.platform not in ("linux", "darwin"):  # on Windows a lock belongs to its handle
        return False
    import fcntl

    # F_OFD_GETLK, unlike F_GETLK, reports the process's own locks.
    if sys.platform == "darwin":
        request, layout, wish, position = 92, "qqihh", (0, 0, 0, fcntl.F_WRLCK, 0), 3
    else:
        request, layout, wish, position = 36, "hhqqi0q", (fcntl.F_WRLCK, 0, 0, 0, 0), 0
    try:
        answer = fcntl.fcntl(descriptor, request, struct.pack(layout, *wish))
    except OSError:  # a file system without locks
        return False
    return bool(struct.unpack(layout, answer)[position] != fcntl.F_UNLCK)


def _write_back(descriptor: int) -> None:
    with suppress(OSError):  # a read-only file system has nothing to write
        if _is_on_a_disk(os.fstat(descriptor).st_dev):
            _sync_file_range()(descriptor, 0, 0, _WAIT_AND_WRITE)
        else:
            os.fsync(descriptor)


@functools.cache
def _sync_file_range() -> Callable[[int, int, int, int], int]:
    """It starts the writing, which is enough. `fsync` would wait for the disk, once for each file."""
    import ctypes

    function = ctypes.CDLL(None).sync_file_range
    function.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
    return function


def _is_on_a_disk(device: int) -> bool:
    """Linux numbers the devices of network, layered and in-memory file systems from major 0."""
    return sys.platform == "linux" and os.major(device) != 0


@functools.cache
def _is_in_memory(device: int) -> bool:
    """Such a file system never writes back, so a write through a memory map may never change a time."""
    if sys.platform != "linux" or _is_on_a_disk(device):
        return False
    with suppress(OSError), open("/proc/self/mountinfo", encoding="utf-8", errors="replace") as mounts:
        for mount in mounts:
            if mount.split()[2] == f"0:{os.minor(device)}":
                return mount.partition(" - ")[2].split()[0] in ("tmpfs", "ramfs", "hugetlbfs")
    return False
