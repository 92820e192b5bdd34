"""Columns of values to nodes."""

import sys
from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

from cachemgr_client.codec import classes, nodes, standard, tables
from cachemgr_client.codec.nodes import NeedsPickle, Packed, Traits, packed

_SEQUENCES: dict[type, int] = {
    tuple: nodes.TUPLES,
    list: nodes.LISTS,
    set: nodes.SETS,
    frozenset: nodes.FROZENSETS,
}

# Splitting by field pays for many narrow records near the top. Anywhere else it makes tiny columns.
_MIN_ROWS = 4
_MAX_FIELDS = 256
_MAX_FIELD_DEPTH = 6

# A cycle, or an object shared along very many paths, runs into one of these; pickle keeps both.
_MAX_DEPTH = 100
_MAX_COLUMNS = 100_000
_MAX_REPEATS_NEAR_TOP = 1 << 25
_MAX_REPEATS = 1 << 20


class _Tangled(Exception):
    """The values are too deep, cyclic or shared to be written out as a tree."""


class Encoder:
    def __init__(self, job_classes: Mapping[str, type]) -> None:
        self.traits = Traits()
        self._names = classes.names_of(job_classes)
        self._classes = job_classes
        self._buffers: list[memoryview] = []
        self._columns = 0

    @cached_property
    def _dumps(self) -> Callable[[list[Any]], bytes]:
        from cachemgr_client.codec.pickling import Pickling

        return Pickling(self._classes, self._names, self.traits).dumps

    def frame(self, *columns: list[Any]) -> tuple[bytes, list[memoryview]]:
        """The body and buffers for a column of records, or for the columns of their fields."""
        roots = [self._root(column) for column in columns]
        buffers, self._buffers = self._buffers, []
        return b"".join(roots[0] if len(roots) == 1 else packed(nodes.FIELDS, packed(*roots))), buffers

    def _root(self, values: list[Any]) -> Packed:
        self._columns = 0
        kept = len(self._buffers)
        try:
            return self._column(values, 0)
        except (_Tangled, RecursionError):
            del self._buffers[kept:]
        return packed(nodes.PICKLED, self._dumps(values))

    def _column(self, values: list[Any], depth: int) -> Packed:
        kinds = set(map(type, values))
        if kinds <= nodes.ATOM_TYPES:
            return packed(nodes.ATOMS, values)
        self._columns += 1
        if depth > _MAX_DEPTH or self._columns > _MAX_COLUMNS:
            raise _Tangled
        if len(kinds) > 1:
            return self._mixed(values, depth)
        kept = len(self._buffers)
        try:
            return self._of_one_type(kinds.pop(), values, depth + 1)
        except NeedsPickle:
            del self._buffers[kept:]
        return packed(nodes.PICKLED, self._dumps(values))

    def _mixed(self, values: list[Any], depth: int) -> Packed:
        kinds = list(map(type, values))
        others = [kind for kind in dict.fromkeys(kinds) if kind not in nodes.ATOM_TYPES]
        numbers = dict.fromkeys(nodes.ATOM_TYPES, 0) | {kind: n for n, kind in enumerate(others, 1)}
        choices = list(map(numbers.__getitem__, kinds))
        groups: list[list[Any]] = [[] for _ in range(len(others) + 1)]
        for choice, value in zip(choices, values, strict=True):
            groups[choice].append(value)
        return packed(nodes.MIXED, choices, packed(*(self._column(group, depth) for group in groups)))

    def _of_one_type(self, kind: type, values: list[Any], depth: int) -> Packed:
        if kind is dict:
            return self._dicts(values, depth)
        if kind in _SEQUENCES:
            return self._sequences(kind, values, depth)
        # These are copied as they are taken apart, which hides their sharing from `_lengths`.
        if isinstance(values[0], dict | deque):
            _lengths(values, depth)
        elif depth > 3 and len(values) > _MAX_REPEATS and kind in self._names:
            _refuse_repeats(values, [1] * len(values), _MAX_REPEATS)
        if standard.is_standard(kind):
            parts = list(map(standard.parts_of(kind), values))
            return packed(nodes.STANDARD, kind.__name__, self._sequences(tuple, parts, depth))
        if kind in self._names:
            return self._instances(kind, values, depth)
        numpy = sys.modules.get("numpy")
        if numpy is None or not (kind is numpy.ndarray or issubclass(kind, numpy.generic)):
            raise NeedsPickle
        from cachemgr_client.codec import arrays

        if kind is not numpy.ndarray:
            return packed(nodes.SCALARS, self._column(arrays.scalars_as_arrays(kind, values), depth))
        parts = [arrays.take_apart(array, self._buffers) for array in values]
        return packed(nodes.ARRAYS, self._column(parts, depth))

    def _sequences(self, kind: type, values: list[Any], depth: int) -> Packed:
        lengths = _lengths(values, depth)
        if kind is set or kind is frozenset:
            values = [self._in_order(members, depth) for members in values]
        elements = list(chain.from_iterable(values))
        width = lengths[0]
        if kind is tuple and _is_table(len(values), width, depth) and lengths.count(width) == len(values):
            fields = [self._column(elements[position::width], depth) for position in range(width)]
            return packed(nodes.FIELDS, packed(*fields))
        return packed(_SEQUENCES[kind], lengths, self._column(elements, depth))

    def _dicts(self, values: list[dict[Any, Any]], depth: int) -> Packed:
        names = list(values[0])
        if _is_table(len(values), len(names), depth):
            if len(values) * len(names) > _most_repeats(depth):
                _lengths(values, depth)
            if (columns := tables.columns_of(values, names)) is not None:
                fields = [each if isinstance(each, Packed) else self._column(each, depth) for each in columns]
                return packed(nodes.ROWS, names, packed(*fields))
        lengths = _lengths(values, depth)
        if len(values) >= _MIN_ROWS and (atoms := tables.atoms_of(values, sum(lengths))):
            return packed(nodes.DICTS, lengths, *atoms)
        keys = list(chain.from_iterable(values))
        held = list(chain.from_iterable(map(dict.values, values)))
        return packed(nodes.DICTS, lengths, self._column(keys, depth), self._column(held, depth))

    def _instances(self, kind: type, values: list[Any], depth: int) -> Packed:
        tag = classes.tag_of(kind)
        if tag == nodes.ENUMS:
            content: Any = classes.member_names(kind, values)
        elif tag == nodes.DATACLASSES:
            content = self._dicts(classes.states_of(kind, values), depth)
        elif tag == nodes.NAMED_TUPLES:
            content = self._sequences(tuple, list(map(classes.elements_of, values)), depth)
        else:
            raise NeedsPickle
        self.traits.classes = True
        return packed(tag, self._names[kind], content)

    def _in_order(self, members: set[Any], depth: int) -> list[Any]:
        """A set's members in an order that owes nothing to the hash seed."""
        kinds = set(map(type, members))
        if len(members) < 2 or kinds in ({str}, {int}, {bytes}):
            return sorted(members)

        def encoded(member: Any) -> bytes:
            columns = self._columns  # a large set is not a tangle
            node = self._column([member], depth)
            self._columns = columns
            return b"".join(node)

        return sorted(members, key=encoded)


def _is_table(rows: int, width: int, depth: int) -> bool:
    return rows >= _MIN_ROWS and depth <= _MAX_FIELD_DEPTH and 0 < width <= _MAX_FIELDS


def _most_repeats(depth: int) -> int:
    return _MAX_REPEATS_NEAR_TOP if depth <= 3 else _MAX_REPEATS


def _lengths(containers: list[Any], depth: int) -> list[int]:
    lengths = list(map(len, containers))
    _refuse_repeats(containers, lengths, _most_repeats(depth))
    return lengths


def _refuse_repeats(containers: list[Any], lengths: list[int], limit: int) -> None:
    total = sum(lengths)
    if total > limit and total - sum(dict(zip(map(id, containers), lengths, strict=True)).values()) > limit:
        raise _Tangled
