"""What counts in a function, a class and a module."""

import os
import re
import sys
from abc import ABCMeta
from collections.abc import Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from . import modules
from .annotations import LAZY_MEMBERS, all_quoted_types, annotations_of, members_of, quoted_types
from .attributes import attribute_of
from .bytecode import Reading, read_code
from .encoding.reader import Reader
from .encoding.values import OPAQUE, is_opaque
from .kinds import kind_of
from .reach import Unit
from .rules.credentials import public
from .tokens import MISSING, SCALARS, Token

# Where a class was written, and what libraries derive from the rest of it or fill in on use.
_CLASS_NOISE = frozenset(
    """__module__ __doc__ __dict__ __weakref__ __firstlineno__ __static_attributes__ __slotnames__
    _abc_impl _value2member_map_ _hashable_values_ _unhashable_values_ _unhashable_values_map_
    __signature__ __attrs_props__ __pydantic_core_schema__ __pydantic_validator__
    __pydantic_serializer__ __pydantic_parent_namespace__ __pydantic_setattr_handlers__""".split()  # noqa: SIM905
)
_CODE_KINDS = {"function", "class", "module", "builtin", "declared", "memo", "ufunc", "opaque"}
_METHOD_KINDS = {"function", "declared", "memo", "property", "method wrapper", "cached property"}
_DATA = SCALARS | {list, tuple, dict, set, frozenset}
_IMPORTERS = {("importlib", "import_module"), ("pkgutil", "resolve_name"), ("pydoc", "locate")}
# In lower case, `token` may well be the variable of a loop over accounts.
_CREDENTIAL = re.compile("KEY|TOKEN|SECRET|AUTH|HEADERS|api_?key|headers")
_DYNAMIC_IMPORT = "finds a module by name as it runs, so the code that it uses is not known"


def read_unit(unit: Unit, walk: Reader) -> None:
    walk.use({}, unit.scope)
    if isinstance(unit.thing, FunctionType):
        _function(unit, walk)
    elif isinstance(unit.thing, type):
        _class(unit, walk)
    else:
        _module(unit, walk)


def is_single_dispatch(function: FunctionType) -> bool:
    return function.__code__.co_qualname == "singledispatch.<locals>.wrapper"


