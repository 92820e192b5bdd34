"""What a cache takes of its disk, which is more than its items' bytes."""

import os
from collections.abc import Mapping
from contextlib import suppress

BLOCK_BYTES = 4096
_SHARDS = 256
_FOLDER_ENTRY_BYTES = 160
# Even an empty cache has databases and folders, and a small limit must leave room for items.
_UNCOUNTED_BYTES = 1024**2


def in_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def bookkeeping_bytes(folder: str, items: int, databases: Mapping[str, int]) -> int:
    """Databases and folders. `databases` has, by path, the sizes of those whose files lag behind their logs.

    The logs are left out: each is a few megabytes, and goes when the last process closes its database.
    """
    sizes = dict(databases)
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".sqlite", ".damaged")) and entry.path not in sizes:
                with suppress(OSError):
                    sizes[entry.path] = entry.stat().st_size
    folders = min(items, _SHARDS) * BLOCK_BYTES + items * _FOLDER_ENTRY_BYTES
    return max(sum(sizes.values()) + folders - _UNCOUNTED_BYTES, 0)
