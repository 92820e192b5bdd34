"""Hashes of keys that hold across processes: keys that meet in a dict have the same one.

They decide partitions, so they are part of the stored format. Where equality cannot be seen through,
the hash is coarser, which costs balance and never an answer.
"""

import enum
import math
import numbers
import struct
import sys
from collections import Counter, OrderedDict, UserList, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from functools import lru_cache
from itertools import chain, repeat
from types import MappingProxyType
from typing import Any
from zlib import crc32

from cachemgr_client.codec.equality import compared_class, compared_fields, own_hash_with
from cachemgr_client.codec.nodes import int_bytes

_INT64 = struct.Struct("<q").pack
_DOUBLE = struct.Struct("<d").pack
_NONE, _NAN, _HUGE, _OPAQUE = (crc32(name) for name in (b"\0none", b"\0nan", b"\0huge", b"\0opaque"))
_HUGE_FROM = 10**400  # past every float, and short of the Decimals that take minutes to expand
_NEVER_NAN = frozenset({str, int, bool, bytes, type(None)})

# What starts the tuple that stands for a container. No data holds such text by chance.
_LIST, _DICT, _DEQUE, _FIELDS = (f"\0\uf8ffcachemgr {kind}" for kind in ("list", "dict", "deque", "fields"))
_MAPPING_EQUALITY = (dict.__eq__, OrderedDict.__eq__, Counter.__eq__, Mapping.__eq__, MappingProxyType.__eq__)


def key_hashes(keys: list[Any]) -> list[int]:
    """A 32-bit hash of each key, whatever else is in the list."""
    kinds = set(map(type, keys))
    try:
        if kinds == {str}:
            return list(map(crc32, map(str.encode, keys)))
        if kinds == {int}:
            return list(map(crc32, map(_INT64, keys)))
    except (UnicodeEncodeError, struct.error):
        pass
    if kinds == {tuple} and len(keys) > len(keys[0]) > 0 and len(set(map(len, keys))) == 1:
        width, elements = len(keys[0]), list(chain.from_iterable(keys))
        columns = [key_hashes(elements[position::width]) for position in range(width)]
        return list(map(crc32, map(struct.Struct(f">{width}I").pack, *columns)))
    return list(map(_hash, keys))


def _hash(key: Any) -> int:
    return _hasher(key.__class__)(key)


def _combine(hashes: list[int]) -> int:
    # Big-endian: a CRC over a little-endian CRC cancels part of it.
    return crc32(struct.pack(f">{len(hashes)}I", *hashes))


def _text(key: str) -> int:
    return crc32(str.encode(key, "utf-8", "surrogatepass"))


def _integer(key: int) -> int:
    if -(1 << 63) <= key < 1 << 63:
        return crc32(_INT64(key))
    return crc32(int_bytes(key)) if -_HUGE_FROM < key < _HUGE_FROM else _HUGE


def _float(key: float) -> int:
    if key != key:
        return _NAN
    if math.isinf(key):
        return _HUGE
    return _integer(int(key)) if float.is_integer(key) else crc32(_DOUBLE(key))


def _exact(key: Any) -> int:
    """A Decimal or a Fraction. Unless it is whole, it equals a float only if it converts to it."""
    if _is_nan(key):
        return _NAN
    if not -_HUGE_FROM < key < _HUGE_FROM:
        return _HUGE
    if key == int(key) or abs(int(key)) >= 1 << 53:
        return _integer(int(key))
    return _float(float(key))


def _complex(key: complex) -> int:
    if key != key:
        return _NAN
    return _combine([_float(key.real), _float(key.imag)]) if key.imag else _float(key.real)


def _tuple(key: Iterable[Any]) -> int:
    return _combine(list(map(_hash, key)))


def _moment(key: Any) -> int:
    """A date as its midnight, because a NumPy day may equal either."""
    seconds, micro = key.toordinal() * 86400, 0
    if hasattr(key, "hour"):
        seconds, micro = seconds + key.hour * 3600 + key.minute * 60 + key.second, key.microsecond
        # Two times in one zone are equal whatever their folds, so the offset is that of the first.
        if offset := (key.replace(fold=0) if key.fold else key).utcoffset():
            micro -= _microseconds(offset)
    return _integer(seconds * 10**6 + micro)


def _time(key: Any) -> int:
    offset = key.utcoffset()
    micro = (key.hour * 3600 + key.minute * 60 + key.second) * 10**6 + key.microsecond
    return _integer(micro - (_microseconds(offset) if offset else 0))


def _microseconds(span: Any) -> int:
    return int((span.days * 86400 + span.seconds) * 10**6 + span.microseconds)


def _numpy(key: Any) -> int:
    if key.dtype.kind in "mM":
        if key != key:
            return _NAN
        return _hash(key.astype(f"{key.dtype.kind}8[us]").item())
    if key.dtype.kind in "SU":
        return _text(key) if isinstance(key, str) else crc32(key)
    plain = key.item()
    if type(plain) is not type(key):
        return _hash(plain)
    return _complex(complex(key))  # a long double, which a dict hashes as the nearest float


_BY_EQUALITY: dict[Any, Callable[[Any], int]] = {
    str.__eq__: _text,
    int.__eq__: lambda key: _integer(int.__index__(key)),
    float.__eq__: _float,
    complex.__eq__: _complex,
    bytes.__eq__: crc32,
    memoryview.__eq__: lambda key: crc32(key.tobytes()),
    tuple.__eq__: lambda key: _tuple(tuple.__iter__(key)),
    frozenset.__eq__: lambda key: _combine(sorted(set(map(_hash, key)))),
    range.__eq__: lambda key: _tuple((*key[:2], *key[-1:])),
}

