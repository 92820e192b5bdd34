"""Records of its own for each consumer, since a step may change those that it is given."""

import copy
import datetime
import decimal
import functools
import gc
import sys
from collections.abc import Container, Iterator, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import chain
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.fingerprint.modules import published_name
from cachemgr_client.operators.context import Tools

_MOST_SHARED_BYTES = 8 * 1024
_IMMUTABLE = frozenset(
    {str, bytes, int, float, bool, complex, type(None), decimal.Decimal}
    | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
)


def is_immutable(values: list[Any]) -> bool:
    while kinds := set(map(type, values)) - _IMMUTABLE:
        if kinds != {tuple}:
            return False
        values = list(chain.from_iterable([value for value in values if type(value) is tuple]))
    return True


def copied(batch: list[Any], tools: Tools, *, own_records: bool = False) -> list[Any]:
    """With `own_records`, only the values inside the records may be shared."""
    kinds = set(map(type, batch))
    if kinds == {dict} and is_immutable(list(chain.from_iterable(map(dict.values, batch)))):
        return batch if own_records else list(map(dict.copy, batch))
    if kinds == {list} and is_immutable(list(chain.from_iterable(batch))):
        return batch if own_records else list(map(list.copy, batch))
    if is_immutable(batch):
        return batch
    piece = tools.writer().write(batch).finish()
    if not (piece.live or piece.pickled):
        return list(chain.from_iterable(piece.batches(tools.codec)))
    # One by one, so that no two share an object.
    return [_deep_copy(record, own_records) for record in batch]


def unshared(batch: list[Any], captured: Set[int]) -> list[Any]:
    """Records that have a changeable object in common get one each, as they do by being stored.

    `captured` are the ids of the job's own objects, such as a model or a sentinel, which stay as they are.
    So does what is too large to copy for every record, such as a whole document beside each of its words.
    """
    if not _parts(batch, captured)[2]:
        return batch
    records, taken = [], set[int]()
    staying = set(captured)
    for record in batch:
        changeable, fixed, _ = _parts([record], staying)
        if shared := taken.intersection(changeable):
            with suppress(Exception):
                if sum(sys.getsizeof(changeable[each]) for each in shared) > _MOST_SHARED_BYTES:
                    staying |= shared
                else:
                    record = copy.deepcopy(record, fixed)
        taken.update(changeable)
        records.append(record)
    return records


def _parts(values: list[Any], captured: Container[int]) -> tuple[dict[int, Any], dict[int, Any], bool]:
    """By id, the changeable objects in them, and those that are never copied; and whether one came twice."""
    changeable, fixed, repeats = dict[int, Any](), dict[int, Any](), False
    while kinds := set(map(type, values)) - _IMMUTABLE:
        tuples = {kind for kind in kinds if issubclass(kind, tuple)}
        own = set(filter(_is_changeable, kinds - tuples))
        if others := kinds - tuples - own:
            fixed.update((id(value), value) for value in values if type(value) in others)
        found = [value for value in values if type(value) in own] if own else []
        if captured and (kept := {id(value): value for value in found if id(value) in captured}):
            fixed |= kept
            found = [value for value in found if id(value) not in kept]
        new = {id(value): value for value in found if id(value) not in changeable}
        repeats |= len(new) < len(found)
        changeable |= new
        inside = {id(value): value for value in values if type(value) in tuples} if tuples else {}
        values = gc.get_referents(*new.values(), *inside.values())
        if arrays := {kind for kind in own if hasattr(kind, "__array_interface__") and hasattr(kind, "base")}:
            values += [value.base for value in new.values() if type(value) in arrays]
    return changeable, fixed, repeats


@functools.lru_cache(maxsize=256)
def _is_changeable(kind: Any) -> bool:
    """A library's object that can be hashed, such as a model or a node of a document, is not data."""
    return kind.__hash__ is None or not (issubclass(kind, type | Enum) or published_name(kind))


def _deep_copy(record: Any, may_share: bool) -> Any:
    with suppress(Exception):
        return copy.deepcopy(record)
    if not may_share and (kind := _iterator_in(record)):
        raise InputError(
            f"a record that two steps take is or holds a {kind}, which only one of them could read."
            " Return a list instead"
        )
    return record


def _iterator_in(record: Any) -> str | None:
    pending, seen = [record], set()
    while pending:
        value = pending.pop()
        if isinstance(value, Iterator):
            return type(value).__name__
        if id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, list | tuple | dict):
                pending += value.values() if isinstance(value, dict) else value
            elif is_dataclass(value):
                pending += [getattr(value, field.name, None) for field in fields(value)]
    return None
