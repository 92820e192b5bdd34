"""What is called as a pickle is loaded, to put back what pickle would have lost."""

import sys
from collections import OrderedDict, defaultdict, deque
from types import TracebackType
from typing import Any

from cachemgr_client.codec.classes import attributes_of, slots_of


def constructed(kind: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    """By the constructor that the arguments were meant for, and not by the subclass's."""
    value = base.__new__(kind, *arguments)
    if base.__init__ is not object.__init__:
        base.__init__(value, *arguments)
    return value


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    """Past any `__setattr__`, which has had its say already."""
    kind: type = type(value)
    slots = slots_of(kind)
    for name, held in attributes.items():
        if name in slots:
            slots[name].__set__(value, held)
        else:
            object.__getattribute__(value, "__dict__")[name] = held


def set_contents(value: Any, state: tuple[Any, Any, Any, dict[str, Any] | None]) -> None:
    """Fill a subclass of a container by the base's methods. No attributes: it is its own `__dict__`."""
    base, contents, setting, attributes = state
    if issubclass(base, dict):
        if base is defaultdict:
            vars(defaultdict)["default_factory"].__set__(value, setting)
        store: Any = OrderedDict.__setitem__ if base is OrderedDict else dict.__setitem__
        for key, held in contents:
            store(value, key, held)
    elif base is deque:
        deque.__init__(value, contents, setting)
    else:
        base.__init__(value, contents)
    if attributes is None:
        object.__setattr__(value, "__dict__", value)
    else:
        set_attributes(value, attributes)


def with_attributes(
    reduced: tuple[Any, ...], attributes: dict[str, Any], links: dict[str, Any] | None = None
) -> tuple[Any, ...]:
    """The reduction, made to carry these too where its state does not."""
    build, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
    for part in state if type(state) is tuple else (state,):
        if type(part) is dict:
            inner = part["__dict__"] if type(part.get("__dict__")) is dict else ()
            attributes = {
                name: held for name, held in attributes.items() if not (name in part or name in inner)
            }
    if setter is not None or not (attributes or links):
        return reduced
    return build, arguments, (state, attributes, links or {}), items, pairs, set_state


def set_state(value: Any, states: tuple[Any, dict[str, Any], dict[str, Any]]) -> None:
    """The state as pickle would set it, and then what it left out: attributes, and an exception's links."""
    state, attributes, links = states
    if state is not None and hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
    elif state is not None:
        for part in state if type(state) is tuple else (state,):
            set_attributes(value, part or {})
    set_attributes(value, attributes)
    for name, held in links.items():
        vars(BaseException)[name].__set__(value, held)


def traceback_through(places: list[tuple[str, str, int]]) -> TracebackType | None:
    """Linked here, since tblib would recurse once for each place, and a RecursionError has a thousand."""
    import tblib

    traceback = None
    for file, function, line in reversed(places):
        frame = {"f_globals": {}, "f_code": {"co_filename": file, "co_name": function}, "f_lineno": line}
        single = tblib.Traceback.from_dict({"tb_frame": frame, "tb_lineno": line, "tb_next": None})
        traceback = TracebackType(traceback, single.as_traceback().tb_frame, -1, line)
    return traceback


def converted(array: Any, dtype: Any) -> Any:
    return array.astype(dtype)


def view_of(data: bytes | bytearray, code: Any, shape: tuple[int, ...]) -> memoryview:
    view = memoryview(data)
    return view.cast(code, shape) if data else view.cast(code)


def sentinel(kind: type, module: str | None, name: str) -> Any:
    """The module's own object of that name, since a sentinel is compared with `is`."""
    found = getattr(sys.modules.get(module or kind.__module__), name, None)
    return found if type(found) is kind and not attributes_of(found) else object.__new__(kind)
