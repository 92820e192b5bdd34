"""Noticing that something reached by a fingerprint has changed, mostly without digesting it again.

Snapshots are compared by identity. Equality would run the user's `__eq__`, and takes 1 for 1.0.
"""

from collections.abc import Callable, Collection, Container, Mapping
from itertools import chain
from operator import is_
from typing import Any

from .attributes import attribute_of
from .tokens import MISSING, SCALARS

LARGE = 50_000  # elements, which take about a millisecond to look through
_CONTAINERS = (list, set, dict)
_DATA = (*SCALARS, tuple, frozenset, *_CONTAINERS)


def _is_large(lengths: list[int], items: list[Any]) -> bool:
    return len(lengths) + len(items) > LARGE


class Watch:
    def __init__(self) -> None:
        self.mutable = False  # whether some value can be changed in place
        self.has_properties = False
        self.filled_with_data = True  # and with no object, such as a model, that would take long to read
        self._bindings: list[tuple[Mapping[str, Any], str, Any, str]] = []
        self._attributes: list[tuple[object, str, Any, str]] = []
        self._namespaces: list[tuple[Mapping[str, Any], int, frozenset[str], Container[str], str]] = []
        self._contents: dict[str, tuple[list[Collection[Any]], list[int], list[Any]]] = {}
        self._probes: list[tuple[Callable[[], object], object, str]] = []
        self._large_probes: list[tuple[Callable[[], object], object, str]] = []
        self._unfilled: dict[tuple[int, str], tuple[Mapping[str, Any], str]] = {}
        self._filled: list[Watch] = []

    @property
    def large(self) -> bool:
        return bool(self._large_probes) or any(_is_large(*each[1:]) for each in self._contents.values())

    def binding(self, namespace: Mapping[str, Any], key: str, name: str) -> None:
        self._bindings.append((namespace, key, namespace.get(key, MISSING), name))

    def attribute(self, owner: object, key: str, name: str) -> None:
        self._attributes.append((owner, key, attribute_of(owner, key), name))

    def additions(self, namespace: Mapping[str, Any], harmless: Container[str], name: str) -> None:
        self._namespaces.append((namespace, len(namespace), frozenset(namespace), harmless, name))

    def contents(self, live: Collection[Any], name: str) -> None:
        """Watch a builtin container, or a view of one. All under one name are compared in one pass."""
        self.mutable = True
        if name not in self._contents:
            self._contents[name] = ([], [], [])
        containers, lengths, items = self._contents[name]
        containers.append(live)
        lengths.append(len(live))
        items.extend(live)

    def probe(self, measure: Callable[[], object], expected: object, name: str, size: int) -> None:
        self.mutable = True
        (self._large_probes if size > LARGE else self._probes).append((measure, expected, name))

    def setting(self, read: Callable[[], object], name: str) -> None:
        self._probes.append((read, read(), name))

    def cached_property(self, namespace: Mapping[str, Any], key: str, name: str) -> None:
        if key not in namespace:
            self.has_properties = True
            self._unfilled[id(namespace), key] = namespace, name

    def accept_filled(self) -> list[str]:
        """Watch, one level deep, what cached properties have gained. Returns their names."""
        gained = []
        for place, (namespace, name) in list(self._unfilled.items()):
            key = place[1]
            if (value := namespace.get(key, MISSING)) is not MISSING:
                self._unfilled.pop(place, None)
                filled = Watch()
                filled.binding(namespace, key, name)
                if isinstance(value, _CONTAINERS):
                    filled.contents(value, name)
                if isinstance(value, dict):
                    filled.contents(value.values(), name)
                self.filled_with_data &= isinstance(value, _DATA)
                self._filled.append(filled)
                gained.append(name)
        return gained

    def change_in_filled(self) -> str | None:
        return next(filter(None, (filled.first_change() for filled in self._filled)), None)

    def first_change(self, *, skim: bool = False) -> str | None:
        """`skim` does not look inside large values."""
        name = None
        try:
            for namespace, key, value, name in self._bindings:
                if namespace.get(key, MISSING) is not value:
                    return name
            for owner, key, value, name in self._attributes:
                if attribute_of(owner, key) is not value:
                    return name
            for namespace, length, keys, harmless, name in self._namespaces:
                if len(namespace) != length:
                    for key in namespace.keys() - keys:
                        if key not in harmless:
                            return f"{name}.{key}"
            for name, (containers, lengths, items) in self._contents.items():
                if skim and _is_large(lengths, items):
                    continue
                if list(map(len, containers)) != lengths:
                    return name
                if not all(map(is_, chain.from_iterable(containers), items)):
                    return name
            for measure, expected, name in self._probes if skim else self._probes + self._large_probes:
                if measure() != expected:
                    return name
        except Exception:  # it is changing under another thread, or has become unreadable
            return name
        return None
