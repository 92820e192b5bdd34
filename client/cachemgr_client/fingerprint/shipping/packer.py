"""A pickler that sends the user's modules, functions and classes by value, and exactly as they are."""

import dataclasses
import enum
import functools
import importlib
import io
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _get_or_create_tracker_id

from .. import fills, modules
from ..annotations import all_quoted_types, annotations_of, computes_annotations, lazy_field, members_of
from ..attributes import attribute_of, package_of
from ..bytecode import nested_code, read_code
from ..kinds import kind_of, process_global, reduce_value
from ..loaders import holds_altered
from ..patches import patches
from ..rules.http import default_client_settings
from ..tokens import MISSING
from ..units import is_single_dispatch
from . import arrival

_IDENTITY = ("__name__", "__file__", "__package__", "__doc__")
_FUNCTION_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_CLASS_BODY = ("__module__", "__doc__", "__slots__", "__orig_bases__")
# The methods that loading an instance may call.
_REBUILDING = {"__hash__", "__eq__", "__new__", "__init__", "__post_init__", "__setstate__", "__setitem__"}
_READS_HINTS = {"get_type_hints", "get_annotations", "signature"}
_MAX_NESTING = 16
_LOCKS: dict[type, Callable[[], object]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    threading.Condition: threading.Condition,
}


class _Step:
    """A call that the receiver makes."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self.call = (function, arguments)


class _Mark:
    """Tells the packer, as it passes, that a variable begins or, without a name, ends."""

    def __init__(self, name: str | None) -> None:
        self.name = name


class _Globals:
    """The globals that a function needs, worked out when their turn comes."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function


def _named(name: str, value: object) -> _Step:
    return _Step(arrival.second, _Mark(name), value, _Mark(None))


