"""What an item becomes when it is kept after it was stored."""

import math
from contextlib import suppress
from dataclasses import replace

from cachemgr.item import IF_KEPT, PACK_NOTE, Item


def as_kept(item: Item) -> Item:
    """A ttl that is not for kept results is lifted, as the writer's note says. Any other stays."""
    with suppress(LookupError, TypeError, ValueError):
        notes = dict(item.notes)
        ttl, expires = (None if time is None else float(time) for time in notes.pop(IF_KEPT))
        if pack := notes.get(PACK_NOTE):
            notes[PACK_NOTE] = pack | {"ttl": ttl}
            if ttl is not None:
                expires = min(pack["newest"] / 1e6 + ttl, math.inf if expires is None else expires)
        else:
            notes["ttl"] = ttl
        return replace(item, keep=True, expires=expires, notes=notes)
    return replace(item, keep=True)
