"""Rows as they are stored, and the group that they belong to."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from cachemgr.errors import InputError
from cachemgr.item import SideInput
from cachemgr.records import pack, unpack
from cachemgr.rows.row import KEY_BYTES, Row, Terms

LARGE_BYTES = 256 * 1024
"""A larger row has a pack to itself."""

Stored = tuple[bytes, bytes, float, bytes, int]
"""Key, value, seconds, packed side inputs and stamp. A named tuple would add a tenth to a row's cost."""


def created_at(stamp: int) -> float:
    """A stamp is the microsecond in which a row was added."""
    return stamp // 1000 / 1000


def pack_sides(sides: Sequence[SideInput]) -> bytes:
    return pack([(side.kind, side.name, side.digest) for side in sides]) if sides else b""


def unpack_sides(packed: bytes) -> tuple[SideInput, ...]:
    """Raises ValueError or TypeError for anything else."""
    triples = unpack(packed) if packed else ()
    if not all(isinstance(text, str) for text in chain.from_iterable(triples)):
        raise TypeError("a side input is three texts")
    return tuple([SideInput(*triple) for triple in triples])


def stored_rows(rows: Iterable[Row], stamp: int) -> tuple[list[Stored], list[Stored]]:
    """The small ones and the large ones."""
    small: list[Stored] = []
    large: list[Stored] = []
    for key, value, seconds, sides in rows:
        if len(key) != KEY_BYTES:
            raise InputError(f"a row's key must have {KEY_BYTES} bytes, not {len(key)}")
        # What a pack cannot hold is refused here: in the journal it would stop every seal.
        packed = pack_sides(sides) if sides else b""
        row = (key, b"" + value, seconds if seconds > 0 else 0.0, packed, stamp)
        (large if len(row[1]) + len(packed) > LARGE_BYTES else small).append(row)
    return small, large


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