def _reduction(build: _Step, steps: list[Any]) -> tuple[Any, ...]:
    """Build an object, then take steps that may refer to it."""
    return (*build.call, steps, None, None, arrival.first)


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._shipment = _Step(arrival.Shipment)
        self._unfilled = fills.left_behind()
        self._homes: dict[int, _Step] = {}
        self._methods: set[int] = set()
        self._later: deque[object] = deque()
        self._last: list[object] = []
        self._classes: deque[type] = deque()
        self._words: set[str] = set()
        self._libraries: set[str] = set()
        self._patched: set[tuple[int, str]] = set()
        self._functions: deque[FunctionType] = deque()
        self._names: list[str] = []
        self._recent: deque[object] = deque(maxlen=64)

    def pack(self, obj: object) -> None:
        self.dump(self._shipment)
        self.dump(obj)
        while True:
            if self._later:
                self.dump([self._later.popleft()])
            elif "__subclasses__" in self._words and self._classes:
                self.dump(type.__subclasses__(self._classes.popleft()))
            elif self._functions and self._words & _READS_HINTS:
                self._send_quoted(self._functions.popleft())
            elif self._last:
                self.dump([self._last.pop()])
            elif not self._send_patches():
                break
        self.dump(None)

    def _send_patches(self) -> bool:
        places = [(patch.owner, patch.name) for patch in patches(self._words, self._libraries)]
        if "openai" in self._libraries:
            places += [(sys.modules["openai"], name) for name in default_client_settings()]
        for owner, name in places:
            if (id(owner), name) not in self._patched:
                self._patched.add((id(owner), name))
                member = _named(f"{owner.__name__}.{name}", vars(owner)[name])
                self._later.append(_Step(arrival.Shipment.patch, self._shipment, owner, name, member))
        return bool(self._later)

    def _send_quoted(self, owner: object) -> None:
        for home, name in all_quoted_types(owner):
            self._later.extend(self._chain(home, (name,)))

    def explain(self, error: Exception) -> str:
        names = self._names[-1:]
        culprit = self._recent[-1] if self._recent else None
        for holder in self._recent:
            if (
                type(state := attribute_of(holder, "__dict__")) is dict
                and kind_of(type(holder)).name == "instance"
            ):
                names += [key for key, value in state.items() if value is culprit][:1]
        if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
            why = "it is nested too deeply"
        else:
            why = str(error)
        return (
            f"{'.'.join(names) or 'the function'} cannot be sent to a worker: {why}. "
            "Create it inside the function or in a functools.cache loader, or set workers=1."
        )

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls is _Step:
            return value.call
        if cls is _Mark:
            if value.name is None:
                self._names.pop()
            else:
                self._names.append(value.name)
            return tuple, ()
        if cls is _Globals:
            return arrival.first, (None, *self._globals(value.function))
        self._recent.append(value)
        if shared := process_global(value):
            return getattr, (_Step(importlib.import_module, shared[0]), shared[1])
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if cls in _LOCKS:
            return _LOCKS[cls], ()
        if cls is CodeType:  # cloudpickle drops the file's name, which tells generated code from the user's
            build, arguments = self.dispatch_table[CodeType](value)
            return arrival.from_file, (_Step(build, *arguments), value.co_filename)
        if cls is CellType:
            contents = attribute_of(value, "cell_contents")
            steps = [] if contents is MISSING else [_Step(setattr, value, "cell_contents", contents)]
            return _reduction(_Step(arrival.new_cell), steps)
        reduced = self._by_kind(value)
        return super().reducer_override(value) if reduced is None else reduced

    def _by_kind(self, value: Any) -> Any:
        kind = kind_of(type(value))
        if kind.obstacle == "an open file":  # cloudpickle would send what is in it
            raise TypeError("it is an open file")
        if kind.rule and kind.rule.sends:
            return kind.rule.sends(value)
        if earlier := self._unfilled.get(id(value)):
            build, arguments, state, *rest = (*reduce_value(value), None)[:5]
            return build, arguments, fills.as_before(state, value, earlier), *rest
        if kind.name == "module" and modules.is_local_module(value) and not modules.native_digest(value):
            return _reduction(_Step(arrival.first, self._home(vars(value))), self._whole(vars(value)))
        if kind.name == "member" and not modules.published_name(type(value)):
            return _member(value)
        if kind.name == "type variable" and type(value).__name__ == "ParamSpec":
            return type(value), (value.__name__,)
        if kind.name == "type variable" and modules.library_named(value.__module__) is None:
            return arrival.new_type_variable, (
                value.__name__,
                lazy_field(value, "__constraints__") or (),
                lazy_field(value, "__bound__"),
            )
        if kind.name == "type alias" and modules.library_named(value.__module__) is None:
            return _alias(value)
        if kind.name == "function" and computes_annotations(value):
            return arrival.first, (None,)  # the annotations travel as values
        if kind.name == "forward reference":
            return type(value), (value.__forward_arg__,)
        if kind.name == "module":
            self._libraries.add(value.__name__)
        if kind.name not in ("function", "class", "memo"):
            return None
        if published := modules.published_name(value):
            self._libraries.add(published[0])
            return None
        if kind.name == "class":
            return self._class(value)
        if kind.name == "memo":
            function = _Step(arrival.constant, value()) if holds_altered(value) else value.__wrapped__
            return arrival.new_memo, (function, value.cache_parameters())
        if is_single_dispatch(value):
            return arrival.new_single_dispatch, (dict(value.registry),)
        return self._function(value)

    def _home(self, namespace: dict[str, Any]) -> _Step:
        """The module that will hold these globals. It starts empty."""
        if id(namespace) not in self._homes:
            name = namespace.get("__name__")
            module = namespace.get(modules.SHIPPED, sys.modules).get(name)
            identity = {key: namespace[key] for key in _IDENTITY if key in namespace}
            importable = module is not None and vars(module) is namespace
            self._homes[id(namespace)] = _Step(arrival.Shipment.module, self._shipment, identity, importable)
        return self._homes[id(namespace)]

    def _function(self, function: FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        local = modules.library_of(namespace) is None
        home: Any = self._home(namespace) if local else sys.modules.get(namespace["__name__"])
        if not local and (home is None or vars(home) is not namespace):
            return None
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = _Step(tuple, [_named(name, cell) for name, cell in cells]) if code.co_freevars else None
        fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
        fields["__annotations__"] = annotations_of(function)
        parameters = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
        # Sent first under their names, so that a failure can be named.
        steps: list[object] = [_named(*item) for item in (defaults | (function.__kwdefaults__ or {})).items()]
        steps += [_Step(setattr, function, name, value) for name, value in fields.items()]
        for name, value in vars(function).items():
            steps.append(_Step(setattr, function, name, _named(f"{function.__name__}.{name}", value)))
        if local:
            # A method's globals may hold instances, which cannot be loaded until the class is
            # whole. A long chain of calls would overflow the stack.
            put_off = id(function) in self._methods or len(self._names) > _MAX_NESTING
            (self._later if put_off else steps).append(_Globals(function))
        return _reduction(_Step(arrival.new_function, code, home, closure), steps)

    def _globals(self, function: FunctionType) -> Iterator[object]:
        reading, namespace = read_code(function.__code__), function.__globals__
        self._functions.append(function)
        self._words |= reading.words
        for chain in sorted(reading.chains):
            yield from self._chain(namespace, chain)
        for name in sorted(_tables_in_sql(function, reading.words)):
            yield from self._chain(namespace, (name,))
        if reading.uses_all_globals:
            yield from self._whole(namespace)
        for statement in reading.statements:
            found = modules.imported(statement, namespace)
            self._libraries.add(statement.module)
            if not isinstance(found, modules.LocalModules):
                continue
            path = list(found.values())
            if modules.native_digest(path[-1]):
                continue
            yield from (self._home(vars(module)) for module in path)
            if statement.names and all(name in vars(path[-1]) for name in statement.names):
                for name in statement.names:
                    yield from self._chain(vars(path[-1]), (name,))
            else:
                yield from path

    def _chain(self, start: dict[str, Any], chain: tuple[str, ...]) -> Iterator[_Step]:
        links = list(modules.follow(start, chain))
        for at, (namespace, name, value) in enumerate(links):
            if value is MISSING or modules.library_of(namespace) is not None:
                return
            passing = at + 1 < len(links) and isinstance(value, ModuleType)
            if passing and modules.is_local_module(value) and not modules.native_digest(value):
                value = self._home(vars(value))
            elif passing and (inner := links[-1][0].get("__name__")) in sys.modules:
                yield _Step(importlib.import_module, inner)  # `import a.b` binds only `a`
            yield _Step(arrival.bind, self._home(namespace), name, _named(name, value))

    def _whole(self, namespace: dict[str, Any]) -> list[_Step]:
        home = self._home(namespace)
        return [
            _Step(arrival.bind, home, name, _named(name, namespace[name]))
            for name in modules.members(namespace)
        ]

    def _class(self, cls: type) -> Any:
        self._classes.append(cls)
        namespace = members_of(cls)
        body = {name: namespace[name] for name in _CLASS_BODY if name in namespace}
        body["__qualname__"] = cls.__qualname__
        tracked_as = _get_or_create_tracker_id(cls)
        build = _Step(
            arrival.new_class, self._shipment, type(cls), cls.__name__, cls.__bases__, body, tracked_as
        )
        steps: list[object] = []
        if (module := sys.modules.get(cls.__module__)) is not None and modules.is_local_module(module):
            steps.append(self._home(vars(module)))
        # Methods first: a class attribute may be a set of the class's own instances.
        for name, member in sorted(namespace.items(), key=lambda item: type(item[1]) is not FunctionType):
            if name in body or name in ("_abc_impl", "__pydantic_parent_namespace__"):
                continue
            if type(member) in (GetSetDescriptorType, MemberDescriptorType):
                continue
            if name not in _REBUILDING:
                self._methods.update(id(function) for function in _functions_in(member))
            step = _Step(arrival.set_in_class, cls, name, _named(f"{cls.__name__}.{name}", member))
            # Subclasses are not announced a second time: the registry that they joined comes filled.
            (self._last if name == "__init_subclass__" else steps).append(step)
        self._send_quoted(cls)
        return _reduction(build, steps)


def _functions_in(member: object) -> list[object]:
    if isinstance(member, property):
        return [member.fget, member.fset]
    if isinstance(member, functools.cached_property):
        return [member.func]
    return [member.__func__ if isinstance(member, staticmethod | classmethod) else member]


def _tables_in_sql(function: FunctionType, words: set[str]) -> set[str]:
    """DuckDB finds a table that a query names among the globals."""
    if words.isdisjoint(("sql", "execute", "query", "from_query")):
        return set()
    namespace = function.__globals__
    constants = [constant for code in nested_code(function.__code__) for constant in code.co_consts]
    texts = [text for text in (*constants, *map(namespace.get, words)) if type(text) is str]
    named = namespace.keys() & re.findall(r"\w+", " ".join(texts))
    return {name for name in named if package_of(type(namespace[name])) in ("pandas", "polars", "pyarrow")}


def _alias(alias: Any) -> Any:
    """Its value follows it, since it may name the alias itself."""
    cell = _Step(arrival.new_cell)
    build = _Step(arrival.new_alias, alias.__name__, cell)
    return _reduction(build, [_Step(setattr, cell, "cell_contents", lazy_field(alias, "__value__"))])


def _member(member: enum.Enum) -> Any:
    base: Any = type(member)._member_type_  # type: ignore[attr-defined]
    arguments = base.__getnewargs__(member) if hasattr(base, "__getnewargs__") else ()
    build = _Step(arrival.new_member, type(member), base, arguments, member._name_)
    return _reduction(build, [_Step(arrival.set_attributes, member, dict(vars(member)))])
