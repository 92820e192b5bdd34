"""Python values as Arrow arrays, with nothing cut.

Left to itself, Arrow takes its type from the first value: after a date it drops a datetime's hours, and after
a float it makes 1.0 of True.
"""

import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa

from cachemgr_client.outputs.rows import column_of, names_in
from cachemgr_client.outputs.values import Unwritable, is_missing, simpler

_NONE = type(None)
_PLAIN = {_NONE, bool, int, float, Decimal, str, bytes, date, datetime, time, timedelta, list, dict}
_MIXES = ({int, float}, {int, Decimal}, {date, datetime})
_FAILURES = (pa.ArrowException, ArithmeticError, TypeError, ValueError)
_ADVICE = "Map the values to one type first"


def array_of(values: list[Any]) -> Any:
    try:
        return _array(values)
    except RecursionError:
        raise Unwritable("a value that is nested too deeply") from None
    except _FAILURES as error:
        raise Unwritable(f"these values: {error}. {_ADVICE}") from None


def _array(values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {_NONE}
    if not kinds <= _PLAIN:
        if _are_vectors(values, kinds):
            return pa.array(values)
        values = [value if type(value) in _PLAIN else _plain(value) for value in values]
        kinds = {_base(kind) for kind in set(map(type, values))} - {_NONE}
    if len(kinds) > 1 and kinds not in _MIXES:
        examples = {type(value): value for value in reversed(values) if value is not None}
        shown = (f"{kind.__name__} ({value!r:.40})" for kind, value in examples.items())
        raise Unwritable(f"both {' and '.join(sorted(shown))}. {_ADVICE}")
    if list in kinds:
        members = _array(list(chain.from_iterable(filter(None, values))))
        return pa.ListArray.from_arrays(_offsets(values), members)
    if dict in kinds:
        return _dicts(values)
    if kinds & {datetime, timedelta}:
        return _times(values, is_moment=datetime in kinds)
    if time in kinds and any(value and value.tzinfo for value in values):
        raise Unwritable("a time of day with a zone. Map it to a string first")
    if Decimal in kinds:
        return pa.array([value if value is None else Decimal(value) for value in values])
    try:
        return pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())


def _base(kind: type) -> type:
    """Of pandas' times, which `_plain` keeps for their nanoseconds."""
    return next((base for base in (datetime, timedelta) if issubclass(kind, base)), kind)


def _plain(value: Any) -> Any:
    while type(value) not in _PLAIN:
        if isinstance(value, datetime | timedelta) and not is_missing(value):
            break
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value)
        value = value._asdict() if hasattr(value, "_asdict") else simpler(value)
    return value


def _are_vectors(values: list[Any], kinds: set[type]) -> bool:
    """Embeddings keep their float32, and skip the way through Python's numbers."""
    numpy = sys.modules.get("numpy")
    if numpy is None or kinds != {numpy.ndarray}:
        return False
    layouts = {(value.ndim, value.dtype) for value in values if value is not None}
    return len(layouts) == 1 and all(n == 1 and t.kind in "iuf" and t.isnative for n, t in layouts)


def _offsets(values: list[Any]) -> Any:
    """A null start makes a null list."""
    starts = accumulate((len(value or ()) for value in values), initial=0)
    return pa.array(
        [None if v is None else at for at, v in zip(starts, [*values, ()], strict=True)], pa.int32()
    )


def _dicts(values: list[Any]) -> Any:
    """A struct where the keys are text, and otherwise a map."""
    dicts = [value or {} for value in values]
    names = names_in(dicts)
    if not names:
        return pa.array(values, pa.struct([]))
    if all(isinstance(name, str) for name in names):
        fields = [_array(column_of(dicts, name)) for name in names]
        return pa.StructArray.from_arrays(fields, names, mask=pa.array([value is None for value in values]))
    keys, held = list(chain.from_iterable(dicts)), list(chain.from_iterable(map(dict.values, dicts)))
    return pa.MapArray.from_arrays(_offsets(values), _array(keys), _array(held))


def _times(values: list[Any], *, is_moment: bool) -> Any:
    is_fine = any(getattr(value, "nanosecond" if is_moment else "nanoseconds", 0) for value in values)
    unit = "ns" if is_fine else "us"
    if not is_moment:
        return pa.array(values, pa.duration(unit))
    values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    examples = {id(value.tzinfo): value for value in values if value is not None}.values()
    zones = {pa.scalar(value).type.tz for value in examples}
    if None in zones and len(zones) > 1:
        raise Unwritable("times with a zone and times without. Give them all a zone first")
    return pa.array(values, pa.timestamp(unit, zones.pop() if len(zones) == 1 else "UTC"))
