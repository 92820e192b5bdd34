"""The parts of an exception that its reduction leaves out: notes, causes, a traceback, fields in C."""

import types
from typing import Any

from cachemgr_client.codec import classes
from cachemgr_client.codec.exact.ownership import has_hook, is_librarys, is_users
from cachemgr_client.codec.exact.rebuilding import with_attributes

_LINKS = ("__cause__", "__context__", "__traceback__")


def is_misbuilt(kind: type) -> bool:
    """Whether pickle would call a constructor written in Python with the exception's `args`."""
    methods: Any = (kind.__init__, kind.__new__, kind.__reduce__, kind.__reduce_ex__)  # type: ignore[misc]
    init, new, *reductions = (isinstance(method, types.FunctionType) for method in methods)
    return (init or new) and not any(reductions)


def completed(error: BaseException, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    kind: type = type(error)
    links = {name: held for name in _LINKS if (held := getattr(error, name)) is not None}
    if error.__suppress_context__ or error.__cause__ is not None:  # last, since setting a cause sets it
        links["__suppress_context__"] = error.__suppress_context__
    attributes = classes.attributes_of(error)
    attributes.pop("__suppress_context__", None)
    if isinstance(error, AttributeError):
        attributes.pop("obj", None)  # anything at all, kept only to suggest another spelling
    if any(is_users(base) and has_hook(base) for base in kind.__mro__):
        attributes = {name: held for name, held in attributes.items() if name == "__notes__"}
    elif attributes:
        slots = classes.slots_of(kind)
        fresh = reduced[0](*reduced[1]) if slots.keys() & attributes.keys() else None
        attributes = {
            name: held
            for name, held in attributes.items()
            if (_differs(fresh, name, held) if name in slots else _is_added(kind, name))
        }
    return with_attributes(reduced, attributes, links)


def _is_added(kind: type, name: str) -> bool:
    return name == "__notes__" or not is_librarys(kind, name)


def _differs(fresh: Any, name: str, held: Any) -> bool:
    """A field that the constructor sets from the arguments need not be carried."""
    if not hasattr(fresh, name):
        return True
    made = getattr(fresh, name)
    if isinstance(fresh, BaseExceptionGroup) and name == "exceptions":  # read-only, and a new tuple
        return False
    return made is not held and not (type(held) is int and made == held)
