"""The row tables of one manager."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from cachemgr.errors import InputError, UnavailableError
from cachemgr.index import Entry
from cachemgr.item import Departure, Item
from cachemgr.items import Items
from cachemgr.rows.files import RowFiles
from cachemgr.rows.group import Stored, created_at, group_name, group_named, pack_sides, unpack_sides
from cachemgr.rows.journal import Batch
from cachemgr.rows.merge import Merger
from cachemgr.rows.pack import LARGE_BYTES
from cachemgr.rows.pack_item import table_description
from cachemgr.rows.packs import Packs
from cachemgr.rows.row import KEY_BYTES, FoundRow, Row, Terms
from cachemgr.rows.search import Search
from cachemgr.rows.variants import Variant, current, is_expired


class RowTables:
    """`shared` says that other servers use the same list of packs, and must see new rows at once."""

    def __init__(self, items: Items, files: RowFiles, shared: bool) -> None:
        self._items = items
        self._files = files
        self._shared = shared
        self._packs = Packs(items, files)
        self._merger = Merger(items, self._packs, files)
        self._written: set[str] = set()

    def exist(self, tables: Sequence[str]) -> list[bool]:
        logged, now = self._files.journal.batches(), self._items.clock()

        def has_rows(table: str) -> bool:
            newest = (
                (found.facts.group, found.facts.newest)
                for found in self._packs.decoded(self._packs.entries(table))
            )
            return any(
                not (group.forgets or is_expired(group, stamp, now))
                for some in (((batch.group, batch.stamp) for batch in logged.get(table, ())), newest)
                for group, stamp in some
            )

        return list(map(has_rows, tables))

    def find(self, table: str, keys: Sequence[bytes], most_bytes: int) -> list[Sequence[FoundRow]]:
        if self._shared:
            self._packs.sync(table)
        answers: list[Sequence[FoundRow]] = []
        now, search = self._items.clock(), Search(self._packs, self._files, table)
        try:
            for variants in search.variants(keys):
                found = self._found(variants, now) if variants else ()
                answers.append(found)
                for row in found:
                    most_bytes -= len(row.value)
                if most_bytes < 0:
                    break
        finally:
            search.close()
        return answers

    def _found(self, variants: list[Variant], now: float) -> list[FoundRow]:
        group = variants[0][0]
        if (
            len(variants) > 1
            or group.forgets
            or group.terms.ttl is not None
            or group.terms.expires is not None
        ):
            variants = current(variants, now)
        found = []
        for group, (_, value, seconds, packed, stamp), pack in variants:
            terms = group_named(group.name, True).terms if self._items.foreign else group.terms
            try:
                sides = unpack_sides(packed) if packed else ()
            except (ValueError, TypeError):
                continue
            found.append(tuple.__new__(FoundRow, (value, seconds, sides, created_at(stamp), terms, pack)))
        return found

    def add(self, table: str, terms: Terms, rows: Sequence[Row], writer: str = "") -> None:
        stamp = self._files.stamp(self._items.clock())
        small: list[Stored] = []
        large: list[Stored] = []
        for key, value, seconds, sides in rows:
            if len(key) != KEY_BYTES:
                raise InputError(f"a row's key must have {KEY_BYTES} bytes, not {len(key)}")
            packed = pack_sides(sides) if sides else b""
            is_large = len(value) + len(packed) > LARGE_BYTES
            (large if is_large else small).append((key, value, seconds, packed, stamp))
        self._written.add(table)
        name = group_name(table, terms, writer)
        for row in large:
            self._items.make_room(self._packs.write(group_named(name), [row], unsent=True))
        if small:
            self._log(table, name, small)

    def _log(self, table: str, name: bytes, rows: list[Stored]) -> None:
        if self._shared:
            self._files.alone(
                lambda: self._merger.tidy(table, self._merger.store(table, [(group_named(name), rows)]))
            )
        elif self._files.journal.append(name, rows):
            with suppress(UnavailableError):  # The rows are safe, and the next seal takes them.
                self.seal()

    def seal(self, table: str | None = None) -> list[str]:
        """Returns the tables that had rows in the journal."""

        def due() -> dict[str, list[Batch]]:
            return {
                name: some for name, some in self._files.journal.batches().items() if table in (None, name)
            }

        def seal_all() -> list[str]:
            logged = due()
            for name, batches in logged.items():
                self._merger.seal(name, batches)
            return [*logged]

        return self._files.alone(seal_all) if due() else []

    def seal_for_upload(self, table: str | None) -> list[Item]:
        sealed, items = self.seal(table), []
        for name in {*sealed, *self._written} if table is None else [table]:
            if files := self._files.index.take_unsent(name):
                items += self._items.live(
                    [entry for entry in self._packs.entries(name) if entry.file in files]
                )
        return items

    def packs(self, table: str) -> list[Item]:
        """With all that was in the journal, and without those that only hide rows."""
        self.seal(table)
        found = self._packs.of_table(table)
        return self._items.live([each.entry for each in found if not each.facts.group.forgets])

    def keep(self, table: str) -> None:
        def keep_all() -> None:
            self._items.keep([entry.key for entry in self._packs.entries(table)])

        self.seal(table)
        if not all(found.item.keep for found in self._packs.of_table(table)):
            self._files.alone(keep_all)

    def forget(self, table: str, keys: Sequence[bytes]) -> int:
        if any(len(key) != KEY_BYTES for key in keys):
            raise InputError(f"a row's key must have {KEY_BYTES} bytes")
        if self._shared:
            self._packs.sync(table)
        keys, now = [*dict.fromkeys(keys)], self._items.clock()
        count, stamp, terms = 0, self._files.stamp(now), None
        with closing(Search(self._packs, self._files, table)) as search:
            for variants in search.variants(keys):
                count += bool(current(variants, now))
                for group, row, _ in variants:
                    # Another host's clock may be ahead of this one's.
                    stamp, terms = max(stamp, row[4] + 1), group.terms
        if terms:
            lasting = Terms(keep=True, job=terms.job, label=terms.label)
            marks = [(key, b"", 0.0, b"", stamp) for key in keys]
            self._log(table, group_name(table, lasting, forgets=True), marks)
        return count

    def departure(self, table: str) -> Departure | None:
        now, key = self._items.clock(), table_description(table).key
        packs = self._packs.of_table(table)
        self._items.live([found.entry for found in packs])
        if noted := self._items.index.departures([key]).get(key):
            return noted
        oldest = [(found.facts.group, found.facts.oldest) for found in packs]
        oldest += [(batch.group, batch.stamp) for batch in self._files.journal.batches().get(table, ())]
        return Departure("expired", 0.0) if any(is_expired(*pair, now) for pair in oldest) else None

    def follow(self, added: Iterable[Entry], dropped: Iterable[Entry]) -> None:
        """Packs have come or gone as items."""
        with suppress(UnavailableError):  # The next sync catches up.
            files = [entry.file for entry in dropped]
            unsent = (
                bool(files) and self._files.index.database.in_use() and self._files.index.any_unsent(files)
            )
            for found in self._packs.decoded([*added]):
                self._packs.index(found, unsent)
            self._files.index.drop(files)

    def merge_small(self, table: str) -> None:
        self._files.alone(lambda: self._merger.tidy(table, set()))
