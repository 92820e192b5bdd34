"""What the index knows about a stored result."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cachemgr.description import Description, Operation, prefix_digests
from cachemgr.digests import digest_of
from cachemgr.quick_classes import quick_dataclass

MAX_ITEM_BYTES = 2 * 1024**3
PACK_OPERATIONS = (Operation("rows", "cachemgr-pack-v1"),)
"""Those of every item that is a pack of a row table."""
PACK_PREFIX = prefix_digests(PACK_OPERATIONS)[-1]
PACK_NOTE = "cachemgr.pack"
IF_KEPT = "cachemgr.if-kept"
"""A note on what is stored under a ttl that keeping lifts: the ttl and the expiry that then remain."""


@dataclass(frozen=True, order=True)
class SideInput:
    """Something that an operation read besides its records. Only the client interprets it."""

    kind: str
    name: str
    digest: str


@quick_dataclass(frozen=True)
class Item:
    description: Description
    size: int
    digest: str
    seconds: float = 0.0
    """The compute time from the origin: what a hit avoids."""
    side_inputs: tuple[SideInput, ...] = ()
    """Sorted. Items of one description with other side inputs are variants, and coexist."""
    expires: float | None = None
    keep: bool = False
    job: str = ""
    labels: tuple[str, ...] = ()
    """The operations' names for people. Never part of the key."""
    writer: str = ""
    hosts: tuple[str, ...] = ()
    created: float = 0.0
    foreign: bool = False
    """It has crossed HTTP, so it is never unpickled without `allow_pickle`."""
    notes: dict[str, Any] = field(default_factory=dict)
    """A little JSON-compatible data of the writer's own, which the manager does not read."""

    @cached_property
    def key(self) -> str:
        if not self.side_inputs:
            return self.description.key
        sides = [(side.kind, side.name, side.digest) for side in self.side_inputs]
        return digest_of("variant", self.description.key, sides)


@quick_dataclass(frozen=True)
class Departure:
    """Why a description that had an item has none now."""

    reason: str
    """`expired`, `evicted` or `damaged`."""
    seconds: float
