"""A pack as an item. A table's packs are the variants of one description, so any index can list them."""

from functools import lru_cache
from typing import Any, NamedTuple

from cachemgr.description import Description
from cachemgr.digests import digest_bytes, digest_of
from cachemgr.index import Entry, origin_id
from cachemgr.item import PACK_NOTE, PACK_OPERATIONS, Item, SideInput
from cachemgr.rows.group import (
    LARGE_BYTES,
    Group,
    Stored,
    created_at,
    group_name,
    group_named,
    pack_sides,
    unpack_sides,
)
from cachemgr.rows.row import Terms

_SIGN = PACK_OPERATIONS[0].fingerprint.encode()
_MAX_ROWS = 2**18


class PackFacts(NamedTuple):
    group: Group
    directory: str
    """The digest of the pack's directory, which has the checksums of its blocks."""
    rows: int
    raw_bytes: int
    oldest: int
    newest: int
    """Stamps."""
    large: Stored | None
    """The pack's only row without its value, if that is large: it is then read only when it is wanted."""


def table_description(table: str) -> Description:
    return Description(f"rows:{table}", PACK_OPERATIONS)


@lru_cache(maxsize=1024)
def table_origin(table: str) -> str:
    return origin_id(table_description(table).origin)


def is_pack(item: Item) -> bool:
    return item.description.operations == PACK_OPERATIONS


def may_be_pack(entry: Entry) -> bool:
    """Without decoding its record."""
    return isinstance(entry.record, bytes) and _SIGN in entry.record


def table_of(item: Item) -> str:
    return item.description.origin.removeprefix("rows:")


def describe_pack(group: Group, rows: list[Stored], data: bytes, directory: str, raw_bytes: int) -> Item:
    terms, stamps = group.terms, [row[4] for row in rows]
    note: dict[str, Any] = {
        "rows": len(rows),
        "bytes": raw_bytes,
        "oldest": min(stamps),
        "newest": max(stamps),
        "ttl": terms.ttl,
        "expires": terms.expires,
        "forgets": group.forgets,
    }
    key, value, _, sides, _ = rows[0]
    if len(value) + len(sides) > LARGE_BYTES:
        note["large"] = [key.hex(), *([side.kind, side.name, side.digest] for side in unpack_sides(sides))]
    return Item(
        table_description(group.table),
        size=len(data),
        digest=digest_bytes(data),
        seconds=sum([row[2] for row in rows]),
        # The last one makes the item's key this pack's alone.
        side_inputs=(*terms.side_inputs, SideInput("pack", digest_of("group", group.name)[:16], directory)),
        expires=terms.expiry(created_at(max(stamps))),
        keep=terms.keep,
        job=terms.job,
        labels=(terms.label,) if terms.label else (),
        writer=group.writer,
        created=created_at(max(stamps)),
        foreign=terms.foreign,
        notes=terms.notes | {PACK_NOTE: note},
    )


def pack_facts(item: Item) -> PackFacts | None:
    """None for any other item, and for a pack whose notes make no sense."""
    if not is_pack(item):
        return None
    try:
        notes = dict(item.notes)
        note, label = notes.pop(PACK_NOTE), "".join(item.labels[:1])
        *sides, own = item.side_inputs
        terms = Terms(
            tuple(sides), item.keep, note["ttl"], note["expires"], item.job, label, notes, item.foreign
        )
        group = group_named(group_name(table_of(item), terms, item.writer, bool(note["forgets"])))
        rows, raw_bytes, oldest, newest = (int(note[name]) for name in ("rows", "bytes", "oldest", "newest"))
        if not (0 < rows <= _MAX_ROWS and 0 < raw_bytes < 2**40 and 0 <= oldest <= newest < 2**63):
            return None
        large = None
        if "large" in note:
            key, *triples = note["large"]
            packed = pack_sides([SideInput(*triple) for triple in triples])
            large = (bytes.fromhex(key), b"", item.seconds, packed, newest)
        return PackFacts(group, own.digest, rows, raw_bytes, oldest, newest, large)
    except (LookupError, TypeError, ValueError):
        return None
