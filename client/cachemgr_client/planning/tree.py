"""The reduce tree. Its shape depends only on the input's content, so one changed split redoes one path."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.pieces import Piece
from cachemgr_client.graph.keys import node_origin
from cachemgr_client.sources import Split

_LEAST_FAN_IN, _MOST_FAN_IN = 3, 128
_LONGEST_GROUP = 2.6
"""In multiples of the average."""


@quick_dataclass(slots=True, eq=False)
class Subtree:
    """A leaf, or the leaves under a node of the tree."""

    origin: str
    size: int
    edge: str
    """The origin of its last leaf. It outlives changes to the other leaves, so it decides the groups."""
    first: int = 0
    count: int = 1
    """With `first`, which of its feed's splits or parts it covers."""
    extent: int = 0
    """Bytes of input, or records of an earlier stage's result."""
    children: Sequence["Subtree"] = ()
    is_leaf: bool = False
    splits: Sequence[Split] = ()
    pieces: Sequence[Piece] = ()
    arguments: tuple[Any, ...] = ()
    digested: bool = True
    """False where its content has no digest, so that its origin says nothing."""

    def descendants(self) -> Iterator["Subtree"]:
        """Itself first, then in input order."""
        yield self
        for child in self.children:
            yield from child.descendants()


def leaf_of_split(number: int, split: Split) -> Subtree:
    return Subtree(split.origin, split.size, split.origin, number, 1, split.size, (), True, (split,))


def parent(children: list[Subtree]) -> Subtree:
    origin = node_origin([child.origin for child in children])
    size, count = sum(child.size for child in children), sum(child.count for child in children)
    edge, first = (children[-1].edge, children[0].first) if children else (origin, 0)
    extent, digested = sum(child.extent for child in children), all(child.digested for child in children)
    return Subtree(origin, size, edge, first, count, extent, children, digested=digested)


def with_small_files_together(node: Subtree, full_size: int) -> Subtree:
    """The same tree, but that neighbouring files with no more in all than one split make one leaf."""
    if node.is_leaf:
        return node
    if 0 < node.size <= full_size and all(child.is_leaf for child in node.children):
        splits = [split for child in node.children for split in child.splits]
        return replace(node, children=(), is_leaf=True, splits=splits)
    return replace(node, children=[with_small_files_together(child, full_size) for child in node.children])


def grow_tree(leaves: list[Subtree], full_size: int) -> Subtree:
    """Nodes of `full_size` or more meet in threes, on average. Smaller ones meet in larger groups."""
    level, depth = leaves or [parent([])], 0
    while len(level) > 1:
        level = [parent(group) if len(group) > 1 else group[0] for group in _groups(level, depth, full_size)]
        depth += 1
    return level[0]


def _groups(level: list[Subtree], depth: int, full_size: int) -> Iterator[list[Subtree]]:
    digits = slice(depth * 3 % 60, depth * 3 % 60 + 3)
    group: list[Subtree] = []
    length = 0.0
    for node in level:
        share = node.size / full_size if full_size else 1.0
        chance = max(min(share, 1.0) / _LEAST_FAN_IN, 1 / _MOST_FAN_IN)
        group.append(node)
        length += chance
        if len(group) > 1 and (int(node.edge[digits], 16) < chance * 16**3 or length >= _LONGEST_GROUP):
            yield group
            group, length = [], 0.0
    if group:
        yield group
