"""Live objects as the scan sees them: whose they are, and what they hold. None of their code is run."""

import functools
import importlib.util
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from cachemgr_client.declared import Declared
from cachemgr_client.side_inputs.callers import is_users

SCALARS = frozenset({str, int, float, bytes, bool, type(None)})
CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_FEW = 200
_NEUTRAL_BASES = frozenset({"object", "ABC", "Generic", "Protocol"})
# Their attributes lead to all of the process, or to nothing of the user's.
_CLOSED = frozenset(
    {"logging", "loguru", "structlog", "rich", "tqdm", "threading", "_io", "typing", "pandas", "polars"}
)
_SHARED = (("random", "_inst", "random"), ("numpy.random.mtrand", "_rand", "numpy.random"))


_followed: ContextVar[str | None] = ContextVar("cachemgr_followed", default=None)


@contextmanager
def following(package: str) -> Iterator[None]:
    """Take an installed package's code for the user's."""
    token = _followed.set(package)
    try:
        yield
    finally:
        _followed.reset(token)


def in_a_library() -> bool:
    return _followed.get() is not None


def is_users_module(name: object) -> bool:
    if str(name).partition(".")[0] == _followed.get():
        return True
    filename = attributes(sys.modules.get(str(name))).get("__file__")
    if str(name).partition(".")[0] in sys.stdlib_module_names:
        return filename is not None and filename.endswith(".py") and is_users(filename)
    return is_users(filename or "")


def is_users_function(value: Any) -> bool:
    if type(value) is not types.FunctionType:
        return False
    followed = _followed.get()
    return is_users(value.__code__.co_filename) or (
        followed is not None and str(value.__globals__.get("__name__")).partition(".")[0] == followed
    )


def is_users_class(value: Any) -> bool:
    if not issubclass(type(value), type):
        return False
    # `make_dataclass` and the like put the user's class in a module of theirs.
    return is_users_module(value.__module__) or (
        value.__module__ == "types" and vars(types).get(value.__name__) is not value
    )


def has_library_base(cls: type) -> bool:
    return any(not is_users_class(base) and base.__name__ not in _NEUTRAL_BASES for base in cls.__mro__)


def is_accepted(value: Any) -> bool:
    """A function whose author has already said what to do about what cannot be tracked."""
    return issubclass(type(value), Declared) and value.options.accepts_untracked


def library_name(value: Any) -> str | None:
    """The dotted name of a library's module, class or function."""
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        return None if is_users_module(value.__name__) else str(value.__name__)
    if kind in (types.BuiltinFunctionType, types.MethodType):
        owner = value.__self__
        for module, attribute, name in _SHARED:
            if owner is attributes(sys.modules.get(module)).get(attribute, value):
                return f"{name}.{value.__name__}"
        named = issubclass(type(owner), type | types.ModuleType) and library_name(owner)
        return f"{named}.{value.__name__}" if named else None
    if issubclass(kind, type):
        return None if is_users_class(value) else f"{value.__module__}.{value.__name__}"
    if kind is types.FunctionType:
        # A library's decorator may hold a function of the user's, and bear its name.
        if is_users_function(value) or is_users_module(value.__module__) or "<locals>" in value.__qualname__:
            return None
    elif kind.__name__ not in ("cython_function_or_method", "nb_func"):
        return None
    return f"{value.__module__}.{value.__name__}"


def type_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


def attributes(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def fields(value: Any) -> dict[str, Any]:
    """An instance's attributes, with those in slots."""
    found = attributes(value)
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if type(member) is types.MemberDescriptorType:
                try:
                    found[name] = member.__get__(value)
                except AttributeError:
                    continue
    return found


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def imported(name: str, level: int, namespace: dict[str, Any]) -> Any:
    """The module that an import statement names, or only its name if it has not been loaded."""
    try:
        name = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
    except (ImportError, ValueError):
        return name
    return sys.modules.get(name, name)


def parts(value: Any) -> list[Any]:
    """What a value holds that may be, or lead to, code."""
    kind = type(value)
    if kind is types.FunctionType:
        return [*map(cell_contents, value.__closure__ or ()), *vars(value).values()]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset]
    if issubclass(kind, Declared):
        return [value.function]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__]
    if issubclass(kind, types.ModuleType):
        return [held for name, held in vars(value).items() if not name.startswith("__")]
    if str(kind.__module__).partition(".")[0] in _CLOSED:
        return []
    held = [*fields(value).values()]
    if base := next((base for base in CONTAINERS if issubclass(kind, base)), None):
        held += _telling(dict.values(value) if base is dict else base.__iter__(value))
    if issubclass(kind, dict) and (factory := vars(kind).get("default_factory")):
        held.append(factory.__get__(value) if type(factory) is types.MemberDescriptorType else factory)
    return held


def _telling(elements: Iterable[Any]) -> list[Any]:
    """Of many elements: all the functions, and one of each other type."""
    every = list(elements)
    if len(every) <= _FEW:
        return every
    by_type = dict(zip(map(type, every), every, strict=True))
    if any(map(callable, by_type.values())):
        return [*by_type.values(), *filter(callable, every)]
    return list(by_type.values())
