"""A pack as an item. A table's packs are the variants of one description, so any index can list them."""

from functools import lru_cache
from typing import NamedTuple

from cachemgr.description import Description, Operation, prefix_digests
from cachemgr.digests import digest_bytes, digest_of
from cachemgr.index import origin_id
from cachemgr.item import Item, SideInput
from cachemgr.rows.group import Group, Stored, created_at, group_name, group_named
from cachemgr.rows.row import Terms

PACK_SIGN = b"cachemgr-pack-v1"
"""A record without it is no pack's, which spares decoding it."""
_OPERATIONS = (Operation("rows", PACK_SIGN.decode()),)
PACK_PREFIX = prefix_digests(_OPERATIONS)[-1]
_NOTE = "cachemgr.pack"


class PackFacts(NamedTuple):
    group: Group
    directory: str
    """The digest of the pack's directory, which has the checksums of its blocks."""
    rows: int
    raw_bytes: int
    oldest: int
    newest: int
    """Stamps."""


def table_description(table: str) -> Description:
    return Description(f"rows:{table}", _OPERATIONS)


@lru_cache(maxsize=1024)
def table_origin(table: str) -> str:
    return origin_id(table_description(table).origin)


def is_pack(item: Item) -> bool:
    return item.description.operations == _OPERATIONS


def table_of(item: Item) -> str:
    return item.description.origin.removeprefix("rows:")


def describe_pack(group: Group, rows: list[Stored], data: bytes, directory: str, raw_bytes: int) -> Item:
    terms, stamps = group.terms, [row[4] for row in rows]
    note = {
        "rows": len(rows),
        "bytes": raw_bytes,
        "oldest": min(stamps),
        "newest": max(stamps),
        "ttl": terms.ttl,
        "expires": terms.expires,
        "forgets": group.forgets,
    }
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
        foreign=terms.foreign,
        notes=terms.notes | {_NOTE: note},
    )


def pack_facts(item: Item) -> PackFacts | None:
    """None for any other item, and for a pack whose notes make no sense."""
    if not is_pack(item):
        return None
    try:
        notes = dict(item.notes)
        note, label = notes.pop(_NOTE), "".join(item.labels[:1])
        *sides, own = item.side_inputs
        terms = Terms(
            tuple(sides), item.keep, note["ttl"], note["expires"], item.job, label, notes, item.foreign
        )
        group = group_named(group_name(table_of(item), terms, item.writer, bool(note["forgets"])))
        return PackFacts(
            group, own.digest, *(int(note[name]) for name in ("rows", "bytes", "oldest", "newest"))
        )
    except (LookupError, TypeError, ValueError):
        return None