def _function(unit: Unit, walk: Reader) -> None:
    function, ignore, watch = unit.thing, unit.scope.ignore, walk.watch
    code, namespace = function.__code__, function.__globals__
    if watch:
        for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
            watch.attribute(function, attribute, unit.name)
    order: Mapping[str, int] = {}
    library = modules.library_of(namespace)
    if library is None:
        unit.file = os.path.basename(code.co_filename)
    if library is None or code.co_filename == "<string>":
        reading = read_code(code)
        unit.code, order = reading.digest, reading.free
        if code.co_name == "__hash__" and code.co_filename.startswith("<attrs generated"):
            unit.code = ("attrs hash", code.co_names)  # one of its constants differs between processes
        walk.words |= reading.words
        walk.writes |= reading.writes
        if library is None:
            unit.written = not (code.co_filename == "<string>" and code.co_name.startswith("__"))
            walk.codes.add(code)
            walk.files.add(namespace.get("__file__"))
            _globals(unit, reading, walk)
    else:  # made by a library, typically around a function of the user's
        walk.use(library, unit.scope)
        unit.code = (namespace["__name__"], code.co_qualname, code.co_firstlineno)
    unit.tokens.append(unit.code)
    if is_single_dispatch(function):
        unit.tokens.append(walk.value(function.registry, unit.name, None))
        return
    # Generated methods and libraries' wrappers hold their workings, not the user's data.
    generated = code.co_filename == "<string>" and code.co_name.startswith("__")
    prefix = None if generated or (library is not None and unit.name.endswith("__")) else unit.label

    def variable(place: Token, name: str, value: object, shown: str | None = None) -> None:
        if name in ignore:
            walk.ignore(name, value)
        elif value is not MISSING:
            unit.tokens.append((place, walk.value(value, shown or name, prefix and f"{prefix}.{name}")))

    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in sorted(cells, key=lambda name: (order.get(name, len(order)), name)):
        if name != "repr_running":
            variable(order.get(name, name), name, attribute_of(cells[name], "cell_contents"))
            if watch and name not in ignore:
                watch.attribute(cells[name], "cell_contents", name)
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    for name, value in sorted({**defaults, **(function.__kwdefaults__ or {})}.items()):
        if value is not None or name not in ignore:  # a default of None is never filled
            variable(("default", name), name, value)
    for name in ignore.intersection(code.co_varnames):
        walk.memo_like.setdefault(name, False)
    # `functools.wraps` copies the statistics of a tenacity wrapper to each wrapper around it.
    incidental = {"statistics"} if kind_of(type(vars(function).get("retry"))).rule else set()
    for name, value in sorted(vars(function).items()):
        if name != "__signature__" and name not in incidental:
            variable(("attribute", name), name, value, f"{unit.name}.{name}")
    if watch:
        watch.additions(vars(function), ignore, unit.name)
        for held in (vars(function), function.__kwdefaults__ or {}):
            for name in held.keys() - ignore - incidental:
                watch.binding(held, name, f"{unit.name}.{name}")
    if "docstrings" in walk.sees:
        variable("docstring", "__doc__", function.__doc__, f"{unit.name}.__doc__")
    if "annotations" in walk.sees or _wrapped_by_package(unit):
        unit.tokens.append(walk.value(annotations_of(function), f"{unit.name}.__annotations__", None))
        if library is None:
            walk.quoted += [(unit, *named) for named in all_quoted_types(function)]


def _wrapped_by_package(unit: Unit) -> bool:
    """An installed package's decorator may act on annotations, as validators do."""
    wrapper = unit.parent.thing if unit.parent else None
    return isinstance(wrapper, FunctionType) and bool(modules.library_of(wrapper.__globals__))


def _globals(unit: Unit, reading: Reading, walk: Reader) -> None:
    namespace = unit.thing.__globals__
    followed: set[tuple[int, str]] = set()
    for chain in sorted(reading.chains):
        _chain(unit, namespace, chain, followed, walk)
    if reading.uses_all_globals:
        unit.tokens.append(walk.unit(namespace, "module", "globals()", unit.scope))
    for statement in reading.statements:
        loaded = len(sys.modules)
        found = modules.imported(statement, namespace)
        walk.imported |= isinstance(found, modules.LocalModules) and len(sys.modules) > loaded
        walk.libraries.add(statement.module)
        unit.tokens.append((statement.module, found is None))
        if not isinstance(found, modules.LocalModules):
            walk.use(found or {}, unit.scope)
            continue
        path = list(found.values())
        inner = vars(path[-1])
        if statement.names and all(name in inner for name in statement.names):
            for name in statement.names:
                _chain(unit, inner, (name,), followed, walk)
        else:
            unit.tokens += [walk.refer(module, unit.scope) for module in path]
    if None in reading.named_imports and not unit.scope.version:
        walk.refuse(unit.name, _DYNAMIC_IMPORT)


