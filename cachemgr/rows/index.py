"""Where each key is: in which pack, block and slot. It is derived from the packs, and may be lost.

It holds a hash of the key, so whoever follows it compares the key and the table. Hashes are random, so
each new one dirties a page of its own in a large tree. They therefore enter a small tree, and move on
from there in order of hash, many to a page.
"""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection
from zlib import crc32

from cachemgr.index.database import Database, select_in
from cachemgr.records import text_bytes
from cachemgr.rows.group import Group
from cachemgr.rows.pack import BLOCK_BITS, SLOT_BITS

PACK_SHIFT = BLOCK_BITS + SLOT_BITS
_PRIME = 2**47 - 115
_MOST_RECENT = 200_000
_LAST_HASH = 2**63 - 1
_SCHEMA = (
    # `unsent` marks a pack that was made here, and that no client has been handed for upload.
    """CREATE TABLE packs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, tab BLOB, file TEXT UNIQUE,
        rows INTEGER, bytes INTEGER, group_hash INTEGER, unsent INTEGER)""",
    "CREATE INDEX by_table ON packs (tab, bytes)",
    "CREATE TABLE recent (hash INTEGER, place INTEGER, PRIMARY KEY (hash, place)) WITHOUT ROWID",
    "CREATE TABLE settled (hash INTEGER, place INTEGER, PRIMARY KEY (hash, place)) WITHOUT ROWID",
    "CREATE TABLE counts (live INTEGER, dead INTEGER, recent INTEGER, moved_to INTEGER)",
    "INSERT INTO counts VALUES (0, 0, 0, -1)",
)
# In this order, a hash that moves between the two queries is not missed.
_FIND = [
    f"SELECT hash, place | 0, file FROM {tree} CROSS JOIN packs ON id = place >> {PACK_SHIFT} WHERE hash {{}}"
    for tree in ("recent", "settled")
]
_FIND_ONE = " UNION ALL ".join(query.format("= ?") for query in _FIND)
_FIND_MANY = [query.format("IN ({})") for query in _FIND]


def _create(db: Connection) -> None:
    for statement in _SCHEMA:
        db.execute(statement)


def _settle(db: Connection, count: int) -> None:
    """If the small tree is full, move about so many of its hashes, from where the last move ended."""
    for (start,) in db.execute("SELECT moved_to FROM counts WHERE recent > ?", (_MOST_RECENT,)).fetchall():
        query = "SELECT hash FROM recent WHERE hash > ? ORDER BY hash LIMIT 1 OFFSET ?"
        [(end,)] = db.execute(query, (start, count)).fetchall() or [(_LAST_HASH,)]
        some, bounds = "FROM recent WHERE hash > ? AND hash <= ?", (start, end)
        db.execute(f"INSERT OR IGNORE INTO settled SELECT * {some}", bounds)
        moved = db.execute(f"DELETE {some}", bounds).rowcount
        following = -1 if end == _LAST_HASH else end
        db.execute("UPDATE counts SET recent = recent - ?, moved_to = ?", (moved, following))


def hashes(table: str, keys: Iterable[bytes]) -> list[int]:
    """A table's hashes lie together, so that a small table touches few pages of a large index."""
    base, number = (crc32(text_bytes(table)) & 0xFFFF) << 47, int.from_bytes
    return [base + number(key) % _PRIME for key in keys]


