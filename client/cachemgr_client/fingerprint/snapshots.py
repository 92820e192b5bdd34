"""What some containers held, to be compared by identity with what they hold now."""

import functools
import sys
from collections import deque
from collections.abc import Callable, Iterable
from operator import attrgetter, is_
from typing import Any

LARGE = 50_000  # elements, which take about a millisecond to look through
_WORD = tuple.__itemsize__
# After the header of any object, a list and a dict both have a length, and then the field that is wanted.
_FIELD = object.__basicsize__ + _WORD


class Snapshot:
    """Of any number of containers, whose elements `read` gives."""

    def __init__(self, read: Callable[[Any], Iterable[Any]] | None = None) -> None:
        self._read = read
        self._containers: list[Any] = []
        self._lengths: list[int] = []
        self._items: list[Any] = []
        self._addresses: bytes | None = None

    def __len__(self) -> int:
        return len(self._lengths) + len(self._items)

    def add(self, containers: list[Any]) -> None:
        self._containers += containers
        if self._read is None:
            self._lengths += map(len, containers)
        self._gather(containers, self._items)
        self._addresses = None

    def _gather(self, containers: list[Any], items: list[Any]) -> list[Any]:
        deque(map(items.extend, map(self._read, containers) if self._read else containers), maxlen=0)
        return items

    def changed(self) -> bool:
        if self._read is None and list(map(len, self._containers)) != self._lengths:
            return True
        items = self._gather(self._containers, [])
        if len(items) != len(self._items):
            return True
        if len(items) <= LARGE or not _layout_is_known():
            return not all(map(is_, items, self._items))
        if self._addresses is None:
            self._addresses = bytes(_addresses(self._items))
        return not self._addresses.startswith(_addresses(items))


class LargeDict:
    """Up to Python 3.13 a dict counts its changes, so an untouched one need not be looked through."""

    def __init__(self, live: dict[Any, Any]) -> None:
        self._live = live
        self._version = _version(live) if sys.version_info < (3, 14) and _layout_is_known() else None
        self._parts = Snapshot(), Snapshot(dict.values)
        for part in self._parts:
            part.add([live])

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def changed(self) -> bool:
        version = None if self._version is None else _version(self._live)
        if version is not None and version == self._version:
            return False
        if any(part.changed() for part in self._parts):
            return True
        self._version = version
        return False


class Contents:
    """The containers under one variable."""

    def __init__(self) -> None:
        self._elements, self._values = Snapshot(), Snapshot(dict.values)
        self._slots: dict[tuple[str, ...], Snapshot] = {}
        self._parts: list[Snapshot | LargeDict] = [self._elements, self._values]

    @property
    def large(self) -> bool:
        return sum(map(len, self._parts)) > LARGE

    def add(self, containers: list[Any], *, dicts: bool) -> None:
        if dicts and len(containers) == 1 and 2 * len(containers[0]) > LARGE:
            self._parts.append(LargeDict(containers[0]))
            return
        self._elements.add(containers)
        if dicts:
            self._values.add(containers)

    def add_slots(self, owners: list[Any], names: tuple[str, ...]) -> None:
        if names not in self._slots:
            self._slots[names] = Snapshot(attrgetter(*names, "__class__"))
            self._parts.append(self._slots[names])
        self._slots[names].add(owners)

    def changed(self) -> bool:
        return any(part.changed() for part in self._parts)


def _addresses(items: list[Any]) -> Any:
    """The memory that holds the pointers of a list, which no other thread may have."""
    import ctypes

    start = ctypes.c_void_p.from_address(id(items) + _FIELD).value or 0
    return (ctypes.c_char * (len(items) * _WORD)).from_address(start)


def _version(live: dict[Any, Any]) -> int:
    import ctypes

    return ctypes.c_uint64.from_address(id(live) + _FIELD).value


@functools.cache
def _layout_is_known() -> bool:
    """Whether this is a CPython whose lists and dicts are laid out as those of 3.11 to 3.15 are."""
    import importlib.util

    known = sys.implementation.name == "cpython" and list.__basicsize__ == _FIELD + 2 * _WORD and _WORD == 8
    return known and sys.version_info < (3, 16) and importlib.util.find_spec("_ctypes") is not None
