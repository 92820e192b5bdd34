"""Noticing that something reached by a fingerprint has changed, mostly without digesting it again.

Snapshots are compared by identity. Equality would run the user's `__eq__`, and takes 1 for 1.0.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from typing import Any

from .attributes import attribute_of
from .snapshots import LARGE, Contents
from .tokens import MISSING

_CONTAINERS = (list, set, dict)
_DATA = (str, int, float, bytes, type(None), tuple, frozenset, *_CONTAINERS)


class Watch:
    def __init__(self) -> None:
        self.mutable = False  # whether some value can be changed in place
        self.has_properties = False
        self.filled_with_data = True  # and with no object, such as a model, that would take long to read
        self._bindings: list[tuple[Mapping[str, Any], str, Any, str]] = []
        self._attributes: list[tuple[object, str, Any, str]] = []
        self._namespaces: list[tuple[Mapping[str, Any], int, frozenset[str], Container[str], str]] = []
        self._contents: defaultdict[str, Contents] = defaultdict(Contents)
        self._probes: list[tuple[Callable[[], object], object, str]] = []
        self._large_probes: list[tuple[Callable[[], object], object, str]] = []
        self._unfilled: dict[tuple[int, str], tuple[Mapping[str, Any], str]] = {}
        self._filled: list[Watch] = []

    @property
    def large(self) -> bool:
        return bool(self._large_probes) or any(each.large for each in self._contents.values())

    def binding(self, namespace: Mapping[str, Any], key: str, name: str) -> None:
        self._bindings.append((namespace, key, namespace.get(key, MISSING), name))

    def attribute(self, owner: object, key: str, name: str) -> None:
        self._attributes.append((owner, key, attribute_of(owner, key), name))

    def additions(self, namespace: Mapping[str, Any], harmless: Container[str], name: str) -> None:
        self._namespaces.append((namespace, len(namespace), frozenset(namespace), harmless, name))

    def contents(self, live: Collection[Any], name: str) -> None:
        """Watch a builtin container, or a view of one. All under one name are compared in one pass."""
        self.all_contents([live], name, dicts=False)

    def all_contents(self, containers: list[Any], name: str, *, dicts: bool) -> None:
        if containers:
            self.mutable = True
            self._contents[name].add(containers, dicts=dicts)

    def all_slots(self, owners: list[Any], slots: tuple[str, ...], name: str) -> None:
        if slots:
            self.mutable = True
            self._contents[name].add_slots(owners, slots)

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
        """`skim` does not look inside large values.

        A special attribute is named last: a library fills those by itself, while the step changes another.
        """
        special = None
        for name in self._changes(skim):
            if not name.endswith("__"):
                return name
            special = special or name
        return special

    def _changes(self, skim: bool) -> Iterator[str]:
        name = ""
        try:
            for namespace, key, value, name in self._bindings:
                if namespace.get(key, MISSING) is not value:
                    yield name
            for owner, key, value, name in self._attributes:
                if attribute_of(owner, key) is not value:
                    yield name
            for namespace, length, keys, harmless, name in self._namespaces:
                if len(namespace) != length:
                    for key in namespace.keys() - keys:
                        if key not in harmless:
                            yield f"{name}.{key}"
            for name, contents in self._contents.items():
                if not (skim and contents.large) and contents.changed():
                    yield name
            for measure, expected, name in self._probes if skim else self._probes + self._large_probes:
                if measure() != expected:
                    yield name
        except Exception:  # it is changing under another thread, or has become unreadable
            yield name
