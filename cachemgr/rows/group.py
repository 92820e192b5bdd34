"""Rows as they are stored, and the group that they belong to."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cachemgr.item import SideInput
from cachemgr.records import pack, unpack
from cachemgr.rows.row import Terms

Stored = tuple[bytes, bytes, float, bytes, int]
"""Key, value, seconds, packed side inputs and stamp. A named tuple would add a tenth to a row's cost."""


def created_at(stamp: int) -> float:
    """A stamp is the microsecond in which a row was added."""
    return stamp // 1000 / 1000


def pack_sides(sides: Iterable[SideInput]) -> bytes:
    return pack([(side.kind, side.name, side.digest) for side in sides])


def unpack_sides(packed: bytes) -> tuple[SideInput, ...]:
    return tuple([SideInput(*side) for side in unpack(packed)])


class Group(NamedTuple):
    """The rows that may share a pack. Equal groups have equal names."""

    name: bytes
    table: str
    terms: Terms
    writer: str
    forgets: bool
    """Its rows have no values: each hides the earlier rows with its key."""


def group_name(table: str, terms: Terms, writer: str = "", forgets: bool = False) -> bytes:
    sides = [(side.kind, side.name, side.digest) for side in terms.side_inputs]
    ttl, expires = (None if time is None else float(time) for time in (terms.ttl, terms.expires))
    facts = (bool(terms.keep), ttl, expires, terms.job, terms.label, sorted(terms.notes.items()))
    return pack((table, sides, *facts, bool(terms.foreign), writer, forgets))


@lru_cache(maxsize=1024)
def group_named(name: bytes, foreign: bool = False) -> Group:
    """`foreign` says that others could have written it, whatever it says itself."""
    table, sides, keep, ttl, expires, job, label, notes, crossed, writer, forgets = unpack(name)
    side_inputs = tuple([SideInput(*side) for side in sides])
    terms = Terms(side_inputs, keep, ttl, expires, job, label, dict(notes), crossed or foreign)
    return Group(name, table, terms, writer, forgets)
