"""What both ends of the HTTP protocol share. It imports nothing slow."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from cachemgr.description import Description, Operation
from cachemgr.errors import InputError
from cachemgr.item import Item, SideInput

T = TypeVar("T")
JSON = "application/json"
MSGPACK = "application/msgpack"
RAW = "application/octet-stream"
RECORDS = "application/vnd.cachemgr.records.v1"
"""A lookup's answer as the index holds it, which spares the server decoding and encoding each item."""
FACTS_LENGTH = "Cachemgr-Facts-Length"
"""An upload's body is the item's facts and then its bytes: a long description would not fit a header."""

KEY_PATTERN = "^[0-9a-f]{64}$"
MAX_BODY_BYTES = 16 * 1024**2
MAX_BATCH = 10_000
MAX_WAIT_SECONDS = 30.0


def batches(values: Sequence[T], size: int = MAX_BATCH) -> Iterator[list[T]]:
    return (list(values[start : start + size]) for start in range(0, len(values), size))


def checked_key(key: str) -> str:
    if not re.fullmatch(KEY_PATTERN, key):
        raise InputError(f"{key[:80]!r} is not a key: a key is 64 hexadecimal digits")
    return key


def operations_to_dicts(operations: Iterable[Operation]) -> list[dict[str, str]]:
    return [{"name": operation.name, "fingerprint": operation.fingerprint} for operation in operations]


def item_facts(item: Item) -> dict[str, Any]:
    """What a writer says of an item."""
    return {
        "origin": item.description.origin,
        "operations": operations_to_dicts(item.description.operations),
        "size": item.size,
        "digest": item.digest,
        "seconds": item.seconds,
        "side_inputs": [vars(side) for side in item.side_inputs],
        "expires": item.expires,
        "keep": item.keep,
        "job": item.job,
        "labels": item.labels,
        "hosts": item.hosts,
        "notes": item.notes,
    }


def item_to_dict(item: Item) -> dict[str, Any]:
    return {"key": item.key, **item_facts(item), "writer": item.writer, "created": item.created}


def item_from_dict(data: dict[str, Any]) -> Item:
    """It has crossed HTTP, so it is foreign; and its key is derived, never believed."""
    return Item(
        Description(data["origin"], [Operation(op["name"], op["fingerprint"]) for op in data["operations"]]),
        side_inputs=tuple(SideInput(s["kind"], s["name"], s["digest"]) for s in data["side_inputs"]),
        labels=tuple(data["labels"]),
        hosts=tuple(data["hosts"]),
        foreign=True,
        **{
            name: data[name]
            for name in ("size", "digest", "seconds", "expires", "keep", "job", "notes", "writer", "created")
        },
    )
