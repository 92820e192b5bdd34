"""Fingerprints of live functions and values: equal only where the results must be."""

import functools
import types
from collections.abc import Callable
from typing import Any

from cachemgr_client.declared import Declared, OpOptions

from . import fills, loaders
from .bytecode import nested_code
from .memory import empty_if_outdated, holders_of
from .mutations import Use, alters_something, first_changed
from .parts import differences, parts_of
from .rules import CLIENT_PACKAGES
from .tokens import SCALARS, Obstacle, Unfingerprintable, pack, seal
from .walk import Walk

__all__ = ["Fingerprint", "Unfingerprintable", "differences", "digest_value", "fingerprint"]

# Reading all again once a cached property is filled saves a later miss, but is too slow to do often.
_MAX_REREADINGS = 8


class Fingerprint:
    """A callable and all that it reaches, as they were at one moment.

    digest: None if it cannot be cached, and then `obstacle` says why.
    classes: the classes reached, under names that do not depend on the script's.
    instances: the ids of the instances reached.
    defines_methods: whether it reaches a class of the user's.
    costs_money: whether it reaches a `keep` function that does not store its own results.
    holds_connections: whether it reaches a client whose open sockets a fork would share.
    holds_limiter: whether it reaches a rate limiter or semaphore, which limits one process only.
    holders: the code of the user's functions reached, and whether each may keep what it reads.
    declared: the options of each `cm.op` reached, the callable's own first.
    large: whether it reaches a changeable value that takes long to look through.
    stateless: whether running it can change nothing that it reaches.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        walk = Walk.over(function, _name_of(function), watched=True)
        self._follow(walk)
        self._rereadings = 0
        self._overridden = False
        self._state = walk.digest()
        self.digest: str | None = None if walk.obstacle else self._state
        self.obstacle: str | None = _advice(walk.obstacle) if walk.obstacle else None
        self.parts: dict[str, str] = parts_of(walk)
        self.classes: dict[str, type] = dict(walk.classes)
        self.instances: set[int] = walk.instance_ids
        self.holders: dict[types.CodeType, bool] = holders_of(walk)
        self.defines_methods: bool = any(isinstance(unit.thing, type) for unit in walk.units.values())
        self.costs_money: bool = walk.costs_money
        loads_clients = walk.memos and any(
            name.partition(".")[0] in CLIENT_PACKAGES for name in walk.libraries
        )
        self.holds_connections: bool = walk.connects or bool(loads_clients) or "openai" in walk.libraries
        self.holds_limiter: bool = walk.limits
        self._memos = [(memo, walk.ignored_in[at]) for at, memo in walk.memos.items()]
        self.declared: tuple[OpOptions, ...] = tuple(walk.declared.values())
        self.large: bool = self._watch.large
        self.stateless: bool = not (walk.obstacle or self._watch.mutable or walk.writes or walk.memos)

    def _follow(self, walk: Walk) -> None:
        assert walk.watch is not None
        self._walk, self._watch = walk, walk.watch
        if walk.alias.properties:
            fills.unfilled_in_keys[walk.watch] = walk.alias

    @functools.cached_property
    def unversioned(self) -> str | None:
        """The digest of the user's code that versions stand in for. It differs between interpreters."""
        if all(options.version is None for options in self.declared):
            return None
        units = [unit for unit in self._walk.units.values() if unit.scope.version and unit.written]
        return seal("unversioned", sorted({pack((u.scope.version, u.label, u.code)) for u in units})).hex()

    @functools.cached_property
    def first_digest(self) -> str | None:
        """As the first release had it, which counted the credentials in globals."""
        return self._walk.with_credentials().digest() if self.digest and self._walk.signs_in else self.digest

    @functools.cached_property
    def memos(self) -> tuple[Any, ...]:
        """The `functools.cache` functions reached, emptied if other code or values have filled them."""
        for memo, ignore in self._memos:
            empty_if_outdated(memo, ignore, self._state)
        return tuple(memo for memo, _ in self._memos)

    @functools.cached_property
    def may_change(self) -> str | None:
        """The name of a captured variable that the code plainly changes. Only a run shows for certain."""
        return first_changed(list(self._walk.units.values()), self._walk.instances)

    @functools.cached_property
    def may_alter_records(self) -> bool:
        return alters_something(self._walk.codes, self._walk._start[1])

    @functools.cached_property
    def _changes_to_loaders(self) -> list[tuple[Any, list[Use]]]:
        found: list[tuple[Any, list[Use]]] = [
            (memo, []) for memo, _ in self._memos if loaders.is_loader(memo)
        ]
        for unit in self._walk.units.values():
            if unit.written and isinstance(function := unit.thing, types.FunctionType):
                for loader, uses in found:
                    uses += loaders.changes_to(loader, nested_code(function.__code__), function.__globals__)
        return found

    def changed_state(self, *, skim: bool = False) -> str | None:
        """The name of something reached that is no longer what it was. `skim` leaves out large values."""
        watch = self._watch
        if name := watch.change_in_filled():
            return name
        for loader, uses in self._changes_to_loaders:
            if loaders.holds_state(loader, uses):
                return str(loader.__name__)
        gained = watch.accept_filled()
        name = watch.first_change(skim=skim)
        if name is None:
            if not (gained and watch.filled_with_data and self._rereadings < _MAX_REREADINGS):
                return None
            self._rereadings += 1
        # It may have been replaced by an equal value, or be a cache.
        again = self._walk.again()
        if again is None:
            return name or gained[0]
        self._follow(again)
        return None

    def outdated(self, *, running: bool = False) -> bool:
        """Whether anything reached has been rebound or changed, so that a new fingerprint is due.

        A cached property that gains a value while no operation is `running` may have been assigned it.
        """
        if self._memos and any(loaders.holds_altered(memo) for memo, _ in self._memos):
            return True
        if self._watch.has_properties:
            self._overridden |= bool(self._watch.accept_filled()) and not running
            if self._overridden or self._watch.change_in_filled():
                return True
        return self._watch.first_change() is not None


