"""Rows that are in no pack yet: a log of batches, in a database that cannot be rebuilt.

The log has no index, so that adding a batch writes one page. It is short, and a process that reads it
holds its keys in memory and fetches only what was appended since it last looked.
"""

from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection
from typing import Any
from zlib import crc32

from cachemgr.index.database import Database, select_in, transact
from cachemgr.records import pack, unpack
from cachemgr.rows import salvage
from cachemgr.rows.group import Group, Stored, group_named
from cachemgr.rows.row import KEY_BYTES

_ROW_BYTES = 44
# A batch counts as at least this, which bounds how many a new process has to read.
_BATCH_BYTES = 256
# A batch's id is the position of its end in all that was ever logged. A row with no name says that
# batches before it were removed.
_APPEND = "INSERT INTO batches VALUES (coalesce((SELECT max(id) FROM batches), 0) + ?, ?, ?, ?, ?, ?)"


def _create(db: Connection) -> None:
    db.execute(
        """CREATE TABLE batches (
        id INTEGER PRIMARY KEY, name BLOB, keys BLOB, stamp INTEGER, checksum INTEGER, body BLOB)"""
    )


class Batch:
    def __init__(self, id: int, group: Group, keys: bytes, stamp: int, checksum: int) -> None:
        self.id = id
        self.group = group
        self.stamp = stamp
        self.by_key: dict[bytes, list[Stored]] | None = None
        self._keys = keys
        self._checksum = checksum

    def split_keys(self) -> list[bytes]:
        keys = self._keys
        return [keys[at : at + KEY_BYTES] for at in range(0, len(keys), KEY_BYTES)]

    def rows(self, db: Connection) -> list[Stored]:
        """None of them, if the batch is damaged or has been removed."""
        for (body,) in db.execute("SELECT body FROM batches WHERE id = ?", (self.id,)).fetchall():
            with suppress(TypeError):
                if crc32(body, self._checksum >> 32) == self._checksum & 0xFFFFFFFF:
                    stamps = [self.stamp] * (len(self._keys) // KEY_BYTES)
                    return list(zip(self.split_keys(), *unpack(body), stamps, strict=True))
        return []

    def find(self, db: Connection, key: bytes) -> list[Stored]:
        if self.by_key is None:
            by_key: dict[bytes, list[Stored]] = {}
            for row in self.rows(db):
                by_key.setdefault(row[0], []).append(row)
            self.by_key = by_key
        return self.by_key.get(key, [])


def _head_checksum(name: bytes, keys: bytes, stamp: int) -> int:
    """The upper half of a batch's checksum. The lower half goes on over the body, which is read later."""
    return crc32(keys, crc32(name, (stamp ^ stamp >> 32) & 0xFFFFFFFF)) >> 1


class _Log(Database):
    """It takes the sound batches along when its file, or its write-ahead log, turns out damaged."""

    def __init__(self, path: str) -> None:
        super().__init__(path, _create, precious=True)
        self._rescued: list[tuple[Any, ...]] = []

    def _remove(self) -> None:
        self._rescued = _sound_batches(salvage.pages_of(self.path, only_logged=False), 0) or self._rescued
        super()._remove()

    def _open(self, writable: bool) -> Connection:
        # Before SQLite has cut the log short, and written over the rest.
        logged = salvage.pages_of(self.path, only_logged=True) if writable else {}
        db = super()._open(writable)

        def restore(db: Connection) -> int:
            rescued, self._rescued = self._rescued, []
            return db.executemany(_APPEND, rescued + _sound_batches(logged, _last_id(db))).rowcount

        if (self._rescued or (logged and salvage.highest_id(logged) > _last_id(db))) and transact(
            db, restore
        ):
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return db


def _last_id(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM batches").fetchall()[0][0])


def _sound_batches(pages: salvage.Pages, after: int) -> list[tuple[Any, ...]]:
    """Oldest first, and ready to be appended."""
    batches = []
    for id, columns in sorted(salvage.rows_in(pages), key=lambda row: row[0]):
        with suppress(TypeError, ValueError):
            _, name, keys, stamp, checksum, body = columns
            if id > after and (batch := _fields(name, keys, stamp, body))[4] == checksum:
                batches.append(batch)
    return batches


def _fields(name: bytes, keys: bytes, stamp: int, body: bytes) -> tuple[Any, ...]:
    size = max(len(body) + _ROW_BYTES * (len(keys) // KEY_BYTES), _BATCH_BYTES)
    head = _head_checksum(name, keys, stamp)
    return size, name, keys, stamp, head << 32 | crc32(body, head), body


class _Table:
    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self._by_key: dict[bytes, tuple[Batch, ...]] = {}
        self._listed = 0

    def by_key(self) -> dict[bytes, tuple[Batch, ...]]:
        by_key = self._by_key
        for batch in self.batches[self._listed :]:
            new = dict.fromkeys(batch.split_keys(), (batch,))
            by_key.update(new | {key: (*by_key[key], batch) for key in new.keys() & by_key.keys()})
        self._listed = len(self.batches)
        return by_key


class Journal:
    def __init__(self, path: str) -> None:
        self.database = _Log(path)
        # The database's lock guards these.
        self._connection: Connection | None = None
        self._last = 0
        self._tables: dict[str, _Table] = {}
        self._spent: list[int] = []
        """Marks of removal, and damaged batches."""

    def append(self, name: bytes, rows: Sequence[Stored], full_bytes: int) -> bool:
        """The rows share a stamp. True for the one writer whose batch fills the journal."""
        keys, values, seconds, sides, stamps = zip(*rows, strict=True)
        fields = _fields(name, b"".join(keys), stamps[0], pack((values, seconds, sides)))
        end = self.database.read(lambda db: db.execute(_APPEND, fields).lastrowid) or 0
        return bool(end % full_bytes < fields[0])

    def _catch_up(self, db: Connection) -> dict[str, _Table]:
        if db is not self._connection:
            self._connection, self._last, self._tables, self._spent = db, 0, {}, []
        query = "SELECT id, name, keys, stamp, checksum FROM batches WHERE id > ?"
        new = db.execute(query, (self._last,)).fetchall()
        if new and self._last and any(fields[1] is None for fields in new):
            self._last, self._tables, self._spent = 0, {}, []
            new = db.execute(query, (0,)).fetchall()
        for id, name, keys, stamp, checksum in new:
            try:
                sound = _head_checksum(name, keys, stamp) == checksum >> 32
            except TypeError:
                sound = False
            if sound:
                group = group_named(name)
                if group.table not in self._tables:
                    self._tables[group.table] = _Table()
                self._tables[group.table].batches.append(Batch(id, group, keys, stamp, checksum))
            else:
                self._spent.append(id)
            self._last = id
        return self._tables

    def batches(self) -> dict[str, list[Batch]]:
        """By table, oldest first."""

        def query(db: Connection) -> dict[str, list[Batch]]:
            return {name: [*table.batches] for name, table in self._catch_up(db).items()}

        return self.database.read(query) if self.database.in_use() else {}

    def find(self, table: str, keys: Sequence[bytes]) -> dict[bytes, list[tuple[Group, Stored]]]:
        """Oldest first."""

        def query(db: Connection) -> dict[bytes, list[tuple[Group, Stored]]]:
            if (logged := self._catch_up(db).get(table)) is None:
                return {}
            by_key = logged.by_key()
            return {
                key: [(batch.group, row) for batch in by_key[key] for row in batch.find(db, key)]
                for key in keys
                if key in by_key
            }

        return self.database.read(query) if self.database.in_use() else {}

    def rows(self, batches: Sequence[Batch]) -> list[list[Stored]]:
        return self.database.read(lambda db: [batch.rows(db) for batch in batches])

    def remove(self, batches: Sequence[Batch]) -> None:
        def change(db: Connection) -> None:
            self._catch_up(db)
            db.execute(_APPEND, (1, None, None, None, None, None))
            select_in(db, "DELETE FROM batches WHERE id IN ({})", self._spent)
            # Ids start again in a journal that has replaced a damaged one.
            statement = "DELETE FROM batches WHERE id = ? AND stamp = ?"
            db.executemany(statement, [(batch.id, batch.stamp) for batch in batches])

        self.database.write(change)