_BY_CLASS: list[tuple[str, str, Callable[[Any], int]]] = [
    ("decimal", "Decimal", _exact),
    ("fractions", "Fraction", _exact),
    ("datetime", "datetime", _moment),
    ("datetime", "date", _moment),
    ("datetime", "time", _time),
    ("datetime", "timedelta", lambda key: _integer(_microseconds(key))),
    ("uuid", "UUID", lambda key: _integer(key.int)),
    ("pathlib", "PurePath", lambda key: _text(str(key).lower())),
    ("ipaddress", "IPv4Address", lambda key: _integer(int(key))),
    ("ipaddress", "IPv6Address", lambda key: _integer(int(key))),
]


@lru_cache(maxsize=256)
def _hasher(kind: type) -> Callable[[Any], int]:
    """Chosen by the class's `__eq__`, so a subclass hashes as its base until it redefines equality."""
    equality: Any = kind.__eq__
    if kind is type(None):
        return lambda key: _NONE
    if equality in _BY_EQUALITY:
        return _BY_EQUALITY[equality]
    if kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic):
        return _numpy
    if kind.__name__ == "NaTType":
        return lambda key: _NAN
    for module, name, hasher in _BY_CLASS:
        base: Any = getattr(sys.modules.get(module), name, None)
        # pandas redefines equality on its times, but keeps it true to the standard ones.
        if base and issubclass(kind, base) and (equality is base.__eq__ or _is_pandas(kind)):
            return hasher
    if issubclass(kind, enum.Enum) and equality is object.__eq__:
        return lambda key: _hash(key._value_ if isinstance(key, enum.Flag) else key._name_)
    if (fields := compared_fields(kind, hashed=True)) is not None:
        return lambda key: _combine(list(map(_field, fields(key))))
    if (own := own_hash_with(kind, lambda value: _Hash(_hash(value)))) is not None:
        return lambda key: int(code) if type(code := own(key)) is _Hash else _hash(code)
    return lambda key: _OPAQUE


class _Hash(int):
    """Already a hash of ours, so that a key which stands in for a string meets that string."""


def _is_pandas(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "pandas"


def _field(value: Any) -> int:
    """A dataclass with its own `__hash__` may compare a set, which equals a frozenset."""
    return _hash(frozenset(value) if isinstance(value, set) else value)


def _is_nan(value: Any) -> bool:
    if not isinstance(value, numbers.Number):
        return False
    return bool(value.is_nan() if hasattr(value, "is_nan") else value != value)


def canonical_key(key: Any) -> Any:
    """The key with each NaN in it replaced by `math.nan`, which a dict finds by identity."""
    if type(key) in _NEVER_NAN:
        return key
    if not isinstance(key, tuple | frozenset):
        return math.nan if _is_nan(key) else key
    elements = list(map(canonical_key, key))
    if all(new is old for new, old in zip(elements, key, strict=True)):
        return key
    base: Any = tuple if isinstance(key, tuple) else frozenset
    return base.__new__(type(key), elements)


def may_hold_nan(keys: Iterable[Any]) -> bool:
    """False only if `canonical_key` would change none of the keys."""
    if iter(keys) is keys:
        keys = list(keys)
    while kinds := set(map(type, keys)) - _NEVER_NAN:
        if any(issubclass(kind, numbers.Number) and not issubclass(kind, int) for kind in kinds):
            return True
        nested = {kind for kind in kinds if issubclass(kind, tuple | frozenset)}
        keys = list(chain.from_iterable([key for key in keys if type(key) in nested]))
    return False


def hashable(record: Any) -> Hashable:
    """A key that equals another record's just when the records are equal, counting all NaNs as equal.

    Raises TypeError for a record that is not hashable, and whose equality cannot be seen through.
    """
    kind = type(record)
    if kind in _NEVER_NAN:
        return record  # type: ignore[no-any-return]
    if kind is float:
        return record if record == record else math.nan  # type: ignore[no-any-return]
    if kind is dict:
        return _hashable_mapping(record)
    if kind is list:
        return (_LIST, *map(hashable, record))
    try:
        hash(record)
    except (TypeError, ValueError):  # the second is a writable memoryview's
        return _stand_in(record)
    return canonical_key(record)  # type: ignore[no-any-return]


def _hashable_mapping(record: Mapping[Any, Any]) -> Hashable:
    """Flat where the keys can be sorted, since tuples of one length are hashed and encoded by column."""
    if all(map(isinstance, record, repeat(str))):
        names = sorted(record)
        return (_DICT, *names, *map(hashable, map(record.__getitem__, names)))
    return _DICT, frozenset(zip(map(canonical_key, record), map(hashable, record.values()), strict=True))


def _stand_in(record: Any) -> Hashable:
    kind = type(record)
    equality: Any = kind.__eq__
    if equality in _MAPPING_EQUALITY:
        return _hashable_mapping(record)
    if equality is tuple.__eq__:
        return tuple(map(hashable, record))
    if equality in (list.__eq__, UserList.__eq__):
        return (_LIST, *map(hashable, record))
    if equality is deque.__eq__:
        return (_DEQUE, *map(hashable, record))
    if equality in (set.__eq__, Set.__eq__):
        return frozenset(map(canonical_key, record))
    if equality is bytearray.__eq__ or (kind is memoryview and record.format == "B" and record.ndim == 1):
        return bytes(record)
    if (fields := compared_fields(kind, hashed=False)) is not None:
        return (_FIELDS, compared_class(kind), *map(hashable, fields(record)))
    raise TypeError(
        f"a {kind.__qualname__} is not hashable, and what makes two of them equal is not known. "
        "Pass a key function that gives a hashable value"
    )
