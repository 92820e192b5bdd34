"""Which sources can reach a step's result, through the user's functions, classes and modules."""

import functools
import inspect
import sys
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cachemgr_client.side_inputs.scan import rules, things
from cachemgr_client.side_inputs.scan.frame import Frame, Site
from cachemgr_client.side_inputs.scan.heap import Heap, is_container
from cachemgr_client.side_inputs.scan.library_calls import LibraryCalls
from cachemgr_client.side_inputs.scan.rules import Source
from cachemgr_client.side_inputs.scan.values import (
    ANY_ARGUMENTS,
    CLEAN,
    NOTHING,
    UNKNOWN,
    Arguments,
    Constant,
    Container,
    Function,
    Instance,
    Library,
    Live,
    Method,
    Super,
    Taint,
    Unknown,
    Value,
    joined,
    live,
    one,
)

_MAX_VISITS = 150_000
_EXACT_CALLS = 8
_MAX_NAME_PARTS = 7


class TooLong(Exception):
    pass


class Flow(LibraryCalls):
    """A function is followed once for each set of arguments. Passes repeat until the heap stops growing."""

    def __init__(
        self, root: Any, given: Sequence[Any] = (), more: Mapping[str, Source] = {}, visits: int = _MAX_VISITS
    ) -> None:
        """`more` are sources beyond the rules."""
        super().__init__(Heap(self._invoke), more)
        self._visits_left = visits
        self._done: dict[Hashable, tuple[Value, frozenset[str]] | None] = {}
        self._exact: dict[Function, set[Hashable]] = {}
        self.heap.grew = True
        while self.heap.grew:
            self.heap.begin_pass()
            self._done, self.seeded = {}, frozenset()
            for each in given:
                self.heap.escape(self.heap.depends(self.heap.value_of(each)))
            start, site = self.heap.value_of(root), Site("root", None, CLEAN)
            result = start if things.is_users_class(root) else self.call(start, ANY_ARGUMENTS, site)
            self.returned = self.heap.depends(result)
            self.heap.escape(self.returned)

    def spend(self) -> None:
        self._visits_left -= 1
        if self._visits_left < 0:
            raise TooLong

    def _invoke(self, thing: Hashable) -> Value:
        if isinstance(thing, Library):
            source = None if "()" in thing.name else self._source_when_passed(thing.name)
            return Value(taint=frozenset(filter(None, [source])))
        seeded = self.seeded
        result = self._call(thing, ANY_ARGUMENTS, Site(thing, None, CLEAN))
        self.seeded = seeded
        return result

    def call(self, callee: Value, arguments: Arguments, site: Site) -> Value:
        site = site._replace(callee=callee.taint)
        result, before, after = Value(taint=callee.taint), self.seeded, []
        for thing in callee.things or UNKNOWN.things:
            self.seeded = before
            result = result.join(self._call(thing, arguments, site))
            after.append(self.seeded)
        self.seeded = frozenset.intersection(*after)
        return result

    def _call(self, thing: Hashable, arguments: Arguments, site: Site) -> Value:
        heap = self.heap
        match thing:
            case Function():
                return self._run(thing, arguments, site.control | site.callee)
            case Library("builtins.getattr") if names := _texts(arguments.positional[1:2]):
                target, _, *default = arguments.positional
                return joined([*(self.attribute(target, name) for name in names), *default])
            case Library("builtins.__import__" | "importlib.import_module") if names := _texts(
                arguments.positional[:1]
            ):
                return Value(frozenset(map(Library, names)))
            case Library(name):
                return self.call_library(name, arguments, site)
            case Method(str(name), receiver):
                return self._call_on_container(one(receiver), name, arguments, site)
            case Method(function, receiver):
                return self._call(function, arguments.after(one(receiver)), site)
            case Instance():
                return self.call(self.attribute(one(thing), "__call__"), arguments, site)
            case Live(thing=held) if things.is_users_class(held):
                return self._construct(thing, arguments, site)
            case Live(thing=held) if type(held) is functools.partial:
                named = {name: heap.value_of(value) for name, value in held.keywords.items()}
                positional = (*map(heap.value_of, held.args), *arguments.positional)
                merged = Arguments(positional, tuple((named | dict(arguments.named)).items()), arguments.rest)
                return self.call(heap.value_of(held.func), merged, site)
            case Live(thing=held) if type(held) in (types.MethodType, types.BuiltinMethodType):
                owner = heap.value_of(held.__self__)
                if type(held) is types.MethodType and not things.library_name(held.__func__):
                    return self.call(heap.value_of(held.__func__), arguments.after(owner), site)
                return self.call(self.attribute(owner, held.__name__), arguments, site)
            case Live(thing=held) if (wrapped := things.attributes(held).get("__wrapped__")) is not None:
                others = things.attributes(held).get("registry", {})  # of `singledispatch`
                versions = joined(map(heap.value_of, [wrapped, *others.values()]))
                return self.call(versions, arguments, site)
            case Constant():
                return NOTHING
        method = thing.attribute if isinstance(thing, Unknown) else ""
        site = site._replace(callee=site.callee | heap.depends(one(thing)))
        return self.call_unknown(method, arguments, site).tainted(site.callee)

    def _run(self, function: Function, arguments: Arguments, control: Taint) -> Value:
        parameters = self._bind(function, arguments)
        key: Hashable = (function, tuple(parameters.values()), control, self.seeded)
        exact = self._exact.setdefault(function, set())
        if len(exact) < _EXACT_CALLS:
            exact.add(key)
        if key not in exact:  # further calls share one visit, if their arguments depend on the same
            key = (function, "many", tuple(map(self.heap.truth, parameters.values())), control, self.seeded)
            for name, value in parameters.items():
                self.heap.add((key, name), value)
            parameters = {name: self.heap.get((key, name)) for name in parameters}
        if key not in self._done:
            self._done[key] = None
            result = Frame(self, function, parameters, control).run()
            if function.body.code.co_name == "__hash__":  # it places an object in a set, and no more
                result = Value(result.things, result.taint - {rules.HASH_OF_TEXT})
            self._done[key] = self.heap.add(key, result), self.seeded
        if (done := self._done[key]) is None:  # it calls itself
            return self.heap.get(key)
        result, self.seeded = done
        return result

    def _bind(self, function: Function, arguments: Arguments) -> dict[str, Value]:
        heap, code, owner = self.heap, function.body.code, function.owner
        count = code.co_argcount
        names = code.co_varnames[: count + code.co_kwonlyargcount]
        given = dict(zip(names[:count], arguments.positional, strict=False)) | dict(arguments.named)
        defaults = dict(zip(names[:count][::-1], (owner.__defaults__ or ())[::-1], strict=False))
        defaults |= owner.__kwdefaults__ or {}
        parameters = {}
        for name in names:
            if name in given:
                parameters[name] = given.pop(name)
                continue
            if code is not owner.__code__:
                default = heap.get((function, "defaults"))
            else:
                default = heap.value_of(defaults[name]) if name in defaults else NOTHING
            parameters[name] = default.join(arguments.rest or NOTHING)
        left = joined([*arguments.positional[count:], *given.values(), arguments.rest or NOTHING])
        starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        for name in code.co_varnames[len(names) : len(names) + starred]:
            parameters[name] = heap.build(Container((function, name, left.taint)), [left])
        return parameters

    def _construct(self, cls: Live, arguments: Arguments, site: Site) -> Value:
        instance = one(Instance(cls))
        if things.has_library_base(cls.thing) or _definitions(cls.thing, "__new__"):
            self.heap.add((cls, "__dict__"), joined(arguments.every))
            self.heap.depends(instance)  # the library calls what it likes
        for initialiser in _definitions(cls.thing, "__init__")[:1]:
            self.call(self.heap.value_of(initialiser), arguments.after(instance), site)
        return instance

    def _call_on_container(self, container: Value, name: str, arguments: Arguments, site: Site) -> Value:
        heap, given = self.heap, joined(arguments.every)
        if name in rules.CONTEXT_METHODS:  # a generator under `contextmanager`
            return heap.elements(container) if "enter" in name else UNKNOWN
        if name not in rules.PURE_METHODS:
            spread = heap.elements(given) if name in ("extend", "update", "extendleft") else given
            spread = heap.combined([given]) if name == "sort" else spread
            heap.store(container, None, spread.tainted(site.control | site.callee))
        found = heap.elements(container).join(given)
        return found if name in ("get", "pop", "popleft", "setdefault") else found.join(container)

    def attribute(self, value: Value, name: str) -> Value:
        found = (self._attribute(thing, name) for thing in value.things or UNKNOWN.things)
        return joined(found).tainted(value.taint)

    def _attribute(self, thing: Hashable, name: str) -> Value:
        heap = self.heap
        match thing:
            case Library(prefix) if prefix.count(".") < _MAX_NAME_PARTS:
                source = rules.ATTRIBUTES.get(f"{prefix}.{name}")
                return Value(frozenset({Library(f"{prefix}.{name}")}), frozenset(filter(None, [source])))
            case Instance():
                return self._of_instance(thing, name)
            case Super(Instance(cls) as receiver):
                members = [self._bound(each, receiver, cls) for each in _definitions(cls.thing, name)]
                return joined(
                    [*members, one(Unknown(name)) if things.has_library_base(cls.thing) else NOTHING]
                )
            case Live(thing=held) if issubclass(type(held), types.ModuleType):
                if name not in vars(held) and (inner := sys.modules.get(f"{held.__name__}.{name}")):
                    return heap.value_of(inner)
                return heap.variable(vars(held), name)
            case Live(thing=held) if things.is_users_class(held) and (found := _definitions(held, name)):
                return self._bound(found[0], None, thing)
            case Container(size=0):  # the bar itself is there too
                return NOTHING
            case Container() | Live() if isinstance(thing, Container) or is_container(thing):
                if name in rules.CONTAINER_METHODS:
                    return one(Method(name, thing))
                return heap.elements(one(thing)).join(one(Method(name, thing)))
            case Constant(None):
                return NOTHING
        return one(Unknown(name)).tainted(heap.depends(one(thing)))

    def _of_instance(self, instance: Instance, name: str) -> Value:
        heap, cls = self.heap, instance.cls
        found = heap.get((cls, name))
        own = things.fields(instance.live.thing) if instance.live else {}
        members = _definitions(cls.thing, name)[:1]
        if name in own:
            found = found.join(heap.value_of(own[name]))
        elif members:
            found = found.join(self._bound(members[0], instance, cls))
        is_method = bool(members) and things.is_users_function(members[0])
        foreign = things.has_library_base(cls.thing) or _definitions(cls.thing, "__getattr__")
        if not is_method and (foreign or name in ("__dict__", "__class__")):
            return found.join(one(Unknown(name))).tainted(heap.depends(one(instance)))
        return found

    def _bound(self, member: Any, instance: Instance | None, cls: Live) -> Value:
        """A class's attribute, as taken from the class or from an instance."""
        heap, kind = self.heap, type(member)
        if kind is staticmethod:
            return heap.value_of(member.__func__)
        if kind is classmethod:
            return Value(frozenset(Method(each, cls) for each in heap.value_of(member.__func__).things))
        if instance and kind in (property, functools.cached_property):
            getter = heap.value_of(member.fget if kind is property else member.func)
            return self.call(getter, Arguments((one(instance),)), Site(live(member), None, CLEAN))
        value = heap.value_of(member)
        if instance and callable(member) and hasattr(kind, "__get__"):
            return Value(frozenset(Method(each, instance) for each in value.things))
        return (
            value.tainted(heap.depends(value)) if hasattr(kind, "__get__") and not callable(member) else value
        )


def _texts(values: Sequence[Value]) -> list[str]:
    """Empty unless they are all known."""
    every = joined(values)
    texts = [
        each.value for each in every.things if isinstance(each, Constant) and isinstance(each.value, str)
    ]
    return texts if len(texts) == len(every.things) and not every.taint else []


def _definitions(cls: type, name: str) -> list[Any]:
    return [vars(base)[name] for base in cls.__mro__ if name in vars(base) and things.is_users_class(base)]
