"""Data between a run's tasks. It never depends on the cache keeping anything."""

import itertools
import os
import weakref
from contextlib import suppress
from typing import Any

from cachemgr_client.side_inputs import unobserved

_PREFIX = "cachemgr-run-"
_ALWAYS_IN_MEMORY = 4096
_MEMORY_BYTES = 8 * 1024**2
_names = itertools.count()


class Spilled:
    """Bytes in a file of the scratch directory."""

    def __init__(self, path: str) -> None:
        self.path = path

    def read(self) -> bytes:
        with unobserved(), open(self.path, "rb") as file:
            return file.read()

    def adopt(self) -> "Spilled":
        """Have the file removed once this process drops this object."""
        weakref.finalize(self, _remove, self.path, os.getpid()).atexit = False
        return self


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)


def spill(directory: str, data: bytes) -> "bytes | Spilled":
    """Bytes that the disk has no room for stay in memory."""
    path = os.path.join(directory, f"{os.getpid()}-{next(_names)}")
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError:
        _remove(path, os.getpid())
        return data
    return Spilled(path)


class Scratch:
    """A run's temporary directory, which is made only when it is needed."""

    def __init__(self) -> None:
        root = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
        if not (os.path.isdir(root) and os.access(root, os.W_OK | os.X_OK)):
            import tempfile

            with suppress(OSError):
                root = tempfile.gettempdir()
        self.overflow = 0
        """The bytes that stayed in memory because the disk did not take them."""
        self.path = os.path.join(os.path.abspath(root), _PREFIX + os.urandom(8).hex())
        self._room = _MEMORY_BYTES
        self._made = False
        self._lock: int | None = None

    def directory(self) -> str:
        if not self._made:
            self._made = True
            with suppress(OSError):
                os.makedirs(self.path, mode=0o700, exist_ok=True)
                self._lock = _lock(self.path)
                _sweep(os.path.dirname(self.path))
        return self.path

    def hold(self, data: Any) -> Any:
        """Take charge of a task's output: the first megabytes stay in memory, the rest goes to disk."""
        if isinstance(data, bytes) and len(data) > _ALWAYS_IN_MEMORY:
            self._room -= len(data)
            if self._room < 0:
                data = spill(self.directory(), data)
                self.overflow += len(data) if isinstance(data, bytes) else 0
        return data.adopt() if isinstance(data, Spilled) else data

    def close(self) -> None:
        if os.path.exists(self.path):
            remove_directory(self.path)
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def remove_directory(path: str) -> None:
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def _lock(directory: str) -> int | None:
    """A lock that ends with the process, however it ends. None where there are no such locks."""
    if os.name != "posix":
        return None
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sweep(root: str) -> None:
    """Remove what killed runs left. A young directory may belong to a run that has not locked it yet."""
    import time

    for entry in os.scandir(root):
        with suppress(OSError):
            abandoned = entry.name.startswith(_PREFIX) and entry.stat().st_mtime < time.time() - 3600
            if abandoned and (descriptor := _lock(entry.path)) is not None:
                remove_directory(entry.path)
                os.close(descriptor)
