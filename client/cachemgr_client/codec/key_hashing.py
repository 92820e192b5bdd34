"""Hashes of keys that hold across processes: keys that meet in a dict have the same one.

They decide partitions, so they are part of the stored format. Where equality cannot be seen through,
the hash is coarser, which costs balance and never an answer.
"""

import enum
import math
import numbers
import struct
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

from cachemgr_client.codec.equality import compared_fields, own_hash_with
from cachemgr_client.codec.nodes import int_bytes

_INT64 = struct.Struct("<q").pack
_DOUBLE = struct.Struct("<d").pack
_HUGE_FROM = 10**400  # past every float, and short of the Decimals that take minutes to expand


class _Hash(int):
    """Already a hash of ours, so that a key which stands in for a string meets that string."""


class KeyHasher:
    """`checksum` hashes bytes to a number that `struct` packs as `code`."""

    def __init__(self, checksum: Callable[[bytes], int], code: str) -> None:
        self._checksum = checksum
        self._code = code
        self._none, self._nan, self._huge, self._opaque = map(
            checksum, (b"\0none", b"\0nan", b"\0huge", b"\0opaque")
        )
        self._hasher = lru_cache(maxsize=256)(self._choose)

    def hashes(self, keys: list[Any]) -> list[int]:
        kinds = set(map(type, keys))
        try:
            if kinds == {str}:
                return list(map(self._checksum, map(str.encode, keys)))
            if kinds == {int}:
                return list(map(self._checksum, map(_INT64, keys)))
        except (UnicodeEncodeError, struct.error):
            pass
        if kinds == {tuple} and len(keys) > len(keys[0]) > 0 and len(set(map(len, keys))) == 1:
            width, elements = len(keys[0]), list(chain.from_iterable(keys))
            columns = [self.hashes(elements[position::width]) for position in range(width)]
            return list(map(self._checksum, map(struct.Struct(f">{width}{self._code}").pack, *columns)))
        return list(map(self._hash, keys))

    def _hash(self, key: Any) -> int:
        return self._hasher(key.__class__)(key)

    def _choose(self, kind: type) -> Callable[[Any], int]:
        """By the class's `__eq__`, so a subclass hashes as its base until it redefines equality."""
        equality: Any = kind.__eq__
        if kind is type(None):
            return lambda key: self._none
        if builtin := self._by_equality().get(equality):
            return builtin
        if kind.__module__ == "numpy" and issubclass(kind, sys.modules["numpy"].generic):
            return self._numpy
        if kind.__name__ == "NaTType":
            return lambda key: self._nan
        for module, name, hasher in self._by_class():
            base: Any = getattr(sys.modules.get(module), name, None)
            # pandas redefines equality on its times, but keeps it true to the standard ones.
            if base and issubclass(kind, base) and (equality is base.__eq__ or _is_pandas(kind)):
                return hasher
        if issubclass(kind, enum.Enum) and equality is object.__eq__:
            return lambda key: self._hash(key._value_ if isinstance(key, enum.Flag) else key._name_)
        if (fields := compared_fields(kind, hashed=True)) is not None:
            return lambda key: self._combine(list(map(self._field, fields(key))))
        if (own := own_hash_with(kind, lambda value: _Hash(self._hash(value)))) is not None:
            return lambda key: int(code) if type(code := own(key)) is _Hash else self._hash(code)
        return lambda key: self._opaque

    def _by_equality(self) -> dict[Any, Callable[[Any], int]]:
        return {
            str.__eq__: self._text,
            int.__eq__: lambda key: self._integer(int.__index__(key)),
            float.__eq__: self._float,
            complex.__eq__: self._complex,
            bytes.__eq__: self._checksum,
            memoryview.__eq__: lambda key: self._checksum(key.tobytes()),
            tuple.__eq__: lambda key: self._tuple(tuple.__iter__(key)),
            frozenset.__eq__: lambda key: self._combine(sorted(set(map(self._hash, key)))),
            range.__eq__: lambda key: self._tuple((*key[:2], *key[-1:])),
        }

    def _by_class(self) -> list[tuple[str, str, Callable[[Any], int]]]:
        return [
            ("decimal", "Decimal", self._exact),
            ("fractions", "Fraction", self._exact),
            ("datetime", "date", lambda key: self._integer(_moment(key))),
            ("datetime", "datetime", lambda key: self._integer(_moment(key))),
            ("datetime", "time", lambda key: self._integer(_time_of_day(key))),
            ("datetime", "timedelta", lambda key: self._integer(_microseconds(key))),
            ("uuid", "UUID", lambda key: self._integer(key.int)),
            ("pathlib", "PurePath", lambda key: self._text(str(key).lower())),
            ("ipaddress", "IPv4Address", lambda key: self._integer(int(key))),
            ("ipaddress", "IPv6Address", lambda key: self._integer(int(key))),
        ]

    def _combine(self, hashes: list[int]) -> int:
        # Big-endian: a CRC over a little-endian CRC cancels part of it.
        return self._checksum(struct.pack(f">{len(hashes)}{self._code}", *hashes))

    def _tuple(self, key: Iterable[Any]) -> int:
        return self._combine(list(map(self._hash, key)))

    def _field(self, value: Any) -> int:
        """A dataclass with its own `__hash__` may compare a set, which equals a frozenset."""
        return self._hash(frozenset(value) if isinstance(value, set) else value)

    def _text(self, key: str) -> int:
        return self._checksum(str.encode(key, "utf-8", "surrogatepass"))

    def _integer(self, key: int) -> int:
        if -(1 << 63) <= key < 1 << 63:
            return self._checksum(_INT64(key))
        return self._checksum(int_bytes(key)) if -_HUGE_FROM < key < _HUGE_FROM else self._huge

    def _float(self, key: float) -> int:
        if key != key:
            return self._nan
        if math.isinf(key):
            return self._huge
        return self._integer(int(key)) if float.is_integer(key) else self._checksum(_DOUBLE(key))

    def _exact(self, key: Any) -> int:
        """A Decimal or a Fraction. Unless it is whole, it equals a float only if it converts to it."""
        if is_nan(key):
            return self._nan
        if not -_HUGE_FROM < key < _HUGE_FROM:
            return self._huge
        if key == int(key) or abs(int(key)) >= 1 << 53:
            return self._integer(int(key))
        return self._float(float(key))

    def _complex(self, key: complex) -> int:
        if key != key:
            return self._nan
        real = self._float(key.real)
        return self._combine([real, self._float(key.imag)]) if key.imag else real

    def _numpy(self, key: Any) -> int:
        if key.dtype.kind in "mM":
            if key != key:
                return self._nan
            return self._hash(key.astype(f"{key.dtype.kind}8[us]").item())
        if key.dtype.kind in "SU":
            return self._text(key) if isinstance(key, str) else self._checksum(key)
        plain = key.item()
        if type(plain) is not type(key):
            return self._hash(plain)
        return self._complex(complex(key))  # a long double, which a dict hashes as the nearest float


def is_nan(value: Any) -> bool:
    if not isinstance(value, numbers.Number):
        return False
    return bool(value.is_nan() if hasattr(value, "is_nan") else value != value)


def _moment(key: Any) -> int:
    """In microseconds. A date counts as its midnight, because a NumPy day may equal either."""
    seconds, micro = key.toordinal() * 86400, 0
    if hasattr(key, "hour"):
        seconds, micro = seconds + key.hour * 3600 + key.minute * 60 + key.second, key.microsecond
        # Two times in one zone are equal whatever their folds, so the offset is that of the first.
        if offset := (key.replace(fold=0) if key.fold else key).utcoffset():
            micro -= _microseconds(offset)
    return int(seconds * 10**6 + micro)


def _time_of_day(key: Any) -> int:
    offset = key.utcoffset()
    micro = (key.hour * 3600 + key.minute * 60 + key.second) * 10**6 + key.microsecond
    return int(micro - (_microseconds(offset) if offset else 0))


def _microseconds(span: Any) -> int:
    return int((span.days * 86400 + span.seconds) * 10**6 + span.microseconds)


def _is_pandas(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "pandas"
