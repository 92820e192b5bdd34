"""One SQLite file that survives threads, forks, deletion and damage."""

import os
import sqlite3
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from cachemgr.errors import UnavailableError
from cachemgr.index.locking import LOCK_FOLDERS, MEMORY, lock_folder, locking_of
from cachemgr.store import make_private_folder

T = TypeVar("T")
_BUSY_SECONDS = 10
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SHARED_MEMORY_BYTES = 32768
_MAX_PARAMETERS = 900


class Database:
    """`create` fills a new file, inside its first transaction, and `upgrade` is run on each that is opened.

    A `precious` file is synced at checkpoints, and set aside when damaged; any other is simply replaced.
    Only within the calls of an `outer` one may other databases be used.
    """

    def __init__(
        self,
        path: str,
        create: Callable[[sqlite3.Connection], object],
        *,
        upgrade: Callable[[sqlite3.Connection], object] | None = None,
        precious: bool = False,
        outer: bool = False,
    ) -> None:
        self.path = path
        self._create = create
        self._upgrade = upgrade
        self._memory_path = path + "-shm"
        self._locking = MEMORY
        self._in_turn = False
        self._precious = precious
        self._outer = outer
        self.generation = 0
        """How often the file has been opened: what was read before may be from another file."""
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._shares_memory = False
        with _registry_lock:
            _databases.add(self)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # by then this module's names may be gone
            self._close()

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def in_use(self) -> bool:
        """`exists`, without a system call once it is open."""
        return self._connection is not None or self.exists()

    def empty_log(self) -> None:
        """Unless that would mean waiting for another thread or process."""
        if not self._outer and self._lock.acquire(blocking=False):
            try:
                if (db := self._connection) and self._shares_memory and not self._memory_was_cut():
                    with suppress(sqlite3.Error):
                        db.execute("PRAGMA busy_timeout = 0")
                        try:
                            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                        finally:
                            db.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
            finally:
                self._lock.release()

    def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            try:
                if self._connection is None and not self._in_turn:
                    self._choose_locking()
                if self._locking != LOCK_FOLDERS or self._in_turn:
                    return self._run(query)
                with lock_folder(self.path, _BUSY_SECONDS):
                    self._in_turn = True
                    try:
                        return self._run(query)
                    finally:
                        self._in_turn = False
            except (sqlite3.Error, OSError) as error:
                self._close()
                raise UnavailableError(f"cannot use {self.path}: {error}") from error

    def write(self, change: Callable[[sqlite3.Connection], T]) -> T:
        return self.read(lambda connection: transact(connection, change))

    def discard(self) -> None:
        """Remove the file that was opened, unless another process has replaced it already."""
        with self._lock, _folder_lock(os.path.dirname(self.path)):
            try:
                if self._inode is not None and _inode(self.path) == self._inode:
                    try:
                        self._remove()
                    except PermissionError:
                        # Windows refuses while it is open. Elsewhere, closing first would write to it.
                        self._close()
                        self._remove()
            finally:
                self._close()

    def _remove(self) -> None:
        if self._precious:
            os.replace(self.path, self.path + ".damaged")
        else:
            os.unlink(self.path)

    def _choose_locking(self) -> None:
        folder = os.path.dirname(self.path)
        make_private_folder(folder)
        self._locking = locking_of(folder) if os.access(folder, os.W_OK) else MEMORY

    def _run(self, query: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return query(self._connect())
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
            self.discard()
            return query(self._connect())

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None:
            if _inode(self.path) == self._inode:
                if not self._memory_was_cut():
                    return self._connection
                self.discard()
            self._close()
        folder = os.path.dirname(self.path)
        make_private_folder(folder)
        with _folder_lock(folder):
            if not self.exists():
                # Processes that still have a deleted file open must not share a log with its successor.
                for suffix in ("-wal", "-shm"):
                    with suppress(FileNotFoundError):
                        os.unlink(self.path + suffix)
            try:
                return self._open(writable=os.access(folder, os.W_OK))
            except BaseException as error:
                if not (isinstance(error, sqlite3.DatabaseError) and _is_damage(error)):
                    self._close()
                raise

    def _open(self, writable: bool) -> sqlite3.Connection:
        target, options = self.path, "vfs=unix-none" if self._locking == LOCK_FOLDERS else ""
        if not writable:
            options = "mode=ro" if os.path.exists(self.path + "-wal") else "immutable=1"
        if options:
            from pathlib import Path

            target = f"{Path(self.path).as_uri()}?{options}"
        self._connection = connection = sqlite3.connect(
            target, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=bool(options)
        )
        self._inode = _inode(self.path)
        self.generation += 1
        self._shares_memory = False
        if self._locking == LOCK_FOLDERS:
            # Without locks, SQLite opens a file that has a write-ahead log only as its sole user.
            connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = DELETE; PRAGMA locking_mode = NORMAL"
            )
            with suppress(FileNotFoundError):
                os.unlink(self._memory_path)
        elif self._locking != MEMORY:
            connection.execute("PRAGMA journal_mode = DELETE")
        connection.execute("PRAGMA synchronous = OFF")
        if not connection.execute("PRAGMA user_version").fetchone()[0]:
            connection.execute("PRAGMA auto_vacuum = FULL")
            if self._locking == MEMORY:
                connection.execute("PRAGMA journal_mode = WAL")
            transact(connection, self._initialise)
        # Another host sees only what has been synced, unless a lock's release has done that.
        if self._precious or self._locking == LOCK_FOLDERS:
            connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA journal_size_limit = 4000000")
        if self._upgrade and writable:
            self._upgrade(connection)
        self._shares_memory = writable and self._locking == MEMORY and os.path.exists(self._memory_path)
        return connection

    def _initialise(self, connection: sqlite3.Connection) -> None:
        if not connection.execute("PRAGMA user_version").fetchone()[0]:
            self._create(connection)
            connection.execute("PRAGMA user_version = 1")

    def _memory_was_cut(self) -> bool:
        """SQLite maps this file: touching it after it was overwritten would kill the process."""
        try:
            return self._shares_memory and os.stat(self._memory_path).st_size < _SHARED_MEMORY_BYTES
        except FileNotFoundError:
            return False

    def _close(self) -> None:
        connection, self._connection, self._inode = self._connection, None, None
        if connection is not None:
            with suppress(sqlite3.Error):
                connection.close()


