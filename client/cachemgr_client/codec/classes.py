"""The user's dataclasses, named tuples and enums. They are rebuilt without calling `__init__`."""

import enum
import types
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any

from cachemgr_client.codec import nodes
from cachemgr_client.codec.errors import Unreadable

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__")
_UNSET = object()


def names_of(job_classes: Mapping[str, type]) -> dict[type, str]:
    """A class with several names goes by the first in order."""
    return {job_classes[name]: name for name in sorted(job_classes, reverse=True)}


@lru_cache(maxsize=256)
def tag_of(kind: type) -> int:
    """The node that holds instances of a class, which is `PICKLED` unless they are plain data."""
    if issubclass(kind, enum.Enum):
        return nodes.ENUMS
    own = [base for base in kind.__mro__ if base not in (object, tuple)]
    if any(_is_special(base) for base in own):
        return nodes.PICKLED
    if issubclass(kind, tuple):
        return nodes.NAMED_TUPLES if hasattr(kind, "_fields") else nodes.PICKLED
    return nodes.DATACLASSES if hasattr(kind, "__dataclass_fields__") else nodes.PICKLED


def is_python_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE or kind.__module__ == "typing"


def _is_special(base: type) -> bool:
    """It keeps state in C, has its own way of being pickled, or acts when an instance goes."""
    if base.__module__ == "typing":
        return False
    if not is_python_class(base) or "__del__" in vars(base):
        return True
    hooks = [vars(base)[name] for name in _PICKLE_HOOKS if name in vars(base)]
    return any(getattr(hook, "__module__", None) != "dataclasses" for hook in hooks)


@lru_cache(maxsize=256)
def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(kind.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and name not in ("__dict__", "__weakref__")
    }


def attributes_of(value: Any) -> dict[str, Any]:
    """Slots and attributes in a new dict, read past any `__getattr__`."""
    kind: type = type(value)
    attributes: dict[str, Any] = {}
    if issubclass(kind, BaseException):  # a look at `__dict__` would make one, and so change its pickle
        attributes.update(*BaseException.__reduce__(value)[2:])
    elif kind.__dictoffset__:
        attributes.update(object.__getattribute__(value, "__dict__"))
    for name, slot in slots_of(kind).items():
        with suppress(AttributeError):
            attributes[name] = slot.__get__(value)
    return attributes


def states_of(kind: type, values: list[Any]) -> list[dict[str, Any]]:
    """Slots and attributes as one dict: a class that cloudpickle sent to a worker has lost its slots."""
    slots = slots_of(kind)
    if not slots:
        return list(map(vars, values)) if kind.__dictoffset__ else [{} for _ in values]
    return [
        {name: held for name in slots if (held := getattr(value, name, _UNSET)) is not _UNSET}
        | (vars(value) if kind.__dictoffset__ else {})
        for value in values
    ]


def from_states(kind: type, states: list[dict[str, Any]]) -> list[Any]:
    slots = slots_of(kind)
    values: list[Any] = list(map(object.__new__, repeat(kind, len(states))))
    for value, state in zip(values, states, strict=True):
        if slots:
            for name in slots.keys() & state.keys():
                slots[name].__set__(value, state.pop(name))
        if state:
            vars(value).update(state)
    return values


def elements_of(value: Any) -> tuple[Any, ...]:
    if type(value).__dictoffset__ and vars(value):
        raise nodes.NeedsPickle
    return tuple(tuple.__iter__(value))


def from_elements(kind: Any, rows: list[Any]) -> list[Any]:
    if not set(map(len, rows)) <= {len(kind._fields)}:
        raise Unreadable(f"the records hold a {kind.__qualname__}, which had other fields then")
    return list(map(tuple.__new__, repeat(kind), rows))


def member_names(kind: Any, members: list[Any]) -> list[Any]:
    if issubclass(kind, enum.Flag):
        return [member._value_ for member in members]
    names = [member._name_ for member in members]
    if not kind.__members__.keys() >= set(names):  # made up by `_missing_`
        raise nodes.NeedsPickle
    return names


def members_named(kind: Any, names: list[Any]) -> list[Any]:
    if issubclass(kind, enum.Flag):
        return list(map(kind, map(int, names)))
    return list(map(kind.__members__.__getitem__, names))
