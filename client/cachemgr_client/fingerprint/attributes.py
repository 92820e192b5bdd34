"""Reading attributes without running code, and telling a library's own from those that were added."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any

from .annotations import annotations_of
from .tokens import MISSING


def attribute_of(owner: object, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # an empty slot or cell
        return MISSING


def slots_of(cls: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    )


def package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def attributes_of(value: object, slots: tuple[str, ...]) -> dict[str, Any]:
    namespace = attribute_of(value, "__dict__")
    state = dict(namespace) if type(namespace) is dict else {}
    for name in slots:
        if (item := attribute_of(value, name)) is not MISSING:
            state[name] = item
    return state


def lazy_functions(cls: type) -> dict[str, Any]:
    """The function behind each of its cached properties, by name."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        for name, member in vars(base).items():
            if type(member).__name__ in ("cached_property", "memoized_property", "lazy_property"):
                found[name] = getattr(member, "func", None) or getattr(member, "fget", None)
            elif name == "__getattr__" and "cached_properties" in _parameters(member):
                found.update(member.__defaults__[0])  # as attrs rewrites them in a class with slots
    return found


def _parameters(function: Any) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    return code.co_varnames[:3] if type(code) is CodeType and code.co_filename.startswith("<attrs") else ()


def added_attributes(value: object, packages: frozenset[str], *, private: bool = True) -> dict[str, Any]:
    """Those that none of its classes from these packages sets, in order of name.

    Without `private`, a private one is the library's unless another of its classes uses the name.
    """
    cls: Any = type(value)
    state = attributes_of(value, _added_slots(cls, packages))
    names = [name for name in state if type(name) is str and not _is_own(cls, packages, name, private)]
    return {name: state[name] for name in sorted(names)}


def filled_by_reading(cls: type, packages: frozenset[str], name: str) -> bool:
    """Whether a library sets this private attribute in a getter or `__hash__`, and else only at the start."""
    readers: list[object] = []
    writers: list[object] = []
    for base in cls.__mro__:
        for key, member in vars(base).items() if package_of(base) in packages else ():
            if type(member) is property:
                readers.append(member.fget)
                writers.append(member.fset)
            elif key not in ("__new__", "__init__", "__setstate__"):
                (readers if key in ("__hash__", "__str__", "__repr__") else writers).append(member)

    def set_by(members: list[object]) -> bool:
        return any(_sets_on_self(code, name) for member in members for code in _code_in(member))

    return name.startswith("_") and set_by(readers) and not set_by(writers)


@functools.lru_cache(maxsize=1024)
def _added_slots(cls: type, packages: frozenset[str]) -> tuple[str, ...]:
    own = {name for base in cls.__mro__ if package_of(base) in packages for name in slots_of(base)}
    return tuple(name for name in slots_of(cls) if name not in own)


@functools.lru_cache(maxsize=4096)
def _is_own(cls: type, packages: frozenset[str], name: str, private: bool) -> bool:
    bases = [base for base in cls.__mro__ if package_of(base) in packages]
    for base in bases:
        member = vars(base).get(name)
        if hasattr(type(member), "__get__") and type(member) is not FunctionType:
            return True  # a cached property or an accessor has filled it
    if name.startswith("_"):
        others = [base for base in cls.__mro__ if base not in bases]
        return _mentions(bases, name) or not (private or _mentions(others, name))
    if any(name in annotations_of(base) for base in bases):
        return True
    return any(_sets_on_self(code, name) for base in bases for code in _methods(base))


def _mentions(classes: list[type], name: str) -> bool:
    return any(
        name in vars(cls) or any(name in code.co_names or name in code.co_consts for code in _methods(cls))
        for cls in classes
    )


@functools.lru_cache(maxsize=1024)
def _methods(cls: type) -> tuple[CodeType, ...]:
    return tuple(code for member in list(vars(cls).values()) for code in _code_in(member))


def _code_in(member: object) -> Iterator[CodeType]:
    if type(member) is FunctionType:
        yield member.__code__
        yield from _code_in(vars(member).get("__wrapped__"))
    elif type(member) is functools.partialmethod:
        yield from _code_in(member.func)
    elif type(member) is property:
        yield from (*_code_in(member.fget), *_code_in(member.fset))
    elif type(member) in (classmethod, staticmethod):
        yield from _code_in(attribute_of(member, "__func__"))


def _sets_on_self(code: CodeType, name: str) -> bool:
    if name not in code.co_names:
        return False
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        if step.opname == "STORE_ATTR" and step.argval == name:
            # One instruction may load two variables.
            owner = before.argval[-1] if isinstance(before.argval, tuple) else before.argval
            if owner == "self":
                return True
    return False
