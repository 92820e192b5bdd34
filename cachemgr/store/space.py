"""What a cache takes of its disk, which is more than its items' bytes."""

import os
from contextlib import suppress

BLOCK_BYTES = 4096
_SHARDS = 256
_FOLDER_ENTRY_BYTES = 160
# Even an empty cache has databases and folders, and a small limit must leave room for items.
_UNCOUNTED_BYTES = 1024**2


def in_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def bookkeeping_bytes(folder: str, items: int) -> int:
    """Databases, their logs, and folders."""
    folders = min(items, _SHARDS) * BLOCK_BYTES + items * _FOLDER_ENTRY_BYTES
    return max(bytes_of(folder, ".sqlite") + folders - _UNCOUNTED_BYTES, 0)


def bytes_of(folder: str, part: str) -> int:
    """Of the files that have this in their names."""
    size = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                size += entry.stat().st_size if part in entry.name else 0
    return size
