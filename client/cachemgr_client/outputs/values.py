"""The values of records, as the few types that files can hold."""

import dataclasses
import datetime
import json
import math
import os
import sys
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from typing import Any


class Unwritable(Exception):
    """The message completes "write_x cannot write"."""


def is_missing(value: Any) -> bool:
    """None, and what pandas and NumPy use in its place. NaN is a number."""
    if value is None:
        return True
    kind = type(value)
    if kind.__name__ in ("datetime64", "timedelta64"):
        return bool(value != value)
    return kind.__name__ in ("NAType", "NaTType", "MaskedConstant")


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The fields of a mapping, a dataclass, a pydantic or attrs model, or a row of a pandas frame."""
    kind = type(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_dump"):
        dumped = value.model_dump()
        return dumped if isinstance(dumped, dict) else {"root": dumped}
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
    return None


def simpler(value: Any) -> Any:
    """One step towards None, a bool, a number, text, bytes, a time, a list or a dict."""
    kind = type(value)
    if is_missing(value):
        return None
    if isinstance(value, Enum):
        return value.value
    if (fields := fields_of(value)) is not None:
        return fields
    if isinstance(value, Set):
        # Sorted, since a set's own order differs between processes.
        if {type(member) for member in value} in ({str}, {int}):
            return sorted(value)
        return sorted(value, key=lambda member: json.dumps(member, default=_as_json))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if kind.__module__ in ("fractions", "ipaddress", "uuid") or kind.__module__.startswith(
        "pydantic.networks"
    ):
        return str(value)
    if hasattr(kind, "tolist"):
        return _from_numpy(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise Unwritable(
        f"a {kind.__name__}: {value!r:.80}. Map it to a string, a number, a list or a dict first"
    )


def _from_numpy(value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m") and hasattr(value, "ndim"):
        if value.ndim:
            return list(value)
        if isinstance(value.item(), int):  # NumPy's finest times would come out as integers
            coarse = value.astype(f"{value.dtype.kind}8[us]")
            if coarse == value:
                return coarse.item()
            pandas = sys.modules.get("pandas")
            return str(value) if pandas is None else pandas.Series([value])[0]
    plain = value.tolist()
    return float(plain) if type(plain) is type(value) else plain


def _as_json(value: Any) -> Any:
    kind = type(value)
    if is_missing(value):
        return None
    if hasattr(kind, "isoformat"):
        return value.isoformat()
    if kind.__module__ == "decimal":
        return str(value)
    if kind.__name__ == "datetime64":
        return str(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return simpler(value)


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_as_json).encode


def json_text(value: Any) -> str:
    """JSON has no NaN and no infinity, so they become null."""
    try:
        try:
            return _encode(value)
        except (TypeError, ValueError):  # the encoder offers no hook for keys or floats
            return _encode(_strict(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise Unwritable(f"a record: {error}. Map it to plain data first") from None


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    if not isinstance(value, dict):
        return _strict(_as_json(value))
    plain = {}
    for key, member in value.items():
        plain_key = json.dumps(key) if isinstance(key, float) else _strict(key)
        if isinstance(plain_key, list | dict) or plain_key in plain:
            raise Unwritable(f"{key!r:.80} as a key. Map the keys to strings first")
        plain[plain_key] = _strict(member)
    return plain


def cell_text(value: Any) -> str:
    """A value as the text of a CSV cell or of a folder's name. What is missing, and NaN, is empty."""
    kind = type(value)
    if kind is str:
        return value  # type: ignore[no-any-return]
    if kind is int or kind is bool or kind is float:
        return "" if value != value else repr(value)
    if is_missing(value):
        return ""
    if kind is list or kind is dict:
        return json_text(value)
    if hasattr(kind, "isoformat") or isinstance(value, datetime.timedelta) or kind.__module__ == "decimal":
        return str(value)
    return cell_text(simpler(value))
