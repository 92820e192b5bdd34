"""What the parts of a fingerprint are made of."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgpack
from blake3 import blake3

from cachemgr.errors import CacheError

# A token stands for a value in a digest. A scalar stands for itself; anything else for a tuple.
Token = Any
SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
MISSING: Any = object()
_CHUNK = 4096


class Unfingerprintable(CacheError):
    """A value whose effect on a result cannot be told from its state."""


class Obstacle(Unfingerprintable):
    def __init__(self, name: str, why: str) -> None:
        super().__init__(name, why)
        self.name = name
        self.why = why


class Node:
    """A value, one level deep: a tag and the values inside it."""

    __slots__ = ("children", "copied", "names", "scope", "tag", "unordered")

    def __init__(
        self,
        tag: Token,
        children: Sequence[Any] = (),
        *,
        names: Sequence[str | None] = (),
        unordered: bool = False,
        copied: bool = False,
        scope: "Scope | None" = None,
    ) -> None:
        self.tag = tag
        self.children = children
        self.names = names  # of the first children, where they are attributes
        self.unordered = unordered
        self.copied = copied  # the children are copies, so only another digest shows a change
        self.scope = scope


class Sealed:
    """Stands in for a value whose token is already known."""

    def __init__(self, token: Token) -> None:
        self.token = token


class Scope:
    """What the `cm.op` declarations on the way to a value say. Equal scopes are one object."""

    __slots__ = ("ignore", "version")

    def __init__(self, version: tuple[str, str] | None, ignore: frozenset[str]) -> None:
        self.version = version
        self.ignore = ignore


def _long_integer(number: int) -> Any:
    return msgpack.ExtType(0, number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True))


def pack(token: Token) -> bytes:
    packed: bytes = msgpack.packb(token, default=_long_integer, unicode_errors="surrogatepass")
    return packed


def seal(tag: Token, tokens: Sequence[Token]) -> bytes:
    """The digest of a tagged sequence of tokens."""
    if len(tokens) <= _CHUNK:
        return blake3(pack((tag, tokens))).digest()
    hasher = blake3(pack((tag, len(tokens))))
    for start in range(0, len(tokens), _CHUNK):
        hasher.update(pack(tokens[start : start + _CHUNK]))
    return hasher.digest()


def seal_each(tags: Iterable[Token], rows: Iterable[Sequence[Token]]) -> list[Token]:
    """The tokens of many short nodes that are in no cycle."""
    packer = msgpack.Packer(default=_long_integer, unicode_errors="surrogatepass")
    packed = map(packer.pack, zip(zip(tags, repeat(None)), rows, strict=False))
    return list(zip(map(blake3.digest, map(blake3, packed))))


def in_order(tokens: Sequence[Token]) -> list[Token]:
    """The tokens of a set."""
    return sorted(tokens) if {str}.issuperset(map(type, tokens)) else sorted(map(pack, tokens))
