"""Checking every item's bytes."""

from cachemgr.errors import DamagedItemError
from cachemgr.index import Entry, Index, pages
from cachemgr.items.removal import Remover, item_of
from cachemgr.store import item_file
from cachemgr.store.disk import DiskStore
from cachemgr.upkeep import Verified


def verify(index: Index, store: DiskStore, remover: Remover, repair: bool) -> Verified:
    count = 0
    damaged: list[Entry] = []
    try:
        index.check()
        for entries in pages(index):
            count += len(entries)
            # An item that was evicted while it was being checked is not damaged.
            damaged += [
                each for each in entries if not _is_whole(store, each) and each in index.get([each.key])
            ]
        if repair:
            remover.drop(damaged, "damaged")
        orphans = remover.sweep_orphans()
    except OSError as error:
        raise store.unavailable(error) from error
    return Verified(count, tuple(entry.key for entry in damaged), orphans, repair)


def _is_whole(store: DiskStore, entry: Entry) -> bool:
    if (item := item_of(entry)) is None:
        return False
    try:
        with store.open(entry.file, entry.record) as file:
            return sum(map(len, item_file.verified_chunks(file, item))) == item.size
    except DamagedItemError:
        return False
