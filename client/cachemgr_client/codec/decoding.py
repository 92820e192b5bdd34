"""Nodes to columns of values. Unless pickle is allowed, a node chooses data and never code."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, chain, islice, pairwise, repeat
from typing import Any

from cachemgr_client.codec import classes, nodes, standard, tables
from cachemgr_client.codec.errors import Unreadable
from cachemgr_client.codec.nodes import Node

_SEQUENCES = {nodes.TUPLES: tuple, nodes.SETS: set, nodes.FROZENSETS: frozenset}


class Decoder:
    def __init__(self, job_classes: Mapping[str, type], buffers: list[memoryview], allow_pickle: bool):
        self._classes = job_classes
        self._buffers = dict(enumerate(buffers))
        self._allow_pickle = allow_pickle

    def pairs(self, node: Node) -> tuple[list[Any], list[Any]]:
        if node[0] != nodes.FIELDS:
            records = self.column(node)
            return [key for key, _ in records], [value for _, value in records]
        keys, values = map(self.column, node[1])
        _expect(len(keys) == len(values))
        return keys, values

    def column(self, node: Node) -> list[Any]:
        match node:
            case [nodes.ATOMS, list(values)]:
                return values
            case [nodes.FIELDS, fields]:
                return list(zip(*map(self.column, fields), strict=True))
            case [nodes.ROWS, list(names), fields] if len(names) == len(fields):
                return tables.rows_of(names, list(map(self.column, fields)))
            case [nodes.DICTS, lengths, keys, held]:
                keys = self.column(keys)
                return _cut(dict, zip(keys, self.column(held), strict=True), len(keys), lengths)
            case [nodes.LISTS, lengths, elements]:
                return _slices(self.column(elements), lengths)
            case [tag, lengths, elements] if tag in _SEQUENCES:
                elements = self.column(elements)
                return _cut(_SEQUENCES[tag], iter(elements), len(elements), lengths)
            case [nodes.MIXED, choices, groups]:
                columns = list(map(self.column, groups))
                values = list(map(next, map(list(map(iter, columns)).__getitem__, choices)))
                _expect(len(values) == len(choices) == sum(map(len, columns)))
                return values
            case [nodes.STANDARD, name, parts]:
                return list(map(standard.maker(name), self._column_of(tuple, parts)))
            case [nodes.NAMED_TUPLES | nodes.DATACLASSES | nodes.ENUMS as tag, name, content]:
                return self._instances(tag, name, content)
            case [nodes.ARRAYS, parts]:
                from cachemgr_client.codec import arrays

                return [arrays.put_together(row, self._buffers) for row in self._column_of(tuple, parts)]
            case [nodes.SCALARS, [nodes.ARRAYS | nodes.PICKLED, _] as holders]:
                holders = self.column(holders)
                _expect(all(array.ndim == 1 for array in holders))
                return list(chain.from_iterable(holders))
            case [nodes.PICKLED, bytes(data)]:
                if not self._allow_pickle:
                    raise Unreadable("the records are pickled, and allow_pickle is off")
                return list(_pickling().loads(data, self._classes))
        raise Unreadable("the records are damaged: a column is of no known kind")

    def _column_of(self, kind: type, node: Node) -> list[Any]:
        """A column to be iterated over in turn, where a `range` in its place could take for ever."""
        values = self.column(node)
        _expect(set(map(type, values)) <= {kind})
        return values

    def _instances(self, tag: int, name: str, content: Any) -> list[Any]:
        kind: Any = self._classes[name] if name in self._classes else _pickling().job_class(name)
        if classes.tag_of(kind) != tag:
            raise Unreadable(f"the records hold a {name}, which was another kind of class then")
        if tag == nodes.ENUMS:
            return classes.members_named(kind, content)
        if tag == nodes.DATACLASSES:
            return classes.from_states(kind, self._column_of(dict, content))
        return classes.from_elements(kind, self._column_of(tuple, content))


def _cut(kind: Any, elements: Iterator[Any], count: int, lengths: list[int]) -> list[Any]:
    _expect(sum(lengths) == count)
    return list(map(kind, map(islice, repeat(elements), lengths)))


def _slices(elements: list[Any], lengths: list[int]) -> list[list[Any]]:
    bounds = [0, *accumulate(lengths)]
    _expect(bounds[-1] == len(elements) and min(lengths, default=0) >= 0)
    return [elements[start:end] for start, end in pairwise(bounds)]


def _expect(condition: bool) -> None:
    if not condition:
        raise Unreadable("the records are damaged: their columns do not fit together")


def _pickling() -> Any:
    """Few items need pickle, and importing it would slow every unchanged run."""
    from cachemgr_client.codec import pickling

    return pickling
