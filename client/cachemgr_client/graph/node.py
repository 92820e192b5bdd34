"""What a `Dataset` is made of."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

from cachemgr.description import MAX_OPERATIONS
from cachemgr.errors import InputError
from cachemgr_client.graph.kinds import Kind, reader
from cachemgr_client.sources import Source

_NONE: Mapping[str, Any] = MappingProxyType({})


class Node:
    """An operator applied to other nodes. It is never changed, and equals only itself."""

    __slots__ = ("depth", "function", "inputs", "kind", "parameters", "source")

    def __init__(
        self,
        kind: Kind,
        inputs: tuple["Node", ...] = (),
        function: Callable[..., Any] | None = None,
        parameters: Mapping[str, Any] = _NONE,
        source: Source | None = None,
    ) -> None:
        self.kind = kind
        self.inputs = inputs
        self.function = function
        self.parameters = dict(parameters)
        self.source = source
        self.depth: int = max((node.depth + 1 for node in inputs), default=0)

    @classmethod
    def reading(cls, source: Source) -> "Node":
        return cls(reader(source.name), parameters=source.options, source=source)

    def within_limit(self) -> "Node":
        if self.depth > MAX_OPERATIONS:
            raise InputError(f"too many operations: the limit is {MAX_OPERATIONS:,} a job")
        return self


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """All that the outputs are made from, each once and after its inputs."""
    ordered: dict[Node, None] = {}
    waiting = [(node, False) for node in reversed(list(outputs))]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            ordered.setdefault(node)
        elif node not in ordered:
            waiting += [(node, True), *((each, False) for each in reversed(node.inputs))]
    return list(ordered)


FlatGraph = tuple[list[tuple[Any, ...]], list[int]]


def flattened(outputs: list[Node]) -> FlatGraph:
    """For pickle, which would recurse through a long chain."""
    nodes = in_order(outputs)
    at = {node: position for position, node in enumerate(nodes)}
    rows = [(n.kind, [at[each] for each in n.inputs], n.function, n.parameters, n.source) for n in nodes]
    return rows, [at[node] for node in outputs]


def rebuilt(graph: FlatGraph) -> list[Node]:
    nodes: list[Node] = []
    for kind, inputs, *rest in graph[0]:
        nodes.append(Node(kind, tuple(nodes[at] for at in inputs), *rest))
    return [nodes[at] for at in graph[1]]
