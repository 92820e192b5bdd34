"""The row tables of one manager."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import partial

from cachemgr.errors import MissingItemError, UnavailableError
from cachemgr.index import Entry
from cachemgr.item import Departure, Item
from cachemgr.items.stored import Items
from cachemgr.rows.files import RowFiles
from cachemgr.rows.group import Stored, created_at, group_name, group_named, stored_rows, unpack_sides
from cachemgr.rows.journal import Batch
from cachemgr.rows.merge import Merger
from cachemgr.rows.pack_item import table_description, table_of
from cachemgr.rows.packs import Packs
from cachemgr.rows.row import FoundRow, Row, Terms
from cachemgr.rows.search import Search
from cachemgr.rows.variants import current, is_expired


class RowTables:
    def __init__(self, items: Items, files: RowFiles) -> None:
        self._items = items
        self._files = files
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

    def index_for(self, table: str, seconds: float) -> bool:
        """Spend up to about this long on a lost row index. False if the table needs more."""
        self._files.index.find([0])  # It is by being used that the index is found to be lost.
        return self._packs.is_synced(table) or self._packs.sync(table, seconds)

    def find(
        self, table: str, keys: Sequence[bytes], most_bytes: int, load_large: bool = True
    ) -> tuple[list[Sequence[FoundRow]], list[Item]]:
        """Without `load_large`, large values are left empty, and their packs are returned too."""
        answers: list[Sequence[FoundRow]] = []
        now, search = self._items.clock(), Search(self._packs, self._files, table)
        large, unread, foreign, new = search.large, [], self._items.foreign, tuple.__new__
        try:
            for variants in search.variants(keys):
                if not variants:
                    answers.append(())
                    continue
                found: list[FoundRow] = []
                if len(variants) > 1 or variants[0][0].forgets:
                    variants = current(variants, now, with_expired=True)
                for group, (key, value, seconds, packed, stamp), pack in variants:
                    try:
                        if pack in large and load_large:
                            [(stored, value, *_)] = self._packs.rows(large[pack])
                            if stored != key:
                                continue
                        elif pack in large:
                            unread.append(large[pack].item)
                        sides = unpack_sides(packed) if packed else ()
                    except (MissingItemError, ValueError, TypeError):
                        continue
                    terms = group_named(group.name, True).terms if foreign else group.terms
                    found.append(new(FoundRow, (value, seconds, sides, created_at(stamp), terms, pack)))
                    most_bytes -= len(value) + len(packed)
                answers.append(found)
                if most_bytes < 0:
                    break
        finally:
            search.close()
        return answers, unread

    def add(self, table: str, terms: Terms, rows: Sequence[Row]) -> None:
        small, large = stored_rows(rows, self._files.stamp(self._items.clock()))
        self._written.add(table)
        group = group_named(group_name(table, terms))
        if small:
            self._log(group.name, small)
        for row in large:
            written = self._packs.write(group, [row], unsent=True)
            with suppress(UnavailableError):
                self._files.alone(partial(self._merger.tidy, table, written))

    def _log(self, name: bytes, rows: list[Stored]) -> None:
        if self._files.journal.append(name, rows, self._packs.pack_bytes):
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
        self.seal(table)
        return self._items.live(self._packs.entries(table))

    def keep(self, table: str) -> None:
        def keep_all() -> None:
            self._items.keep_entries(self._packs.entries(table))

        self.seal(table)
        if not all(found.item.keep for found in self._packs.of_table(table)):
            self._files.alone(keep_all)

    def forget(self, table: str, keys: Sequence[bytes], until: float) -> int:
        """A mark hides what was stored until then, also in a pack that turns up later."""
        marks, _ = stored_rows([Row(key, b"", 0.0) for key in dict.fromkeys(keys)], 0)
        if not marks or not (self._items.store.exists() or self._files.journal.database.exists()):
            return 0
        count, stamp, terms, now = 0, self._files.stamp(until), Terms(label="forgotten"), self._items.clock()
        with closing(Search(self._packs, self._files, table)) as search:
            for variants in search.variants([mark[0] for mark in marks]):
                count += bool(current(variants, now))
                for group, row, _ in variants:
                    # Another host's clock may be ahead of this one's.
                    stamp, terms = max(stamp, row[4]), group.terms
        name = group_name(table, Terms(keep=True, job=terms.job, label=terms.label), forgets=True)
        self._log(name, [(*mark[:4], stamp) for mark in marks])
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
            unsent = bool(files) and self._files.index.any_unsent(files)
            for found in self._packs.decoded([*added]):
                self._packs.index(found, unsent)
            self._files.index.drop(files)

    def settle(self, item: Item) -> None:
        """Tidy the table of a pack that has arrived as an item."""
        self._files.alone(lambda: self._merger.tidy(table_of(item), [*self._packs.with_keys([item.key])]))

    def thin(self) -> None:
        """Free the space of rows that were replaced or have expired, and of packs that have gone."""
        for table in self._files.index.tables():
            self._packs.sync(table)
            for found in self._packs.of_table(table):
                self._files.alone(partial(self._merger.thin, table, [found]))

    def check(self) -> None:
        """A damaged row index would hide rows for good, so it is dropped, and rebuilt as tables are read."""
        self._files.index.check()
