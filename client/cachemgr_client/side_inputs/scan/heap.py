"""What variables, attributes and containers may hold, at any time of a step.

Nothing is forgotten silently. Wherever a value goes that the scan cannot follow, all that it `depends` on
goes along: its contents, and what its functions and methods return.
"""

import builtins
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from cachemgr_client.declared import Declared
from cachemgr_client.side_inputs.scan import rules, things
from cachemgr_client.side_inputs.scan.body import Body
from cachemgr_client.side_inputs.scan.values import (
    CLEAN,
    NOTHING,
    UNKNOWN,
    Constant,
    Container,
    Function,
    Instance,
    Library,
    Live,
    Method,
    Super,
    Taint,
    Value,
    joined,
    live,
    one,
)

_SMALL_NUMBERS = range(4)  # positions in a tuple, and the standard streams


class Heap:
    def __init__(self, invoke: Callable[[Hashable], Value]) -> None:
        """`invoke` calls a thing with unknown arguments."""
        self._invoke = invoke
        self.escaped = CLEAN
        """What may reach the result."""
        self.grew = False
        """Something was added that had been read already, so another pass is due."""
        self._held: dict[Hashable, Value] = {}
        self._read: set[Hashable] = set()
        self._bodies: dict[int, Body] = {}
        self._looked_through: dict[Hashable, Taint | None] = {}

    def begin_pass(self) -> None:
        self.grew, self._read, self._looked_through = False, set(), {}

    def get(self, key: Hashable) -> Value:
        self._read.add(key)
        return self._held.get(key, NOTHING)

    def add(self, key: Hashable, value: Value) -> Value:
        before = self._held.get(key, NOTHING)
        after = self._held[key] = before.join(value)
        self.grew |= after is not before and key in self._read
        return after

    def escape(self, taint: Taint) -> None:
        self.escaped |= taint

    def function(self, code: types.CodeType, owner: types.FunctionType) -> Function:
        if id(code) not in self._bodies:
            self._bodies[id(code)] = Body(code)
        return Function(self._bodies[id(code)], owner)

    def constant(self, constant: Any, within: Function) -> Value:
        if isinstance(constant, types.CodeType):
            return one(self.function(constant, within.owner))
        return self.value_of(constant)

    def value_of(self, thing: Any) -> Value:
        kind = type(thing)
        if kind in things.SCALARS:
            return one(Constant(thing)) if _is_asked_about(thing) else UNKNOWN
        if things.is_users_function(thing):
            return one(self.function(thing.__code__, thing))
        if things.is_accepted(thing):
            return UNKNOWN
        if issubclass(kind, Declared):
            return self.value_of(thing.function)
        if name := things.library_name(thing):
            return one(Library(name))
        if thing is sys.stdout or thing is sys.stderr or (kind.__module__ == "_io" and _appends(thing)):
            return one(Library(rules.LOG))
        if thing is sys.argv:
            return UNKNOWN.tainted(frozenset({rules.ARGUMENTS}))
        if things.is_users_class(kind) and not issubclass(kind, type):
            return one(Instance(live(kind), live(thing)))
        if rules.SINK.match(things.type_name(thing) + "()."):
            return one(Library(things.type_name(thing) + "()"))
        return one(live(thing))

    def variable(self, namespace: dict[str, Any], name: str) -> Value:
        assigned = self.get((id(namespace), name))
        for scope in (namespace, vars(builtins)):
            if name in scope:
                return assigned.join(self.value_of(scope[name]))
        return assigned.join(UNKNOWN)

    def module(self, name: str, level: int, within: Function) -> Value:
        module = things.imported(name, level, within.owner.__globals__)
        return one(Library(module)) if isinstance(module, str) else self.value_of(module)

    def _cell(self, function: Function, name: str) -> types.CellType | None:
        owner = function.owner
        return dict(zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True)).get(name)

    def cell(self, function: Function, name: str) -> Value:
        if (cell := self._cell(function, name)) is None:
            return self.get((function.owner, name))
        return self.get(id(cell)).join(self.value_of(things.cell_contents(cell)))

    def set_cell(self, function: Function, name: str, value: Value) -> None:
        cell = self._cell(function, name)
        self.add((function.owner, name) if cell is None else id(cell), value)

    def build(self, container: Container, elements: list[Value]) -> Value:
        for position, element in enumerate(elements):
            self.add((container, None), element)
            if container.size:
                self.add((container, position), element)
        return one(container)

    def store(self, target: Value, name: str | None, value: Value) -> None:
        """Assign an attribute, or with no name an element."""
        value = value.tainted(target.taint)
        for thing in target.things:
            if isinstance(thing, Instance):
                self.add((thing.cls, name), value)
                self.add((thing.cls, "__dict__"), value)
                if _intercepts(thing.cls.thing, name):
                    self.escape(self.depends(value))
            elif isinstance(thing, Container) or is_container(thing):
                self.add((thing, None), value)
            elif isinstance(thing, Live) and name and issubclass(type(thing.thing), types.ModuleType):
                self.add((id(vars(thing.thing)), name), value)
            elif not (isinstance(thing, Constant) or is_sink(thing)):
                self.escape(self.depends(value))

    def elements(self, value: Value, position: Hashable = None) -> Value:
        found = Value(taint=value.taint)
        for thing in value.things:
            if isinstance(thing, Container):
                exact = thing.size and type(position) is int and position < thing.size
                found = found.join(self.get((thing, position if exact else None)))
            elif isinstance(thing, Live) and is_container(thing):
                held = map(self.value_of, things.parts(thing.thing))
                found = joined([found, self.get((thing, None)), *held])
            else:
                found = found.join(UNKNOWN.tainted(self.depends(one(thing))))
        return found

    def truth(self, value: Value) -> Taint:
        """What decides whether it is true, and how long it is."""
        taint = value.taint
        for thing in value.things:
            if isinstance(thing, Container) or is_container(thing):
                taint |= self.get((thing, None)).taint
            elif isinstance(thing, Instance) and _has_any(thing.cls.thing, "__bool__", "__len__", "__iter__"):
                taint |= self.depends(one(thing))
        return taint

    def combined(self, values: Iterable[Value]) -> Value:
        return UNKNOWN.tainted(self.depends(joined(values)))

    def updated(self, target: Value, operand: Value) -> Value:
        """After `+=` and the like, which change a container in place."""
        changed = Value(frozenset(t for t in target.things if isinstance(t, Container) and t.size is None))
        self.store(changed, None, self.elements(operand))
        if changed.things == target.things:
            return target.tainted(self.depends(operand))
        return changed.join(self.combined([target, operand]))

    def depends(self, value: Value) -> Taint:
        return value.taint.union(*map(self._depends, value.things))

    def _depends(self, thing: Hashable) -> Taint:
        if thing not in self._looked_through:
            self._looked_through[thing] = None
            found = Value(taint=self.depends(self._within(thing)))
            self._looked_through[thing] = self.add((thing, "depends"), found).taint
        known = self._looked_through[thing]
        return self.get((thing, "depends")).taint if known is None else known

    def _within(self, thing: Hashable) -> Value:
        match thing:
            case Container():
                return self.get((thing, None))
            case Super(receiver) | Method(str(), receiver):
                return one(receiver)
            case Function() | Method() | Library():
                return self._invoke(thing)
            case Instance(cls, existing):
                held = map(self.value_of, things.parts(existing.thing) if existing else ())
                return joined([self.get((cls, "__dict__")), *held, *self._members(thing)])
            case Live(thing=cls) if things.is_users_class(cls):
                return one(Instance(thing))
            case Live(thing=held):
                return joined([self.get((thing, None)), *map(self.value_of, things.parts(held))])
        return NOTHING

    def _members(self, instance: Instance) -> Iterable[Value]:
        for base in (
            () if things.in_a_library() else filter(things.is_users_class, instance.cls.thing.__mro__)
        ):
            for member in list(vars(base).values()):
                function = member.fget if type(member) is property else member
                for thing in self.value_of(function).things:
                    yield one(Method(thing, instance) if isinstance(thing, Function) else thing)


def is_container(thing: Hashable) -> bool:
    return isinstance(thing, Live) and issubclass(type(thing.thing), things.CONTAINERS)


def is_sink(thing: Hashable) -> bool:
    return isinstance(thing, Library) and bool(rules.SINK.match(thing.name))


def _is_asked_about(scalar: object) -> bool:
    if type(scalar) is str:
        return scalar in rules.NAMES or scalar in rules.APPENDING or bool(rules.source_in_sql(scalar))
    return scalar is None or (type(scalar) is int and scalar in _SMALL_NUMBERS)


def _appends(file: Any) -> bool:
    return getattr(file, "mode", None) in rules.APPENDING


def _has_any(cls: type, *names: str) -> bool:
    return any(name in vars(base) for base in cls.__mro__[:-1] for name in names)


def _intercepts(cls: type, name: str | None) -> bool:
    """Whether code of the class's own receives what is assigned."""
    if name is None or _has_any(cls, "__setattr__"):
        return True
    return any(type(vars(base).get(name)) is property for base in cls.__mro__)
