"""A cache's row databases, and what this process remembers of them. Managers of one folder share it."""

import os
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from cachemgr.index.database import Database
from cachemgr.rows.index import RowIndex
from cachemgr.rows.journal import Journal
from cachemgr.store.disk import DiskStore

T = TypeVar("T")
_MAX_TABLES = 4096
_TIE_MICROSECONDS = 100_000


class Recent(dict[Any, T]):
    """A dict that starts afresh when it is full. Threads may share it."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def remember(self, key: Any, value: T) -> T:
        if len(self) >= self._limit:
            self.clear()
        self[key] = value
        return value


class RowFiles:
    def __init__(self, folder: str) -> None:
        self.journal = Journal(os.path.join(folder, "row-journal.sqlite"))
        self.index = RowIndex(os.path.join(folder, "row-index.sqlite"))
        self.synced: Recent[tuple[int, float]] = Recent(_MAX_TABLES)
        self.directories: Recent[Any] = Recent(4096)
        self.blocks: Recent[bytes] = Recent(256)
        # An empty database, for its lock: that ends with its holder's process, on every system.
        self._turn = Database(os.path.join(folder, "row-lock.sqlite"), lambda db: None, outer=True)
        self._stamp = 0

    def alone(self, action: Callable[[], T]) -> T:
        """Run it while nobody else seals, merges or rewrites packs."""
        return self._turn.write(lambda db: action())

    def note_synced(self, table: str, generation: int) -> None:
        self.synced.remember(table, (generation, time.monotonic()))

    def stamp(self, now: float) -> int:
        """Later than the last, even on a coarse clock."""
        stamp = int(now * 1e6)
        self._stamp = self._stamp + 1 if 0 <= self._stamp - stamp < _TIE_MICROSECONDS else stamp
        return self._stamp


def row_files(store: DiskStore) -> RowFiles:
    return _of_folder(store.folder)


_of_folder = lru_cache(maxsize=8)(RowFiles)
