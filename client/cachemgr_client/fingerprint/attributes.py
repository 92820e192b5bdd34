"""The attributes that someone has added to a library's object, as against the library's own workings."""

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


def added_attributes(value: object, packages: frozenset[str]) -> dict[str, Any]:
    """Those that none of its classes from these packages sets, in order of name."""
    cls = type(value)
    namespace = attribute_of(value, "__dict__")
    state = dict(namespace) if type(namespace) is dict else {}
    state.update((name, attribute_of(value, name)) for name in _added_slots(cls, packages))
    names = [name for name in state if type(name) is str and not _is_own(cls, packages, name)]
    return {name: state[name] for name in sorted(names) if state[name] is not MISSING}


@functools.lru_cache(maxsize=1024)
def _added_slots(cls: type, packages: frozenset[str]) -> tuple[str, ...]:
    return tuple(
        name for name in slots_of(cls) if package_of(getattr(cls, name).__objclass__) not in packages
    )


@functools.lru_cache(maxsize=4096)
def _is_own(cls: type, packages: frozenset[str], name: str) -> bool:
    bases = [base for base in cls.__mro__ if package_of(base) in packages]
    for base in bases:
        member = vars(base).get(name)
        if hasattr(type(member), "__get__") and type(member) is not FunctionType:
            return True  # a cached property or an accessor has filled it
    if name.startswith("_"):  # a library also sets these from outside the class
        others = [base for base in cls.__mro__ if base not in bases]
        return _mentions(bases, name) or not _mentions(others, name)
    if any(name in annotations_of(base) for base in bases):
        return True
    return any(
        name in code.co_names and _sets_on_self(code, name) for base in bases for code in _methods(base)
    )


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
    elif type(member) is property:
        yield from (*_code_in(member.fget), *_code_in(member.fset))
    elif type(member) in (classmethod, staticmethod):
        yield from _code_in(attribute_of(member, "__func__"))


def _sets_on_self(code: CodeType, name: str) -> bool:
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        if step.opname == "STORE_ATTR" and step.argval == name:
            # One instruction may load two variables.
            owner = before.argval[-1] if isinstance(before.argval, tuple) else before.argval
            if owner == "self":
                return True
    return False
