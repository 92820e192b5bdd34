"""The cache that several server processes share: the index in Redis, the bytes in one directory."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from redis import Redis

from cachemgr.history import History
from cachemgr.history.redis_store import RedisRunStore
from cachemgr.index.redis_index import RedisIndex, RedisLeases
from cachemgr.index.redis_script import Script, connect
from cachemgr.items.filing import StoredItems
from cachemgr.manager import Manager
from cachemgr.store import make_private_folder
from cachemgr.store.disk import DiskStore

# Apart from the embedded cache's folder: each index would take the other's files for orphans.
FOLDER = "cachemgr-redis-v1"


def open_shared(
    redis: str | Redis, dir: str, max_size: int, *, clock: Callable[[], float] = time.time
) -> Manager:
    client = connect(redis) if isinstance(redis, str) else redis
    folder = os.path.join(os.path.abspath(dir), FOLDER)
    with suppress(OSError):
        make_private_folder(folder)  # Redis may hold a history already, whose catalog goes here.
    script, store = Script(client), DiskStore(folder)
    index = RedisIndex(script, StoredItems(store))
    history = History(RedisRunStore(client), folder)
    return Manager(index, RedisLeases(script), history, store, max_size, clock=clock)
