"""Standard types as tuples of plainer parts. A type's module is imported only to read one."""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

from cachemgr_client.codec.errors import Unreadable
from cachemgr_client.codec.nodes import FACTORIES, NeedsPickle


class _Standard(NamedTuple):
    module: str
    parts: Callable[[Any], tuple[Any, ...]]
    types: tuple[type | tuple[type, ...], ...] | None = None
    """Checked on reading where a part of another type would make the constructor do too much."""
    build: Callable[..., Any] | None = None
    """Takes the class and the parts. By default the parts are the class's own arguments."""


def _text(value: Any) -> tuple[str]:
    return (str(value),)


def _mapping(value: Any) -> tuple[dict[Any, Any]]:
    if vars(value):
        raise NeedsPickle
    return (dict(value),)


def _default_dict(value: Any) -> tuple[Any, ...]:
    name = getattr(value.default_factory, "__name__", None)
    if FACTORIES.get(name) is not value.default_factory:
        raise NeedsPickle
    return name, dict(value)


def _zone(value: Any) -> tuple[str]:
    if value.key is None:
        raise NeedsPickle
    return (value.key,)


def _memoryview(value: memoryview) -> tuple[bytes | bytearray]:
    if value.format != "B" or value.ndim != 1:
        raise NeedsPickle
    return (bytes(value) if value.readonly else bytearray(value),)


def _folded(kind: Any, *parts: Any) -> Any:
    return kind(*parts[:-1], fold=parts[-1])


_DAY = ("year", "month", "day")
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_PATH = _Standard("pathlib", _text)

_STANDARD = {
    "bytearray": _Standard("builtins", lambda value: (bytes(value),), (bytes,)),
    "memoryview": _Standard("builtins", _memoryview),
    "complex": _Standard("builtins", attrgetter("real", "imag")),
    "range": _Standard("builtins", attrgetter("start", "stop", "step")),
    "Counter": _Standard("collections", _mapping, (dict,)),
    "OrderedDict": _Standard("collections", _mapping, (dict,)),
    "defaultdict": _Standard(
        "collections", _default_dict, (object, dict), lambda kind, name, items: kind(FACTORIES[name], items)
    ),
    "deque": _Standard("collections", lambda value: (list(value), value.maxlen), (list, object)),
    "Decimal": _Standard("decimal", _text, (str,)),
    "Fraction": _Standard("fractions", attrgetter("numerator", "denominator"), (int, int)),
    "date": _Standard("datetime", attrgetter(*_DAY)),
    "time": _Standard("datetime", attrgetter(*_CLOCK), build=_folded),
    "datetime": _Standard("datetime", attrgetter(*_DAY, *_CLOCK), build=_folded),
    "timedelta": _Standard("datetime", attrgetter("days", "seconds", "microseconds")),
    "timezone": _Standard("datetime", methodcaller("__getinitargs__")),
    "ZoneInfo": _Standard("zoneinfo", _zone),
    "UUID": _Standard(
        "uuid",
        attrgetter("bytes", "is_safe.value"),
        build=lambda kind, data, safe: kind(bytes=data, is_safe=sys.modules["uuid"].SafeUUID(safe)),
    ),
    # An array would drop these scalars' trailing NULs, or give them back as another type.
    "str_": _Standard("numpy", lambda value: (str.__str__(value),), (str,)),
    "bytes_": _Standard("numpy", lambda value: (bytes.__bytes__(value),), (bytes,)),
    "longlong": _Standard("numpy", lambda value: (int(value),), (int,)),
    "ulonglong": _Standard("numpy", lambda value: (int(value),), (int,)),
    "PosixPath": _PATH,
    "WindowsPath": _PATH,
    "PurePosixPath": _PATH,
    "PureWindowsPath": _PATH,
}


def is_standard(kind: type) -> bool:
    entry = _STANDARD.get(kind.__name__)
    return entry is not None and getattr(sys.modules.get(entry.module), kind.__name__, None) is kind


def parts_of(kind: type) -> Callable[[Any], tuple[Any, ...]]:
    return _STANDARD[kind.__name__].parts


def maker(name: str) -> Callable[[Sequence[Any]], Any]:
    """What builds a value from its parts."""
    entry = _STANDARD[name]
    kind = getattr(importlib.import_module(entry.module), name)
    build = kind if entry.build is None else partial(entry.build, kind)

    def make(parts: Sequence[Any]) -> Any:
        if entry.types and not (len(parts) == len(entry.types) and all(map(isinstance, parts, entry.types))):
            raise Unreadable(f"the records are damaged: a {name} has parts of the wrong type")
        return build(*parts)

    return make
