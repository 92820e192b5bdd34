"""Records of its own for each consumer, since a step may change those that it is given."""

import copy
import datetime
import decimal
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import chain
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.operators.context import Tools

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