def fingerprint(function: Callable[..., Any]) -> Fingerprint:
    """Fingerprint any callable, without calling it."""
    return Fingerprint(function)


def digest_value(value: object, on_path: Callable[[Any], str] | None = None) -> str:
    """The digest of a value, the same in every process. What `on_path` returns counts with each Path."""
    if type(value) in SCALARS:
        return seal("scalar", (value,)).hex()
    if (type(value) is tuple or type(value) is list) and SCALARS.issuperset(map(type, value)):
        return seal(type(value).__name__, value).hex()
    walk = Walk.over(value, "the value", watched=False, on_path=on_path)
    if walk.obstacle:
        raise Unfingerprintable(f"{walk.obstacle.name} {walk.obstacle.why}, so it cannot be part of a key")
    return walk.digest()


def _name_of(function: Any) -> str:
    while issubclass(type(function), Declared):
        function = function.function
    if issubclass(type(function), functools.partial):
        return _name_of(function.func)
    if type(function) in (types.MethodType, types.BuiltinMethodType):
        owner = function.__self__
        if type(function) is types.BuiltinMethodType and not isinstance(owner, types.ModuleType | None):
            return str(function.__qualname__)
        if not isinstance(owner, types.ModuleType | None):
            return owner.__name__ if isinstance(owner, type) else type(owner).__name__
    named = issubclass(type(function), types.FunctionType | types.BuiltinFunctionType | type)
    return str(function.__name__ if named else type(function).__name__)


def _advice(obstacle: Obstacle) -> str:
    if obstacle.why.startswith("finds a module"):
        way_out = "Use an import statement, or declare cm.op(name=..., version=...)."
    else:
        way_out = (
            "Create it inside the function or in a functools.cache loader, or, if it does not affect "
            f'the result, declare cm.op(ignore=["{obstacle.name.split(".")[:2][-1]}"]).'
        )
    return f"{obstacle.name} {obstacle.why}. {way_out}"
