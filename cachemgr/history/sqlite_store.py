"""Runs in an SQLite file of their own: unlike the index, it cannot be rebuilt."""

import os
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

from cachemgr.history.store import MAX_CHANGES, Batch, Recorded
from cachemgr.index.database import Database, select_in
from cachemgr.records import pack, pack_run, readable_runs, text_bytes, unpack
from cachemgr.run_record import MAX_RUNS, RunRecord

_VERSION = 2
_NO_CHANGE = pack((0, 0))


def _create(db: Connection) -> None:
    db.execute("CREATE TABLE runs (id BLOB PRIMARY KEY, job BLOB, writer BLOB, started REAL, record BLOB)")
    db.execute("CREATE INDEX by_job ON runs (job, started)")
    db.execute("CREATE INDEX by_start ON runs (started)")


def _is_current(db: Connection) -> bool:
    return bool(db.execute("PRAGMA user_version").fetchone()[0] >= _VERSION)


def _migrate(db: Connection) -> None:
    """Triggers note the changes, so those of an older release that shares the file are noted too."""
    if _is_current(db):
        return
    # A restored copy of the file uses the same numbers again, but not the same stamps.
    db.execute("CREATE TABLE changes (number INTEGER PRIMARY KEY, id BLOB, stamp DEFAULT (random()))")
    db.execute("INSERT INTO changes (id) VALUES (NULL)")
    for event, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
        db.execute(f"""CREATE TRIGGER note_{event} AFTER {event} ON runs BEGIN
            INSERT INTO changes (id) VALUES ({row}.id);
            DELETE FROM changes WHERE number <= last_insert_rowid() - {MAX_CHANGES};
        END""")
    db.execute(f"PRAGMA user_version = {_VERSION}")


def _last_change(db: Connection) -> tuple[int, int]:
    number, stamp = db.execute("SELECT number, stamp FROM changes ORDER BY number DESC LIMIT 1").fetchone()
    return number, stamp


class SqliteRunStore:
    def __init__(self, path: str, max_runs: int = MAX_RUNS) -> None:
        self._path = path
        self._max_runs = max_runs
        self._database = Database(path, _create, precious=True)

    def record(self, runs: Sequence[RunRecord]) -> Recorded:
        rows = {
            text_bytes(run.id): (text_bytes(run.job), text_bytes(run.writer), run.started, pack_run(run))
            for run in runs
        }
        statement = """INSERT INTO runs VALUES (?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
            SET job = excluded.job, writer = excluded.writer,
                started = excluded.started, record = excluded.record"""

        def change(db: Connection) -> Recorded:
            _migrate(db)
            before = _last_change(db)[0]
            known = select_in(db, "SELECT id FROM runs WHERE id IN ({})", [*rows])
            db.executemany(statement, [(run_id, *row) for run_id, row in rows.items()])
            db.execute("DELETE FROM runs WHERE rowid <= (SELECT max(rowid) FROM runs) - ?", [self._max_runs])
            return Recorded(len(rows) - len(known), before, _last_change(db)[0])

        return self._database.write(change)

    def runs(
        self, job: str | None, writer: str | None, since: float | None, limit: int | None
    ) -> list[RunRecord]:
        conditions: dict[str, bytes | float | None] = {
            "job = ?": None if job is None else text_bytes(job),
            "writer = ?": None if writer is None else text_bytes(writer),
            "started >= ?": since,
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        where = " AND ".join(given) or "1"
        query = f"SELECT record FROM runs WHERE {where} ORDER BY started DESC, rowid DESC LIMIT ?"
        rows = self._select(query, *given.values(), MAX_RUNS if limit is None else min(limit, MAX_RUNS))
        return readable_runs(record for (record,) in rows)

    def get(self, ids: Sequence[bytes]) -> list[RunRecord]:
        rows = (row for run_id in ids for row in self._select("SELECT record FROM runs WHERE id = ?", run_id))
        return readable_runs(record for (record,) in rows)

    def mark(self) -> bytes:
        return pack(self._database.read(_last_change)) if self._notes_changes() else _NO_CHANGE

    def changes(self, mark: bytes, limit: int) -> Batch | None:
        if not self._notes_changes():
            return Batch([], mark) if mark == _NO_CHANGE else None
        query = """SELECT number, stamp, id, record FROM changes LEFT JOIN runs USING (id)
            WHERE number >= ? ORDER BY number LIMIT ?"""
        rows = self._select(query, unpack(mark)[0], limit + 1)
        if not rows or pack(rows[0][:2]) != mark:
            return None
        return Batch([row[2:] for row in rows[1:]], pack(rows[-1][:2]))

    def scan(self, after: bytes, limit: int) -> Batch:
        query = "SELECT rowid, id, record FROM runs WHERE rowid > ? ORDER BY rowid LIMIT ?"
        rows = self._select(query, int(after or 0), limit)
        return Batch([row[1:] for row in rows], b"%d" % rows[-1][0] if rows else after)

    def _notes_changes(self) -> bool:
        """False without a file, and for a first version that is read-only."""
        if not self._database.exists():
            return False
        if not self._database.read(_is_current) and os.access(os.path.dirname(self._path), os.W_OK):
            self._database.write(_migrate)
        return self._database.read(_is_current)

    def _select(self, query: str, *values: object) -> list[Any]:
        if not self._database.exists():
            return []
        return self._database.read(lambda db: db.execute(query, values).fetchall())
