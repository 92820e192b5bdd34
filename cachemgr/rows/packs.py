"""The packs that a cache holds: listing, reading and writing them, with the row index kept in step."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from cachemgr.errors import DamagedItemError, MissingItemError, UnavailableError
from cachemgr.index import Entry
from cachemgr.item import PACK_PREFIX, Item
from cachemgr.items.removal import item_of
from cachemgr.items.stored import Items
from cachemgr.rows import pack
from cachemgr.rows.files import RowFiles
from cachemgr.rows.group import Group, Stored
from cachemgr.rows.pack_item import PackFacts, pack_facts, table_origin

# Whoever adds or removes a pack updates the row index, unless it is killed first or is an older release.
_SYNC_SECONDS = 10.0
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

    def with_keys(self, keys: Sequence[str]) -> Iterator[Pack]:
        return self.decoded(self._items.index.get(keys) if keys else [])

    def in_files(self, files: Collection[str]) -> list[Pack]:
        keys = [str(file).partition(".")[0] for file in files]
        return [found for found in self.with_keys(keys) if found.entry.file in files]

    @contextmanager
    def opened(self, found: Pack) -> Iterator[tuple[BinaryIO, pack.Directory]]:
        """A pack that proves damaged is removed, and `MissingItemError` raised."""
        with self.guarded(found), self._items.store.open(found.entry.file, found.entry.record) as file:
            yield file, pack.Directory(file, found.facts, found.item.size)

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

    def sample(self, found: Pack, count: int) -> list[bytes]:
        """About so many of its keys, from all over it."""
        if found.facts.large:
            return [found.facts.large[0]]
        with suppress(MissingItemError), self.opened(found) as (file, directory):
            numbers = range(0, directory.blocks, max(directory.blocks // count, 1))
            keys = [key for number in numbers for key in directory.keys(file, number)]
            return keys[:: max(len(keys) // count, 1)]
        return []

    def write(self, group: Group, rows: list[Stored], *, unsent: bool) -> list[Pack]:
        """The caller makes room, once it has removed what they replace."""
        written: list[Pack] = []
        for item, data in pack.build_packs(group, rows, self.pack_bytes):
            if entry := self._items.put(item, data):
                written += self.decoded([entry])
                self.index(written[-1], unsent and not group.forgets)
        return written

    def index(self, found: Pack, unsent: bool = False) -> None:
        facts = found.facts
        with suppress(MissingItemError), self.opened(found) as (file, directory):
            numbers = range(directory.blocks)
            blocks = [[facts.large[0]]] if facts.large else (directory.keys(file, at) for at in numbers)
            self._files.index.add(facts.group, found.entry.file, facts.raw_bytes, blocks, unsent)

    def is_synced(self, table: str) -> bool:
        generation, when = self._files.synced.get(table, (-1, 0.0))
        return generation == self._files.index.database.generation and time.monotonic() - when < _SYNC_SECONDS

    def sync(self, table: str, seconds: float = math.inf) -> bool:
        """Bring the row index into line with the table's list of packs. False if the time ran out."""
        index, deadline = self._files.index, time.monotonic() + seconds
        # In this order, a pack that arrives between the two is not taken for one that has gone.
        indexed = index.files(table)
        generation, entries = index.database.generation, self.entries(table)
        with suppress(UnavailableError):  # A read-only cache is read as it is.
            index.drop([*indexed - {entry.file for entry in entries}])
            for number, found in enumerate(
                self.decoded([each for each in entries if each.file not in indexed])
            ):
                if number and time.monotonic() > deadline:
                    return False
                self.index(found)
        self._files.note_synced(table, generation if indexed else index.database.generation)
        return True
