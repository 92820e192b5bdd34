"""The keys of wide operations: which of them are one key, and where each belongs."""

import math
import numbers
from collections import Counter, OrderedDict, UserList, deque
from collections.abc import Hashable, Iterable, Mapping, Set
from itertools import chain, repeat
from types import MappingProxyType
from typing import Any
from zlib import crc32

from cachemgr_client.codec.equality import compared_class, compared_fields
from cachemgr_client.codec.key_hashing import KeyHasher, is_nan

_NEVER_NAN = frozenset({str, int, bool, bytes, type(None)})
_SCRAMBLE = bytes(pow(3, byte, 257) - 1 for byte in range(256))  # a permutation: 3 is a primitive root

# What starts the tuple that stands for a container. No data holds such text by chance.
_LIST, _DICT, _DEQUE, _FIELDS = (f"\0\uf8ffcachemgr {kind}" for kind in ("list", "dict", "deque", "fields"))
_MAPPING_EQUALITY = (dict.__eq__, OrderedDict.__eq__, Counter.__eq__, Mapping.__eq__, MappingProxyType.__eq__)


def _two_checksums(data: bytes) -> int:
    """A CRC is linear, so a second one says something new only of bytes that were scrambled first."""
    return crc32(data) << 32 | crc32(data.translate(_SCRAMBLE))


_NARROW, _WIDE = KeyHasher(crc32, "I"), KeyHasher(_two_checksums, "Q")


def key_hashes(keys: list[Any]) -> list[int]:
    """A 32-bit hash of each key: the same for equal keys, in any process and any list."""
    return _NARROW.hashes(keys)


def key_codes(keys: list[Any]) -> list[int]:
    """Like `key_hashes`, in 64 bits. Keys whose equality cannot be seen through all have one code."""
    return _WIDE.hashes(keys)


def canonical_key(key: Any) -> Any:
    """The key with each NaN in it replaced by `math.nan`, which a dict finds by identity."""
    if type(key) in _NEVER_NAN:
        return key
    if not isinstance(key, tuple | frozenset):
        return math.nan if is_nan(key) else key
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
        return record if record == record else math.nan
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
    kind: type = type(record)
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