class RowIndex:
    def __init__(self, path: str) -> None:
        self.database = Database(path, _create)

    def find(self, wanted: Sequence[int]) -> list[tuple[int, int, str]]:
        """Hash, place and the pack's file."""
        if not self.database.in_use():
            return []
        if len(wanted) == 1:
            return self.database.read(lambda db: db.execute(_FIND_ONE, [*wanted] * 2).fetchall())
        ordered = sorted(set(wanted))
        return self.database.read(
            lambda db: [row for each in _FIND_MANY for row in select_in(db, each, ordered)]
        )

    def files(self, table: str) -> set[str]:
        return self._files("SELECT file FROM packs WHERE tab = ?", text_bytes(table))

    def small_files(self, table: str, below: int, count: int) -> set[str]:
        """Of the packs under this size, in the groups that have at least so many."""
        small = "FROM packs WHERE tab = ? AND bytes < ?"
        groups = f"SELECT group_hash {small} GROUP BY group_hash HAVING count(*) >= ?"
        query = f"SELECT file {small} AND group_hash IN ({groups})"
        return self._files(query, *(text_bytes(table), below) * 2, count)

    def _files(self, query: str, *values: object) -> set[str]:
        if not self.database.in_use():
            return set()
        return self.database.read(lambda db: {file for (file,) in db.execute(query, values)})

    def tables(self) -> list[str]:
        if not self.database.in_use():
            return []
        names = self.database.read(lambda db: db.execute("SELECT DISTINCT tab FROM packs").fetchall())
        return [name.decode(errors="replace") for (name,) in names if isinstance(name, bytes)]

    def add(self, group: Group, file: str, size: int, blocks: Iterable[list[bytes]], unsent: bool) -> None:
        places = [
            (hashed, position)
            for number, keys in enumerate(blocks)
            for position, hashed in enumerate(hashes(group.table, keys), number << SLOT_BITS)
        ]
        places.sort()

        def change(db: Connection) -> None:
            statement = "INSERT OR IGNORE INTO packs VALUES (NULL, ?, ?, ?, ?, ?, ?)"
            added = db.execute(
                statement, (text_bytes(group.table), file, len(places), size, crc32(group.name), unsent)
            )
            if added.rowcount:
                base = (added.lastrowid or 0) << PACK_SHIFT
                db.executemany(f"INSERT OR IGNORE INTO recent VALUES (?, ? + {base})", places)
                db.execute("UPDATE counts SET live = live + ?, recent = recent + ?", [len(places)] * 2)
                _settle(db, 2 * len(places))
            elif unsent:
                db.execute("UPDATE packs SET unsent = 1 WHERE file = ?", (file,))

        self.database.write(change)

    def drop(self, files: Sequence[str]) -> None:
        """Their places are swept out together, once they are a quarter of all."""

        def change(db: Connection) -> None:
            gone = sum(
                rows for (rows,) in select_in(db, "SELECT total(rows) FROM packs WHERE file IN ({})", files)
            )
            select_in(db, "DELETE FROM packs WHERE file IN ({})", files)
            db.execute("UPDATE counts SET live = live - ?, dead = dead + ?", (gone, gone))
            if db.execute("UPDATE counts SET dead = 0 WHERE dead * 3 > live").rowcount:
                for tree in ("recent", "settled"):
                    db.execute(
                        f"DELETE FROM {tree} WHERE place >> {PACK_SHIFT} NOT IN (SELECT id FROM packs)"
                    )
                db.execute("UPDATE counts SET recent = (SELECT count(*) FROM recent)")

        if files and self.database.in_use():
            self.database.write(change)

    def any_unsent(self, files: Sequence[str]) -> bool:
        query = "SELECT 1 FROM packs WHERE file IN ({}) AND unsent"
        return self.database.in_use() and bool(self.database.read(lambda db: select_in(db, query, files)))

    def take_unsent(self, table: str) -> set[str]:
        query, name = "SELECT file FROM packs WHERE tab = ? AND unsent", (text_bytes(table),)

        def change(db: Connection) -> set[str]:
            files = {file for (file,) in db.execute(query, name)}
            db.execute("UPDATE packs SET unsent = 0 WHERE tab = ? AND unsent", name)
            return files

        return self.database.write(change) if self.database.in_use() else set()

    def check(self) -> None:
        def is_sound(db: Connection) -> bool:
            return bool(db.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)])

        if self.database.in_use() and not self.database.read(is_sound):
            self.database.discard()
