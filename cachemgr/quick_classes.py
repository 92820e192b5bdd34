"""Dataclasses for the modules that every run imports.

`dataclass` compiles each method from source, which takes about 1 ms for a class. Here only `__init__` and the
guards of a frozen class are compiled, and the other methods are shared.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T", bound=type[Any])


@dataclass_transform(field_specifiers=(field,))
def quick_dataclass(
    *, frozen: bool = False, eq: bool = True, slots: bool = False, kw_only: bool = False
) -> Callable[[T], T]:
    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from its signature
        cls = dataclass(cls, frozen=frozen, slots=slots, kw_only=kw_only, eq=False, repr=False)
        cls.__repr__ = _shown
        if eq:
            values = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))
            cls.__eq__ = lambda one, other: type(one) is type(other) and values(one) == values(other)
            cls.__hash__ = (lambda one: hash(values(one))) if frozen else None
        return cls

    return define


def _shown(value: Any) -> str:
    shown = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__qualname__}({', '.join(shown)})"
