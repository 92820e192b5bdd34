"""The embedded index and its leases, in one SQLite file."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from sqlite3 import Connection, OperationalError
from typing import Any

from cachemgr.index import ABANDONED_LEASE_SECONDS, MAX_DEPARTURES, Entry, Filing, Source, Usage
from cachemgr.index.database import Database, marks, select_in
from cachemgr.item import Departure
from cachemgr.records import text_bytes
from cachemgr.store.space import BLOCK_BYTES
from cachemgr_estimator.eviction import Standing

# Up to this many prefixes are each probed; past it, reading all of an origin's entries is cheaper.
_MAX_PROBES = 16
_SCHEMA = (
    """CREATE TABLE entries (
        key TEXT PRIMARY KEY, file TEXT, size INTEGER, origin TEXT, prefix TEXT, expires REAL,
        priority REAL, used REAL, seconds REAL, uses INTEGER, shielded_until REAL, record BLOB)""",
    "CREATE INDEX by_description ON entries (origin, prefix)",
    "CREATE INDEX by_priority ON entries (priority, used) WHERE priority IS NOT NULL",
    "CREATE INDEX by_expiry ON entries (expires) WHERE expires IS NOT NULL",
    "CREATE TABLE usage (items INTEGER, bytes INTEGER, clock REAL)",
    "INSERT INTO usage VALUES (0, 0, 0)",
    "CREATE TABLE departures (key TEXT PRIMARY KEY, reason TEXT, seconds REAL)",
    "CREATE TABLE leases (key BLOB PRIMARY KEY, holder BLOB, until REAL) WITHOUT ROWID",
)
_ENTRIES = "SELECT key, file, size, record FROM entries"
_STANDINGS = (
    "SELECT priority, used, key, size, seconds, uses, shielded_until FROM entries WHERE priority IS NOT NULL"
)


def _upgrade(db: Connection) -> None:
    """Version 1 counted a file's bytes, not its blocks, and never gave its own pages back."""
    if db.execute("PRAGMA user_version").fetchone()[0] > 1:
        return
    with suppress(OperationalError):  # On a full disk it must still open, so that space can be freed.
        with db:
            db.execute("BEGIN IMMEDIATE")
            db.execute("UPDATE entries SET size = (size / ? + 1) * ? WHERE size % ?", [BLOCK_BYTES] * 3)
            db.execute("UPDATE usage SET bytes = (SELECT coalesce(sum(size), 0) FROM entries)")
            db.execute("PRAGMA user_version = 2")
        if not db.execute("PRAGMA auto_vacuum").fetchone()[0]:
            db.executescript("PRAGMA auto_vacuum = FULL; VACUUM")


class SqliteIndex:
    def __init__(self, path: str, source: Source) -> None:
        def create(connection: Connection) -> None:
            for statement in _SCHEMA:
                connection.execute(statement)
            for filing in source.filings():
                _add(connection, [filing])

        self.database = Database(path, create, upgrade=_upgrade)
        self._source = source

    def _present(self) -> bool:
        """Reading an empty cache creates nothing; reading one that lost its index rebuilds it."""
        return self.database.exists() or self._source.exists()

    def _rows(self, query: Callable[[Connection], Iterable[Any]]) -> list[Any]:
        return self.database.read(lambda db: list(query(db))) if self._present() else []

    def _entries(self, query: Callable[[Connection], Iterable[Any]]) -> list[Entry]:
        return list(map(Entry._make, self._rows(query)))

    def find(self, origins: Sequence[str], prefixes: Sequence[str]) -> list[Entry]:
        column = "prefix" if len(prefixes) <= _MAX_PROBES else "+prefix"
        query = f"{_ENTRIES} WHERE origin IN ({{}}) AND {column} IN ({marks(prefixes)})"
        return self._entries(lambda db: select_in(db, query, origins, *prefixes))

    def get(self, keys: Sequence[str]) -> list[Entry]:
        return self._entries(lambda db: _get(db, keys))

    def page(self, after: str, limit: int) -> list[Entry]:
        return self._entries(
            lambda db: db.execute(f"{_ENTRIES} WHERE key > ? ORDER BY key LIMIT ?", (after, limit))
        )

    def expired(self, now: float, limit: int) -> list[Entry]:
        return self._entries(lambda db: db.execute(f"{_ENTRIES} WHERE expires <= ? LIMIT ?", (now, limit)))

    def add(self, filings: Sequence[Filing]) -> list[Entry]:
        return self.database.write(lambda db: _add(db, filings))

    def drop(self, entries: Sequence[Entry]) -> list[Entry]:
        def change(db: Connection) -> list[Entry]:
            statement = "DELETE FROM entries WHERE key = ? AND file = ?"
            dropped = [entry for entry in entries if db.execute(statement, entry[:2]).rowcount]
            _count(db, [], dropped)
            return dropped

        return self.database.write(change)

    def usage(self) -> Usage:
        rows = self._rows(lambda db: db.execute("SELECT items, bytes, clock FROM usage"))
        return Usage(*rows[0]) if rows else Usage(0, 0, 0.0)

    def advance_clock(self, clock: float) -> None:
        self.database.write(lambda db: db.execute("UPDATE usage SET clock = max(clock, ?)", (clock,)))

    def standings(self, keys: Sequence[str]) -> list[Standing]:
        query = _STANDINGS + " AND key IN ({})"
        return list(map(Standing._make, self._rows(lambda db: select_in(db, query, keys))))

    def update_standings(self, standings: Sequence[Standing]) -> None:
        statement = """UPDATE entries SET priority = ?, used = ?, uses = ?, shielded_until = ?
                       WHERE key = ? AND priority IS NOT NULL"""
        rows = [(new.priority, new.used, new.uses, new.shielded_until, new.key) for new in standings]
        self.database.write(lambda db: db.executemany(statement, rows))

    def lowest(self, offset: int, limit: int) -> list[Standing]:
        query = _STANDINGS + " ORDER BY priority, used LIMIT ? OFFSET ?"
        return list(map(Standing._make, self._rows(lambda db: db.execute(query, (limit, offset)))))

    def note_departures(self, departures: dict[str, Departure]) -> None:
        def change(db: Connection) -> None:
            rows = [(key, departure.reason, departure.seconds) for key, departure in departures.items()]
            db.executemany("INSERT OR REPLACE INTO departures VALUES (?, ?, ?)", rows)
            trim = "DELETE FROM departures WHERE rowid <= (SELECT max(rowid) FROM departures) - ?"
            db.execute(trim, (MAX_DEPARTURES,))

        self.database.write(change)

    def departures(self, description_keys: Sequence[str]) -> dict[str, Departure]:
        query = "SELECT key, reason, seconds FROM departures WHERE key IN ({})"
        rows = self._rows(lambda db: select_in(db, query, description_keys))
        return {key: Departure(reason, seconds) for key, reason, seconds in rows}

    def check(self) -> None:
        if self._rows(lambda db: db.execute("PRAGMA integrity_check(1)")) not in ([], [("ok",)]):
            self.database.discard()


