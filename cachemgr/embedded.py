"""The cache in this process. Opening it is cheap, never fails and creates nothing."""

import os
import time
from collections.abc import Callable
from functools import lru_cache

from cachemgr.cache import Memo
from cachemgr.history import History, open_history
from cachemgr.index.memo import SqliteMemo
from cachemgr.index.sqlite import SqliteIndex, SqliteLeases
from cachemgr.items.filing import StoredItems
from cachemgr.manager import Manager
from cachemgr.store.disk import DiskStore

# All that the cache writes is in here, so `dir` may be any directory, and formats never meet.
FOLDER = "cachemgr-v1"


def open_embedded(dir: str, max_size: int, *, clock: Callable[[], float] = time.time) -> Manager:
    folder = _folder(dir)
    index, history, store = _parts(folder)
    foreign = _others_can_write(folder)
    return Manager(index, SqliteLeases(index), history, store, max_size, clock=clock, foreign=foreign)


def open_memo(dir: str) -> Memo:
    return _memo(_folder(dir))


def _folder(dir: str) -> str:
    return os.path.join(os.path.abspath(dir), FOLDER)


@lru_cache(maxsize=8)
def _parts(folder: str) -> tuple[SqliteIndex, History, DiskStore]:
    store = DiskStore(folder)
    index = SqliteIndex(os.path.join(folder, "index.sqlite"), StoredItems(store))
    return index, open_history(folder), store


@lru_cache(maxsize=8)
def _memo(folder: str) -> SqliteMemo:
    return SqliteMemo(os.path.join(folder, "memo.sqlite"))


def _others_can_write(folder: str) -> bool:
    """Someone else's folder is a shared cache, whose pickles are not to be trusted."""
    try:
        status = os.stat(folder)
    except OSError:
        return False
    return hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or bool(status.st_mode & 0o022))
