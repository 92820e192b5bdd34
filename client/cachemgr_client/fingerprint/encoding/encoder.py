"""The token of a value of any depth, without recursion.

Each container is digested once and stands in its parent by that digest. Equal values therefore
agree whether or not they share parts, and much sharing costs no more than little.
"""

import functools
from collections.abc import Iterator
from typing import Any

from ..kinds import kind_of
from ..reach import Reach
from ..tokens import SCALARS, Node, Obstacle, Scope, Token, Unfingerprintable, in_order, seal
from ..watch import Watch
from .bulk import BATCH, Bulk, NotPlain
from .values import expand

MAX_DEPTH = 200_000
_NAMED_DEPTH = 3


class _Frame:
    __slots__ = ("cycle", "name", "node", "outer", "pending", "scope", "tokens", "value", "watch")

    def __init__(self, value: Any, node: Node, name: str, scope: Scope, watch: Watch | None) -> None:
        self.value = value
        self.node = node
        self.name = name
        self.outer = scope
        self.scope = node.scope or scope
        self.watch = None if node.copied else watch
        self.pending = iter(node.children)
        self.tokens: list[Token] = []
        self.cycle: int | None = None


class Encoder:
    def __init__(self, walk: Reach, watch: Watch | None) -> None:
        self._walk = walk
        self._watch = watch
        # Each entry keeps its value alive, so that no other takes its id.
        self._seen: dict[tuple[int, Scope], tuple[Token, Any] | _Frame] = {}
        self._cycles = 0
        self._in_cycles: set[int] = set()  # the values that a cycle leads back to
        self._bulks: dict[Scope, Bulk] = {}
        self.attributes: dict[str, Token] = {}  # of the value last encoded, for explanations

    def encode(self, value: Any, name: str, scope: Scope) -> Token:
        self.attributes = {}
        if type(value) in SCALARS:
            return value
        seen = self._seen
        stack = [_Frame(None, Node(None, (value,)), name, scope, self._watch)]
        try:
            while True:
                frame = stack[-1]
                tokens, names = frame.tokens, frame.node.names
                for child in frame.pending:
                    if type(child) in SCALARS:
                        tokens.append(child)
                        continue
                    key = (id(child), frame.scope)
                    if (known := seen.get(key)) is not None:
                        tokens.append(self._back_to(known) if isinstance(known, _Frame) else known[0])
                        continue
                    name = frame.name
                    if len(tokens) < len(names) and name.count(".") < _NAMED_DEPTH:
                        name = f"{name}.{names[len(tokens)]}"
                    node = expand(child, name, frame.scope, frame.watch, self._walk)
                    if type(node) is not Node:
                        token = node
                    elif node.tag is not None and SCALARS.issuperset(map(type, node.children)):
                        token = _close(node, node.children, None)
                        if node.copied and frame.watch:
                            self._probe(child, token, name, frame.scope, frame.watch)
                    elif len(stack) > MAX_DEPTH:
                        raise Unfingerprintable(f"is nested more than {MAX_DEPTH:,} deep")
                    else:
                        seen[key] = inner = _Frame(child, node, name, frame.scope, frame.watch)
                        if len(node.children) > 2 * BATCH:
                            inner.pending = self._left_by_bulk(inner)
                        stack.append(inner)
                        break
                    seen[key] = (token, child)
                    tokens.append(token)
                else:
                    stack.pop()
                    if not stack:
                        return tokens[0]
                    self._finish(frame, stack[-1], len(stack))
        except Unfingerprintable as error:
            raise Obstacle(name, str(error)) from None
        except Exception as error:
            if self._walk.on_path is not None and isinstance(error, OSError | ValueError):
                raise  # the caller's own, about a path
            raise Obstacle(name, f"could not be read ({type(error).__name__})") from None

    def _left_by_bulk(self, frame: _Frame) -> Iterator[Any]:
        """The children of a large value, less the batches that get their tokens at once."""
        scope, children = frame.scope, frame.node.children
        if scope not in self._bulks:
            self._bulks[scope] = Bulk(
                self._walk, scope, functools.partial(_finished, self._seen, scope), self._in_cycles
            )
        for start in range(0, len(children), BATCH):
            batch = children[start : start + BATCH]
            tokens = self._bulks[scope].tokens(batch, frame.name, frame.watch)
            if tokens is None:
                yield from batch
            else:
                frame.tokens += tokens

    def _back_to(self, frame: _Frame) -> Token:
        if frame.cycle is None:
            frame.cycle = self._cycles = self._cycles + 1
            self._in_cycles.add(id(frame.value))
        return ("cycle", frame.cycle)

    def _finish(self, frame: _Frame, parent: _Frame, depth: int) -> None:
        node = frame.node
        token = frame.tokens[0] if node.tag is None else _close(node, frame.tokens, frame.cycle)
        self._seen[id(frame.value), frame.outer] = (token, frame.value)
        parent.tokens.append(token)
        if node.names and depth <= 3 and frame.name.count(".") < _NAMED_DEPTH:
            for attribute, inner in zip(node.names, frame.tokens, strict=False):
                self.attributes[f"{frame.name}.{attribute}"] = inner
        if node.copied and parent.watch:
            self._probe(frame.value, token, frame.name, frame.outer, parent.watch)

    def _probe(self, value: Any, token: Token, name: str, scope: Scope, watch: Watch) -> None:
        walk = self._walk

        def measure() -> Token:
            return Encoder(walk, None).encode(value, name, scope)

        size = value.size if kind_of(type(value)).name in ("array", "pandas") else 0
        # The numbers of cycles depend on where the encoding began.
        watch.probe(measure, measure() if self._cycles else token, name, size)


def _finished(
    seen: dict[tuple[int, Scope], tuple[Token, Any] | _Frame], scope: Scope, value: object
) -> Token:
    known = seen.get((id(value), scope))
    if not isinstance(known, tuple):
        raise NotPlain
    return known[0]


def _close(node: Node, tokens: Any, cycle: int | None) -> Token:
    return (seal((node.tag, cycle), in_order(tokens) if node.unordered else tokens),)
