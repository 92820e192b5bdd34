"""From items to index entries: for new items, and for the files of a lost index."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from cachemgr.description import Operation, description_key, prefix_digests
from cachemgr.index import Entry, Filing, origin_id
from cachemgr.item import Item
from cachemgr.records import pack_item, pack_operations, restore_item, unpack_item
from cachemgr.store.disk import DiskStore
from cachemgr.store.item_file import file_size
from cachemgr.store.space import in_blocks
from cachemgr_estimator.eviction import EvictionPolicy


class _Derived(NamedTuple):
    operations: tuple[Operation, ...]
    prefix: str
    packed: bytes


class Filer:
    """It serves one batch, whose items mostly share their operations: those are digested once."""

    def __init__(self, policy: EvictionPolicy, clock: float) -> None:
        self._policy = policy
        self._clock = clock
        self._last: _Derived | None = None

    def _derive(self, item: Item) -> _Derived:
        operations = item.description.operations
        if self._last is None or self._last.operations != operations:
            self._last = _Derived(operations, prefix_digests(operations)[-1], pack_operations(operations))
        return self._last

    def description_key(self, item: Item) -> str:
        return description_key(item.description.origin, self._derive(item).prefix)

    def stamp(self, item: Item, now: float) -> tuple[Item, bytes]:
        """The item as it is stored, and its record."""
        key = None if item.side_inputs else self.description_key(item)
        origin, operations = item.description.origin, item.description.operations
        stamped = restore_item(origin, operations, vars(item) | {"created": now}, key)
        return stamped, pack_item(stamped, self._derive(item).packed)

    def filing(self, item: Item, file: str, record: bytes) -> Filing:
        size = in_blocks(file_size(record, item))
        standing = self._policy.admitted(item.key, size, item.seconds, self._clock, item.created)
        return Filing(
            Entry(item.key, file, size, record),
            origin_id(item.description.origin),
            self._derive(item).prefix,
            self.description_key(item) if item.side_inputs else item.key,
            item.expires,
            None if item.keep else standing,
        )


def stored_size(item: Item) -> int:
    """What the item counts towards the size limit."""
    return in_blocks(file_size(pack_item(item, pack_operations(item.description.operations)), item))


class StoredItems:
    """The index's `Source`."""

    def __init__(self, store: DiskStore) -> None:
        self._store = store

    def exists(self) -> bool:
        return self._store.exists()

    def holds(self, file: str) -> bool:
        return self._store.size(file) is not None

    def filings(self) -> Iterator[Filing]:
        """A writer that was killed may have left the file that it had replaced. The later one counts."""
        filer = Filer(EvictionPolicy(), clock=0.0)
        for _, files in groupby(self._whole_files(), key=lambda found: found[0].key):
            yield filer.filing(*max(files, key=lambda found: (found[0].created, found[0].keep)))

    def _whole_files(self) -> Iterator[tuple[Item, str, bytes]]:
        for file, record in self._store.records():
            try:
                item = unpack_item(record)
            except (ValueError, TypeError):
                continue
            if file.startswith(item.key) and self._store.size(file) == file_size(record, item):
                yield item, file, record