def empty_logs(folder: str) -> None:
    """Those of the databases that this process has open there."""
    with _registry_lock:
        databases = [each for each in _databases if os.path.dirname(each.path) == folder]
    for database in databases:
        database.empty_log()


def select_in(connection: sqlite3.Connection, query: str, values: Sequence[Any], *rest: Any) -> list[Any]:
    """The rows of a query whose `{}` stands for any number of values, followed by `rest`."""
    rows = []
    for start in range(0, len(values), _MAX_PARAMETERS):
        batch = values[start : start + _MAX_PARAMETERS]
        rows += connection.execute(query.format(marks(batch)), (*batch, *rest)).fetchall()
    return rows


def marks(values: Sequence[Any]) -> str:
    return ",".join("?" * len(values))


def transact(connection: sqlite3.Connection, change: Callable[[sqlite3.Connection], T]) -> T:
    # A deferred transaction that turns into a writer fails at once when busy, without waiting.
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        return change(connection)


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    signs = ("no such table", "no such column", "unsupported file format", "Could not decode")
    return code in _DAMAGE or str(error).startswith(signs)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


@contextmanager
def _folder_lock(folder: str) -> Iterator[None]:
    """Only one process at a time creates or removes a database. Windows cannot remove an open one."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks only what is open for writing.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


# A connection that crosses a fork corrupts the file, even if the child only closes it.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.RLock()
_paused: list[Database] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for database in sorted(_databases, key=lambda database: not database._outer):
        database._lock.acquire()
        _paused.append(database)
        database._close()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
