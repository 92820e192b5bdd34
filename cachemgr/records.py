"""Items and runs as stored: msgpack, with the format's version first."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgpack

from cachemgr.description import Description, Operation
from cachemgr.item import Item, SideInput
from cachemgr.run_record import FileOutcomes, Reason, RunError, RunRecord, StepRecord

FORMAT = 1


def pack(value: object) -> bytes:
    """File names that are not UTF-8 reach Python as lone surrogates, and must survive."""
    packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return packed


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass", strict_map_key=False)


def text_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def pack_operations(operations: tuple[Operation, ...]) -> bytes:
    return pack([(operation.name, operation.fingerprint) for operation in operations])


@lru_cache(maxsize=64)
def _unpack_operations(packed: bytes) -> tuple[Operation, ...]:
    return tuple(Operation(name, fingerprint) for name, fingerprint in unpack(packed))


def pack_item(item: Item, packed_operations: bytes) -> bytes:
    """The operations are nested as bytes, so that items which share them share their decoding."""
    sides = [(side.kind, side.name, side.digest) for side in item.side_inputs]
    result = (item.size, item.digest, item.seconds, sides, item.expires, item.keep)
    provenance = (item.job, item.labels, item.writer, item.hosts, item.created, item.foreign)
    return pack((FORMAT, item.description.origin, packed_operations, *result, *provenance, item.notes))


def unpack_item(record: bytes, key: str | None = None) -> Item:
    """Raises ValueError for another format. A `key` that is known saves deriving it."""
    values = unpack(record)
    version, origin, operations, size, digest, seconds, sides, expires, keep = values[:9]
    if version != FORMAT:
        raise ValueError(f"item format {version} is not supported")
    job, labels, writer, hosts, created, foreign, notes = values[9:]
    return restore_item(
        origin,
        _unpack_operations(operations),
        {
            "size": size,
            "digest": digest,
            "seconds": seconds,
            "side_inputs": tuple([SideInput(*side) for side in sides]) if sides else (),
            "expires": expires,
            "keep": keep,
            "job": job,
            "labels": tuple(labels),
            "writer": writer,
            "hosts": tuple(hosts),
            "created": created,
            "foreign": foreign,
            "notes": notes,
        },
        key,
    )


def restore_item(
    origin: str, operations: tuple[Operation, ...], facts: dict[str, Any], key: str | None
) -> Item:
    """An item that takes over these fields, as in pickle: the constructors would double a lookup's time."""
    description, item = object.__new__(Description), object.__new__(Item)
    object.__setattr__(description, "__dict__", {"origin": origin, "operations": operations})
    facts["description"] = description
    if key is not None:
        facts["key"] = key
    object.__setattr__(item, "__dict__", facts)
    return item


def run_to_dict(run: RunRecord) -> dict[str, Any]:
    lists = {name: [vars(each) for each in getattr(run, name)] for name in ("reasons", "steps", "files")}
    return vars(run) | lists | {"error": run.error and vars(run.error)}


def _known(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    """Fields that a later version added are left out."""
    return {name: value for name, value in data.items() if name in kind.__dataclass_fields__}


def run_from_dict(data: dict[str, Any]) -> RunRecord:
    known = _known(RunRecord, data)
    known["outcomes"] = tuple(map(tuple, data.get("outcomes", ())))
    known["advice"] = tuple(data.get("advice", ()))
    known["reasons"] = tuple(
        Reason(reason["kind"], reason["operation"], reason["detail"], reason.get("splits", 0))
        for reason in data.get("reasons", ())
    )
    known["steps"] = tuple(
        StepRecord(**_known(StepRecord, step | {"inputs": tuple(step.get("inputs", ()))}))
        for step in data.get("steps", ())
    )
    known["files"] = tuple(
        FileOutcomes(file["path"], tuple(map(tuple, file["outcomes"]))) for file in data.get("files", ())
    )
    known["error"] = RunError(**_known(RunError, data["error"])) if data.get("error") else None
    return RunRecord(**known)


def pack_run(run: RunRecord) -> bytes:
    return pack((FORMAT, run_to_dict(run)))


def readable_runs(records: Iterable[bytes]) -> list[RunRecord]:
    """Without those that are damaged, or in a later format."""
    runs = []
    for record in records:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            version, data = unpack(record)
            if version == FORMAT:
                runs.append(run_from_dict(data))
    return runs
