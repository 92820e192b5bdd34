"""The packs that a cache holds: listing, reading and writing them, with the row index kept in step."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from cachemgr.errors import DamagedItemError, MissingItemError, UnavailableError
from cachemgr.index import Entry
from cachemgr.item import Item
from cachemgr.items import Items
from cachemgr.removal import item_of
from cachemgr.rows import pack
from cachemgr.rows.files import RowFiles
from cachemgr.rows.group import Group, Stored
from cachemgr.rows.pack_item import PACK_PREFIX, PackFacts, describe_pack, pack_facts, table_origin

# Whoever adds or removes a pack updates the row index, unless it is killed first or is an older release.
_SYNC_SECONDS = 2.0
_MIN_PACK_BYTES = 16 * 1024


class Pack(NamedTuple):
    entry: Entry
    item: Item
    facts: PackFacts


class Packs:
    def __init__(self, items: Items, files: RowFiles) -> None:
        self._items = items
        self._files = files
        self.pack_bytes = min(max(items.max_size // 16, _MIN_PACK_BYTES), pack.PACK_BYTES)

    def entries(self, table: str) -> list[Entry]:
        return self._items.index.find([table_origin(table)], [PACK_PREFIX])

    def decoded(self, entries: Sequence[Entry]) -> Iterator[Pack]:
        for entry in entries:
            if (item := item_of(entry)) and (facts := pack_facts(item)):
                yield Pack(entry, item, facts)

    def of_table(self, table: str) -> list[Pack]:
        return list(self.decoded(self.entries(table)))

    def in_file(self, file: str) -> Pack | None:
        entries = self._items.index.get([str(file).partition(".")[0]])
        return next((found for found in self.decoded(entries) if found.entry.file == file), None)

    @contextmanager
    def opened(self, found: Pack) -> Iterator[tuple[BinaryIO, pack.Directory]]:
        """A pack that proves damaged is removed, and `MissingItemError` raised."""
        with self.guarded(found), self._items.store.open(found.entry.file, found.entry.record) as file:
            yield file, pack.Directory(file, found.facts.directory, found.item.size)

    @contextmanager
    def guarded(self, found: Pack) -> Iterator[None]:
        try:
            yield
        except (DamagedItemError, FileNotFoundError):
            with suppress(UnavailableError):
                self._items.remover.drop([found.entry], "damaged")
            raise MissingItemError(f"pack {found.entry.key[:12]} is no longer in the cache") from None
        except OSError as error:
            raise self._items.store.unavailable(error) from error

    def rows(self, found: Pack) -> list[Stored]:
        with self.opened(found) as (file, directory):
            return list(directory.rows(file))

    def write(self, group: Group, rows: list[Stored], *, unsent: bool) -> set[str]:
        """Returns the new packs' keys. The caller makes room, once it has removed what they replace."""
        keys = set()
        for part in pack.cut_into_packs(rows, self.pack_bytes):
            data, directory = pack.encode(part)
            item = describe_pack(group, part, data, directory, pack.raw_size(part))
            if entry := self._items.put(item, data):
                keys.add(entry.key)
                for written in self.decoded([entry]):
                    self.index(written, unsent and not group.forgets)
        return keys

    def index(self, found: Pack, unsent: bool = False) -> None:
        with suppress(MissingItemError), self.opened(found) as (file, directory):
            self._files.index.add(found.facts.group.table, found.entry, directory.keys(file), unsent)

    def is_synced(self, table: str) -> bool:
        generation, when = self._files.synced.get(table, (-1, 0.0))
        return generation == self._files.index.database.generation and time.monotonic() - when < _SYNC_SECONDS

    def sync(self, table: str) -> None:
        """Bring the row index into line with the table's list of packs."""
        index = self._files.index
        # In this order, a pack that arrives between the two is not taken for one that has gone.
        indexed = index.files(table)
        generation, entries = index.database.generation, self.entries(table)
        with suppress(UnavailableError):  # A read-only cache is read as it is.
            index.drop([*indexed - {entry.file for entry in entries}])
            for found in self.decoded([entry for entry in entries if entry.file not in indexed]):
                self.index(found)
        self._files.note_synced(table, generation if indexed else index.database.generation)
