"""Items for tests that speak to a manager directly."""

from cachemgr.description import Description, Operation
from cachemgr.digests import digest_bytes
from cachemgr.item import Item

PARSE, COUNT, SELECT = (Operation(name, "v1") for name in ("parse", "count", "select"))


def entry(origin, data=b"bytes", operations=(PARSE,), **facts):
    return Item(Description(origin, operations), len(data), digest_bytes(data), **facts), data


def put(cache, origin, data=b"bytes", operations=(PARSE,), **facts):
    item, data = entry(origin, data, operations, **facts)
    assert cache.publish([(item, data)]) == [True]
    return item


def holds(cache, origin):
    return bool(cache.lookup([origin], [PARSE])[0])


def item_files(folder, key=""):
    return sorted(folder.glob(f"cachemgr-*/items/*/{key}*"))


def item_blocks(folder):
    """What the item files take of a disk."""
    return sum(-(-file.stat().st_size // 4096) * 4096 for file in item_files(folder))


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


class Clock:
    def __init__(self):
        self.now = 1_000_000.0

    def __call__(self):
        return self.now
