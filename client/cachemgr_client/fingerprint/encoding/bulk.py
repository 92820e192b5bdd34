"""The tokens of many small values at once, a level at a time, so that the loops run in C.

They are the tokens that the encoder would give one by one. Whatever could depend on the order in which values
are met (a cycle, a class not seen before) is left to the encoder.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, compress, pairwise, repeat
from operator import attrgetter, is_
from typing import Any

from ..kinds import Kind, kind_of
from ..reach import Reach
from ..tokens import SCALARS, Node, Scope, Token, in_order, seal_each
from ..watch import Watch
from .values import expand, skipped_in

BATCH = 512
_MAX_LENGTH = 256
_MAX_DEPTH = 8
_CONTAINERS = (tuple, list, dict, set, frozenset)


class NotPlain(Exception):
    pass


class Bulk:
    """For one scope. `known` gives the token of a value that the encoder has finished, or raises NotPlain."""

    def __init__(self, walk: Reach, scope: Scope, known: Callable[[object], Token], cyclic: set[int]) -> None:
        self._walk, self._scope, self._known = walk, scope, known
        self._cyclic = cyclic
        self._done: dict[int, Token] = {}
        self._alive: list[Any] = []  # so that no other value takes an id

    def tokens(self, values: Sequence[Any], name: str, watch: Watch | None) -> Sequence[Token] | None:
        self._name, self._watch = name, watch
        try:
            return self._level(values, _MAX_DEPTH)
        except (NotPlain, AttributeError):  # the latter for an empty slot
            return None

    def _level(self, values: Sequence[Any], depth: int) -> Sequence[Token]:
        types = list(map(type, values))
        others = set(types) - SCALARS
        if not others:
            return values
        if not depth:
            raise NotPlain
        for cls in others:
            alike = list(compress(values, map(is_, types, repeat(cls))))
            new = dict(zip(map(id, alike), alike, strict=True))
            for at in self._done.keys() & new.keys():
                del new[at]
            if not new.keys().isdisjoint(self._cyclic):
                raise NotPlain
            if items := list(new.values()):
                self._done.update(zip(new, self._of_class(cls, items, depth - 1), strict=True))
                self._alive += items
        return list(map(self._done.get, map(id, values), values))

    def _of_class(self, cls: type, items: list[Any], depth: int) -> list[Token]:
        if cls in _CONTAINERS:
            if max(map(len, items)) > _MAX_LENGTH:
                return list(map(self._known, items))
            return self._containers(cls, items, depth)
        kind = kind_of(cls)
        if kind.name == "instance" and not (kind.may_fill or kind.rule) and kind.base in (None, tuple):
            return self._instances(cls, kind, items, depth)
        if kind.name == "reduced" and kind.immutable and not callable(items[0]):
            return self._immutables(cls, items, depth)
        return list(map(self._known, items))

    def _containers(self, cls: type, items: list[Any], depth: int) -> list[Token]:
        if cls is dict:
            rows = self._rows([(*item, *item.values()) for item in items], depth)
        elif cls in (set, frozenset):
            rows = list(map(in_order, self._rows(list(map(tuple, items)), depth)))
        else:
            rows = self._rows(items, depth)
        if self._watch and cls in (list, dict, set):
            self._watch.all_contents(items, self._name, dicts=cls is dict)
        return seal_each(repeat(cls.__name__), rows)

    def _rows(self, rows: Sequence[Sequence[Any]], depth: int) -> Sequence[Sequence[Token]]:
        values = list(chain.from_iterable(rows))
        tokens = self._level(values, depth)
        if tokens is values:
            return rows
        return [tokens[start:stop] for start, stop in pairwise(accumulate(map(len, rows), initial=0))]

    def _instances(self, cls: type, kind: Kind, items: list[Any], depth: int) -> list[Token]:
        """Records: named tuples, and instances with the same attributes in a dict or in slots."""
        own = self._known(cls)
        namespaces: list[Any] = list(map(vars, items)) if cls.__dictoffset__ else []
        names = list(namespaces[0] if namespaces else kind.slots)
        if (
            (namespaces and (kind.slots or set(map(tuple, namespaces)) != {tuple(names)}))
            or bool(names) == (kind.base is tuple)
            or any("__getattribute__" in vars(base) for base in cls.__mro__ if base not in (object, tuple))
            or hasattr(cls, "__getattr__")
            or any(
                name in skipped_in(cls, self._scope) or name.startswith(("__", "_attrs")) for name in names
            )
        ):
            raise NotPlain
        if kind.base is tuple:
            fields = self._rows(list(map(tuple, map(tuple.__iter__, items))), depth)
            rows: Any = zip(repeat(own), seal_each(repeat("tuple"), fields))
        else:
            if namespaces:
                values: list[Any] = list(map(tuple, map(dict.values, namespaces)))
            else:
                values = list(zip(*(map(attrgetter(name), items) for name in names), strict=True))
            rows = ((*row, own) for row in self._rows(values, depth))
        if self._watch:
            self._watch.all_contents(namespaces, self._name, dicts=True)
            self._watch.all_slots(items, kind.slots, self._name)
        return seal_each(repeat(("instance", names)), rows)

    def _immutables(self, cls: type, items: list[Any], depth: int) -> list[Token]:
        """Dates, decimals and the like."""
        self._known(cls)
        nodes = [expand(item, self._name, self._scope, None, self._walk) for item in items]
        if any(type(node) is not Node or node.copied for node in nodes):
            raise NotPlain
        return seal_each((node.tag for node in nodes), self._rows([node.children for node in nodes], depth))
