"""What the scan knows of a value: the things that it may be, and the sources that it may depend on."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from cachemgr_client.side_inputs.scan.body import Body
from cachemgr_client.side_inputs.scan.rules import Source

Taint = frozenset[Source]
CLEAN: Taint = frozenset()


@dataclass(frozen=True)
class Library:
    """A library's thing, by its dotted name. `logging.getLogger()` is what that call returns."""

    name: str


@dataclass(frozen=True)
class Constant:
    """Only those that some rule asks about."""

    value: Hashable


@dataclass(frozen=True)
class Live:
    """An object that exists already."""

    identity: int
    thing: Any = field(compare=False)


@dataclass(frozen=True)
class Function:
    body: Body
    owner: FunctionType
    """The live function that it is, or that it is written in."""


@dataclass(frozen=True)
class Instance:
    """What the code assigns to one instance of a class of the user's counts for all of them."""

    cls: Live
    live: Live | None = None


@dataclass(frozen=True)
class Container:
    """All that one instruction builds."""

    site: Hashable
    size: int | None = None
    """Of a tuple, whose elements are kept apart. 0 for what a progress bar passes on."""


@dataclass(frozen=True)
class Method:
    function: Hashable
    """A thing to call, or the name of a container's method."""
    receiver: Hashable


@dataclass(frozen=True)
class Super:
    receiver: Hashable


@dataclass(frozen=True)
class Unknown:
    attribute: str = ""
    """The name under which it was taken from something unknown."""


class Value(NamedTuple):
    things: frozenset[Hashable] = frozenset()
    taint: Taint = CLEAN

    def join(self, other: "Value") -> "Value":
        if other is self or (other.things <= self.things and other.taint <= self.taint):
            return self
        return Value(self.things | other.things, self.taint | other.taint)

    def tainted(self, taint: Taint) -> "Value":
        return self if taint <= self.taint else Value(self.things, self.taint | taint)


def one(thing: Hashable) -> Value:
    return Value(frozenset((thing,)))


def joined(values: Iterable[Value]) -> Value:
    result = NOTHING
    for value in values:
        result = result.join(value)
    return result


def live(thing: Any) -> Live:
    return Live(id(thing), thing)


NOTHING = Value()
UNKNOWN = one(Unknown())
NONE = one(Constant(None))
NULL = one("null")
"""The empty one of the two places that a call has on the stack."""


class Arguments(NamedTuple):
    positional: tuple[Value, ...] = ()
    named: tuple[tuple[str, Value], ...] = ()
    rest: Value | None = None
    """Given with `*` or `**`, so it may land in any parameter."""

    @property
    def every(self) -> list[Value]:
        return [*self.positional, *(value for _, value in self.named), *filter(None, [self.rest])]

    def after(self, first: Value) -> "Arguments":
        return self._replace(positional=(first, *self.positional))


ANY_ARGUMENTS = Arguments(rest=UNKNOWN)