def _get(db: Connection, keys: Sequence[str]) -> list[Any]:
    return select_in(db, _ENTRIES + " WHERE key IN ({})", keys)


def _add(db: Connection, filings: Sequence[Filing]) -> list[Entry]:
    replaced = list(map(Entry._make, _get(db, [filing.entry.key for filing in filings])))
    rows = []
    for (key, file, size, record), origin, prefix, _, expires, standing in filings:
        rank = (*standing[:2], *standing[4:]) if standing else (None,) * 5
        rows.append((key, file, size, origin, prefix, expires, *rank, record))
    db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    select_in(db, "DELETE FROM departures WHERE key IN ({})", [filing.description_key for filing in filings])
    _count(db, [filing.entry for filing in filings], replaced)
    return replaced


def _count(db: Connection, added: Sequence[Entry], dropped: Sequence[Entry]) -> None:
    size = sum(entry.size for entry in added) - sum(entry.size for entry in dropped)
    db.execute("UPDATE usage SET items = items + ?, bytes = bytes + ?", (len(added) - len(dropped), size))


class SqliteLeases:
    def __init__(self, index: SqliteIndex) -> None:
        self._database = index.database

    def claim(self, keys: Sequence[str], holder: str, now: float, until: float) -> list[bool]:
        statement = """INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE
                       SET holder = excluded.holder, until = excluded.until
                       WHERE holder = excluded.holder OR until <= ?"""

        def change(db: Connection) -> list[bool]:
            db.execute("DELETE FROM leases WHERE until < ?", (now - ABANDONED_LEASE_SECONDS,))
            rows = ((text_bytes(key), text_bytes(holder), until, now) for key in keys)
            return [db.execute(statement, row).rowcount > 0 for row in rows]

        return self._database.write(change) if keys else []

    def renew(self, keys: Sequence[str], holder: str, until: float) -> list[bool]:
        if not self._database.exists():
            return [False] * len(keys)
        statement = "UPDATE leases SET until = ? WHERE key = ? AND holder = ?"
        rows = [(until, text_bytes(key), text_bytes(holder)) for key in keys]
        return self._database.write(lambda db: [db.execute(statement, row).rowcount > 0 for row in rows])

    def release(self, keys: Sequence[str], holder: str) -> None:
        if keys and self._database.exists():
            rows = [(text_bytes(key), text_bytes(holder)) for key in keys]
            statement = "DELETE FROM leases WHERE key = ? AND holder = ?"
            self._database.write(lambda db: db.executemany(statement, rows))

    def held(self, keys: Sequence[str], now: float) -> set[str]:
        if not self._database.exists():
            return set()
        names = {text_bytes(key): key for key in keys}
        query = "SELECT key FROM leases WHERE key IN ({}) AND until > ?"
        return {names[key] for (key,) in self._database.read(lambda db: select_in(db, query, [*names], now))}