def _chain(
    unit: Unit, start: dict[str, Any], chain: tuple[str, ...], followed: set[tuple[int, str]], walk: Reader
) -> None:
    links = list(modules.follow(start, chain))
    for at, (namespace, name, value) in enumerate(links):
        if name in unit.scope.ignore:
            walk.ignore(name, value)
            return
        shown = ".".join(chain[: at + 1])
        if walk.watch and (id(namespace), name) not in followed:
            walk.watch.binding(namespace, name, shown)
        followed.add((id(namespace), name))
        if _imports_by_name(name, value) and not unit.scope.version:
            walk.refuse(unit.name, _DYNAMIC_IMPORT)
        if value is MISSING:  # a builtin, or not defined yet
            value = vars(sys.modules["builtins"]).get(name, MISSING)
            if not (_is_users(value) or type(value) in _DATA):
                return
        elif at and modules.library_of(namespace) is not None:
            if value is sys.modules and not unit.scope.version:
                walk.refuse(unit.name, _DYNAMIC_IMPORT)
            if isinstance(value, type):
                walk.classes[f"{value.__module__}.{value.__qualname__}"] = value
            # Of a library's own names, only those count that the user may have set.
            setting = type(value) in SCALARS and not unit.scope.version
            if not (setting or value is sys.argv or _is_users(value)):
                continue
        if at + 1 < len(links) and modules.is_local_module(value) and not modules.native_digest(value):
            continue  # only the names taken from it count
        _attributes(unit, chain, at, value, walk)


def _attributes(unit: Unit, chain: tuple[str, ...], at: int, value: Any, walk: Reader) -> None:
    """Of `args.width`, only `width` counts: the code sees nothing else of `args`."""
    while at + 1 < len(chain) and not _displays(value) and _is_plain_attribute(value, chain[at + 1]):
        at += 1
        owner, value = value, attribute_of(value, chain[at])
        if chain[at] in unit.scope.ignore | kind_of(type(owner)).ignored:
            walk.ignore(chain[at], value)
            return
        if walk.watch:
            walk.watch.attribute(owner, chain[at], ".".join(chain[: at + 1]))
    shown = ".".join(chain[: at + 1])
    if at + 1 < len(chain) and _displays(value) and chain[at + 1] not in ("iterable", "__iter__"):
        token: Token = OPAQUE
    else:
        if at + 1 == len(chain) and _CREDENTIAL.search(chain[at]):
            value = _without_credentials(unit, chain, value, walk)
        token = walk.value(value, shown, _data_key(chain[at], value) and shown)
    unit.tokens.append((chain[: at + 1], token))


def _without_credentials(unit: Unit, chain: tuple[str, ...], value: Any, walk: Reader) -> Any:
    if "credentials" in walk.sees or type(value) not in (str, dict):
        return value
    from .rules.signing_in import only_signs_in

    rest = dict(public("header", value.items())) if type(value) is dict else ""
    if len(rest) == len(value) or not only_signs_in(unit.thing, chain, is_headers=type(value) is dict):
        return value
    walk.signs_in = True
    if walk.watch and type(value) is dict:
        walk.watch.setting(lambda: public("header", value.items()), chain[-1])
    return rest or "a credential"


def _displays(value: object) -> bool:
    rule = kind_of(type(value)).rule
    return rule is not None and rule.displays


def _is_plain_attribute(owner: object, name: str) -> bool:
    cls = type(owner)
    if (
        kind_of(cls).name not in ("instance", "reduced", "ruled")
        or type(state := attribute_of(owner, "__dict__")) is not dict
    ):
        return False
    inherited = [vars(base) for base in cls.__mro__ if base not in (object, SimpleNamespace)]
    return name in state and not any(
        "__getattribute__" in members or hasattr(type(members.get(name)), "__get__") for members in inherited
    )


def _imports_by_name(name: str, value: object) -> bool:
    """The bytecode shows what `import_module` is given, but only under that name."""
    return (
        type(value) is FunctionType
        and name != "import_module"
        and (value.__module__, value.__name__) in _IMPORTERS
    )


def _is_users(value: object) -> bool:
    return type(value) is FunctionType and modules.library_of(value.__globals__) is None


def _data_key(name: str, value: Any) -> str | None:
    """A definition or an import is code. `SCORE = fast_score` is a choice, and so data."""
    kind = kind_of(type(value)).name
    if kind == "declared" and (value.options.version or value.options.files or value.options.env):
        return name
    if kind == "module" or is_opaque(value):
        return None
    if kind in _CODE_KINDS or (callable(value) and modules.published_name(value)):
        return None if getattr(value, "__name__", None) in (name, "<lambda>") else name
    return name


