"""Many dicts to columns, and back."""

from collections import deque
from itertools import chain, repeat
from operator import countOf, itemgetter, setitem
from typing import Any

from cachemgr_client.codec import nodes
from cachemgr_client.codec.nodes import Packed

# Grouped records lie all over memory, and fetching them costs more than anything done with them. So
# all the work is done on one block while it is in the processor's cache.
_BLOCK = 128


def columns_of(rows: list[dict[Any, Any]], names: list[Any]) -> list[Packed | list[Any]] | None:
    """For each name, the finished node if its values are atoms, or else the values. None if keys differ."""
    width = len(names)
    atoms = {position: Packed() for position in range(width)}
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        keys = list(chain.from_iterable(block))
        if countOf(map(type, keys), str) != len(keys) or keys != names * len(block):
            return None
        held = list(chain.from_iterable(map(dict.values, block)))
        for position in list(atoms):
            values = held[position::width]
            if nodes.ATOM_TYPES.issuperset(map(type, values)):
                atoms[position].append(nodes.pack_elements(values))
            else:
                del atoms[position]
    header = nodes.list_header(len(rows))
    return [
        nodes.packed(nodes.ATOMS, Packed([header, *atoms[position]]))
        if position in atoms
        else list(map(itemgetter(name), rows))
        for position, name in enumerate(names)
    ]


def atoms_of(rows: list[dict[Any, Any]], count: int) -> tuple[Packed, Packed] | None:
    """The nodes of all `count` keys and of all values, for dicts with any keys that hold only atoms."""
    header = nodes.list_header(count)
    keys, held = Packed([header]), Packed([header])
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        for runs, parts in ((held, map(dict.values, block)), (keys, block)):
            values = list(chain.from_iterable(parts))
            if not nodes.ATOM_TYPES.issuperset(map(type, values)):
                return None
            runs.append(nodes.pack_elements(values))
    return nodes.packed(nodes.ATOMS, keys), nodes.packed(nodes.ATOMS, held)


def rows_of(names: list[Any], columns: list[list[Any]]) -> list[dict[Any, Any]]:
    """Copies of one dict, filled by column: twice as fast as `dict(zip(...))`, which grows each in steps."""
    [count] = set(map(len, columns))
    blank = dict.fromkeys(names)
    rows: list[dict[Any, Any]] = []
    for start in range(0, count, _BLOCK):
        block = list(map(dict.copy, repeat(blank, min(_BLOCK, count - start))))
        for name, column in zip(names, columns, strict=True):
            deque(map(setitem, block, repeat(name), column[start : start + _BLOCK]), 0)
        rows += block
    return rows
