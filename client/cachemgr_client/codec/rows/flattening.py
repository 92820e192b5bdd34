"""A value as what msgpack packs exactly: atoms, lists, dicts and marks.

Left to itself, msgpack takes a bytearray for bytes, and follows a much-shared list for ever.
"""

import sys
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any

from blake3 import blake3

from cachemgr_client.codec import classes, nodes, standard
from cachemgr_client.codec.nodes import ATOM_TYPES, NeedsPickle
from cachemgr_client.codec.rows import marks

_MAX_DEPTH = 100
_MAX_ELEMENTS = 1 << 20
"""In a key. Shared elements count each time, so that sharing cannot decide how a key is made."""

_PLAIN = ATOM_TYPES | {list, tuple, dict}
_all_atoms = ATOM_TYPES.issuperset
_SEQUENCES = {tuple: marks.TUPLE_MARK, set: marks.mark(marks.SET), frozenset: marks.mark(marks.FROZENSET)}
_DICT, _ARRAY, _SCALAR, _SHARED, _AGAIN = map(
    marks.mark, (marks.DICT, marks.ARRAY, marks.SCALAR, marks.SHARED, marks.AGAIN)
)

Shape = tuple[Any, Callable[[Any], Collection[Any]]]
"""The mark of a class, and what gives the parts of an instance."""


def is_plain(values: list[Any], *, unshared: bool = False) -> bool:
    """Whether they can be packed as they are. It looks at a level at a time, at the speed of `map`."""
    room = _MAX_ELEMENTS
    seen: set[int] = set()
    for _ in range(_MAX_DEPTH // 2):
        kinds = set(map(type, values))
        if kinds <= ATOM_TYPES:
            return True
        if not kinds <= _PLAIN:
            return False
        if not kinds.isdisjoint(ATOM_TYPES):
            values = [value for value in values if type(value) not in ATOM_TYPES]
        if unshared:
            expected = len(seen) + len(values)
            seen.update(map(id, values))
            if len(seen) < expected:
                return False
        elif (room := room - sum(map(len, values))) < 0:
            return False
        if dict in kinds:
            mixed = list in kinds or tuple in kinds
            dicts = [value for value in values if type(value) is dict] if mixed else values
            if not _all_atoms(map(type, chain.from_iterable(dicts))):
                return False
            others = [value for value in values if type(value) is not dict] if mixed else ()
            values = list(chain.from_iterable(chain(map(dict.values, dicts), others)))
        else:
            values = list(chain.from_iterable(values))
    return False


class Shapes(dict[type, Shape]):
    """How each class comes apart. A look-up raises `NeedsPickle` for one that does not."""

    def __init__(self, instance_mark: Callable[[type], Any]) -> None:
        self._instance_mark = instance_mark

    def __missing__(self, kind: type) -> Shape:
        self[kind] = shape = self._shape(kind)
        return shape

    def _shape(self, kind: type) -> Shape:
        if standard.is_standard(kind):
            return marks.mark(marks.STANDARD, kind.__name__.encode()), standard.parts_of(kind)
        numpy = sys.modules.get("numpy")
        if numpy is not None and (kind is numpy.ndarray or issubclass(kind, numpy.generic)):
            from cachemgr_client.codec import arrays

            return (_ARRAY, arrays.whole_parts) if kind is numpy.ndarray else (_SCALAR, arrays.scalar_parts)
        match classes.tag_of(kind):
            case nodes.ENUMS:
                return self._instance_mark(kind), lambda member: classes.member_names(kind, [member])
            case nodes.DATACLASSES:
                return self._instance_mark(kind), lambda value: classes.states_of(kind, [value])
            case nodes.NAMED_TUPLES:
                return self._instance_mark(kind), classes.elements_of
        raise NeedsPickle


class Flattener:
    """Raises `NeedsPickle` for a value that is cyclic, very deep or of a type that it does not know."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes

    def flatten(self, value: Any, depth: int) -> Any:
        """Of anything but an atom."""
        kind = type(value)
        if depth > _MAX_DEPTH:
            raise NeedsPickle
        if kind is dict:
            if not _all_atoms(map(type, value)):
                return [_DICT, *self._each(list(chain.from_iterable(value.items())), depth)]
            held = value.values()
            flat = self._each(held, depth)
            return value if flat is held else dict(zip(value, flat, strict=True))
        if kind is list:
            return self._each(value, depth)
        if kind is tuple:
            return [marks.TUPLE_MARK, *self._each(value, depth)]
        if kind is set or kind is frozenset:
            return [_SEQUENCES[kind], *self._members(self._each(value, depth))]
        mark, parts_of = self._shapes[kind]
        if mark is _ARRAY:
            data, writable, *layout = parts_of(value)
            return [mark, *self._contents(data, writable), *self._each(layout, depth)]
        return [mark, *self._each(parts_of(value), depth)]

    def _each(self, values: Collection[Any], depth: int) -> Collection[Any]:
        if _all_atoms(map(type, values)):
            return values
        depth += 1
        return [value if type(value) in ATOM_TYPES else self.flatten(value, depth) for value in values]

    def _members(self, flats: Collection[Any]) -> Collection[Any]:
        return flats

    def _contents(self, data: bytes | memoryview, writable: bool) -> list[Any]:
        return [data, writable]


class KeyFlattener(Flattener):
    """The outcome owes nothing to the hash seed, or to which objects are shared."""

    def record(self, record: Any) -> Any:
        self._room = _MAX_ELEMENTS
        return record if type(record) in ATOM_TYPES else self.flatten(record, 0)

    def _each(self, values: Collection[Any], depth: int) -> Collection[Any]:
        self._room -= len(values)
        if self._room < 0:
            raise NeedsPickle
        return Flattener._each(self, values, depth)

    def _members(self, flats: Collection[Any]) -> Collection[Any]:
        if set(map(type, flats)) in ({str}, {int}):
            return sorted(flats)
        return sorted(flats, key=marks.packer("surrogatepass"))

    def _contents(self, data: bytes | memoryview, writable: bool) -> list[Any]:
        return [blake3(data).digest()]  # an array is writable once it has passed between stages


class ValueFlattener(Flattener):
    """An object that a value holds twice is written once, and comes back as one object."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__(shapes)
        self._met: dict[int, Any] = {}  # which keeps each alive, so that no other takes its id
        self._finished: set[int] = set()
        self._numbers: dict[int, int] = {}

    def row(self, value: Any) -> tuple[int, Any]:
        """The form of the row, and its content."""
        flat = self.flatten(value, 0)
        if not self._numbers:
            return marks.TREE, flat
        self._finished.clear()  # a second pass knows which objects to number
        return marks.GRAPH, self.flatten(value, 0)

    def flatten(self, value: Any, depth: int) -> Any:
        identity = id(value)
        if identity in self._finished:
            return [_AGAIN, self._numbers.setdefault(identity, len(self._numbers))]
        flat = Flattener.flatten(self, value, depth)
        self._met[identity] = value
        self._finished.add(identity)
        return [_SHARED, self._numbers[identity], flat] if identity in self._numbers else flat