def _class(unit: Unit, walk: Reader) -> None:
    cls, ignore = unit.thing, unit.scope.ignore | kind_of(unit.thing).ignored
    namespace = vars(cls)
    if namespace.get("__pydantic_complete__") is False:  # its first use would otherwise change it
        cls.model_rebuild(raise_errors=False)
    unit.file = os.path.basename(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")
    heritage = walk.encoder.encode((type(cls), *cls.__bases__), unit.name, unit.scope)
    skipped = _CLASS_NOISE | LAZY_MEMBERS | ignore
    members = members_of(cls)
    # A model's docstring is part of its schema. A dataclass without one is given its signature.
    if "__pydantic_fields__" in namespace or (
        "docstrings" in walk.sees and not str(cls.__doc__).startswith(f"{cls.__name__}(")
    ):
        skipped -= {"__doc__"}
    names = [
        name
        for name, member in sorted(members.items())
        if name not in skipped
        and not issubclass(type(member), GetSetDescriptorType | MemberDescriptorType)
        and not (name == "__annotations__" and not member)  # made by the first look at it
    ]
    workings = []
    for name in names:
        member = members[name]
        internal = name.startswith("_") and name.endswith("_")
        is_code = internal or name == "_field_defaults" or kind_of(type(member)).name in _METHOD_KINDS
        shown = f"{unit.name}.{name}"
        token = walk.value(member, shown, None if is_code else f"{unit.label}.{name}")
        unit.tokens.append((name, token))
        if internal:
            workings.append(token)
            for key in [key for key in unit.values if f"{key}.".startswith(f"{shown}.")]:
                del unit.values[key]
        if walk.watch:
            walk.watch.binding(namespace, name, shown)
    for home, name in quoted_types(cls):
        unit.tokens.append((name, walk.value(home[name], name, None)))
    walk.quoted += [(unit, *named) for named in all_quoted_types(cls)]
    for name in ignore & namespace.keys():
        walk.ignore(name, namespace[name])
    unit.written = modules.library_named(cls.__module__) is None
    unit.code, unit.workings = (heritage, names), workings
    unit.tokens.append(heritage)
    if "subclasses" in walk.sees:
        unit.tokens.append(walk.value(tuple(type.__subclasses__(cls)), f"subclasses of {unit.name}", None))
    if isinstance(cls, ABCMeta):
        shown = f"the classes registered with {unit.name}"
        if registered := _registered(cls):
            unit.tokens.append(walk.value(registered, shown, None))
        if walk.watch:
            walk.watch.setting(lambda: _registered(cls), shown)
    if walk.watch:
        walk.watch.additions(namespace, skipped | {"__annotations__"}, unit.name)


def _registered(cls: type) -> list[type]:
    """What `register` was given, which only CPython's debugging aid shows."""
    references = sys.modules["_abc"]._get_dump(cls)[0]
    classes = [found for reference in references if (found := reference()) is not None]
    return sorted(classes, key=lambda found: found.__qualname__)


def _module(unit: Unit, walk: Reader) -> None:
    namespace = unit.thing
    unit.file = os.path.basename(namespace.get("__file__") or "")
    unit.code = names = [name for name in modules.members(namespace) if name not in unit.scope.ignore]
    for name in names:
        value = namespace[name]
        shown = name if unit.name == "globals()" else f"{unit.name}.{name}"
        if isinstance(value, ModuleType) and vars(value) is namespace:
            continue
        unit.tokens.append((name, walk.value(value, shown, _data_key(name, value))))
        if walk.watch:
            walk.watch.binding(namespace, name, shown)
    if walk.watch:
        walk.watch.additions(namespace, unit.scope.ignore | {"__warningregistry__"}, unit.name)
