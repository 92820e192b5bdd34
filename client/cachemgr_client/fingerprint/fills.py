"""Caches that a call fills merely by reading an object: they are no change, and no new key.

A filled cache counts like any attribute, since it may have been assigned, or filled from other values. But
once a call is seen to take a digest from A to B by fills alone, B stands for A in this process.
"""

import dis
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sized
from types import CodeType
from typing import Any, NamedTuple

from .attributes import attribute_of, attributes_of, filled_by_reading, lazy_functions
from .kinds import Kind
from .tokens import MISSING
from .watch import Watch

_REMEMBERED = 4096
_CONTAINER_WORDS = {
    "set",
    "list",
    "dict",
    "int",
    "collections",
    "defaultdict",
    "Counter",
    "deque",
    "OrderedDict",
}

Earlier = dict[str, Any]
"""What some attributes of an object were before they were filled; MISSING if they were not there."""


class Before:
    """An object that may fill a cache, as a walk found it."""

    def __init__(self, owner: object, kind: Kind) -> None:
        self.owner, self.kind = owner, kind
        self._state = attributes_of(owner, kind.slots)
        self._tidied: Callable[[], Earlier] | None = None
        if kind.rule:
            for name in self._state.keys() & kind.rule.caches:
                if type(self._state[name]) is dict:
                    self._state[name] = dict(self._state[name])
            self._tidied = kind.rule.tidies(owner) if kind.rule.tidies else None

    def filled(self) -> Earlier:
        kind, earlier = self.kind, self._tidied() if self._tidied else {}
        for name, now in attributes_of(self.owner, kind.slots).items():
            was = self._state.get(name, MISSING)
            if now is was:
                continue
            if kind.rule and name in kind.rule.caches:
                earlier[name] = was
            elif name in kind.lazy:
                if was is MISSING and not collects(type(self.owner), name, now):
                    earlier[name] = was
            elif (was is MISSING or was is None) and filled_by_reading(type(self.owner), kind.packages, name):
                earlier[name] = was
        return earlier


def collects(cls: type, name: str, value: object) -> bool:
    """Whether a cached property made an empty container, and something has been put in it since."""
    code = getattr(lazy_functions(cls).get(name), "__code__", None)
    if code is None or not _CONTAINER_WORDS.issuperset(code.co_names) or code.co_freevars:
        return False
    return not _gives_contents(code) and isinstance(value, Sized) and len(value) > 0


def _gives_contents(code: CodeType) -> bool:
    return any(
        (step.opname.startswith("BUILD") and step.arg) or "CONST" in step.opname or "FAST" in step.opname
        for step in dis.get_instructions(code)
    )


def as_before(state: Any, owner: object, earlier: Earlier, depth: int = 2) -> Any:
    """The attributes or the pickled state of an object, with what was filled taken out again."""
    if type(state) is dict:
        items = {
            key: earlier[key]
            if key in earlier and item is attribute_of(owner, key)
            else (as_before(item, owner, earlier, depth - 1) if key == "__dict__" else item)
            for key, item in state.items()
        }
        return {key: item for key, item in items.items() if item is not MISSING}
    if type(state) is tuple and depth == 2:
        unnamed = {id(attribute_of(owner, name)): was for name, was in earlier.items() if was is None}
        return tuple(unnamed.get(id(item), as_before(item, owner, earlier, depth - 1)) for item in state)
    return state


class Alias(NamedTuple):
    digest: str
    """What it was before the fills."""
    properties: tuple[tuple[weakref.ref[Any], str], ...]
    """The cached properties among them, by owner and name."""


_aliases: OrderedDict[str, Alias] = OrderedDict()
unfilled_in_keys: weakref.WeakKeyDictionary[Watch, Alias] = weakref.WeakKeyDictionary()
"""For each live fingerprint that stands for an earlier one."""


def remember(filled: str, unfilled: Alias, owners: Iterable[tuple[Before, Earlier]]) -> None:
    properties = list(unfilled.properties)
    for before, earlier in owners:
        if type(before.owner).__weakrefoffset__:
            properties += [(weakref.ref(before.owner), name) for name in earlier.keys() & before.kind.lazy]
    if filled != unfilled.digest:
        _aliases[filled] = Alias(unfilled.digest, tuple(properties))
        while len(_aliases) > _REMEMBERED:
            _aliases.popitem(last=False)


def alias_of(digest: str, reached: Mapping[int, Before]) -> Alias:
    """An equal object will not do: nobody watched what its properties read."""
    alias = _aliases.get(digest)
    if alias and all(id(owner()) in reached for owner, _ in alias.properties):
        return alias
    return Alias(digest, ())


def left_behind() -> dict[int, Earlier]:
    """The filled properties that keys leave out, by the id of their owner. A worker must fill its own."""
    found: dict[int, Earlier] = {}
    for watch, alias in list(unfilled_in_keys.items()):
        if watch.first_change() is None:
            for owner, name in alias.properties:
                found.setdefault(id(owner()), {})[name] = MISSING
    return found
