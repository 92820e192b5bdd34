"""Loaders whose result the program goes on to change, as in `stop_words().add("etc")`.

What a `functools.cache` function returns is left out of a key, since its code and files determine it. That is
not so for these, whose results count as values.
"""

import collections
import inspect
from types import CodeType
from typing import Any
from weakref import WeakSet

from . import modules
from .bytecode import nested_code
from .mutations import CALL, changes, uses_in

_altered: WeakSet[Any] = WeakSet()


def is_loader(memo: Any) -> bool:
    code = getattr(memo.__wrapped__, "__code__", None)
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return code is not None and not (code.co_argcount or code.co_kwonlyargcount or code.co_flags & variadic)


def holds_container(memo: Any) -> bool:
    return bool(memo.cache_info().currsize) and isinstance(memo(), list | dict | set | collections.deque)


def holds_altered(memo: Any) -> bool:
    return memo in _altered and bool(memo.cache_info().currsize)


def is_altered(memo: Any) -> bool:
    """Whether the running script, or one that ran earlier, plainly changes its result."""
    if memo not in _altered and is_loader(memo):
        frame = inspect.currentframe()
        while frame is not None and memo not in _altered:
            namespace = frame.f_globals
            is_script = frame.f_code.co_name == "<module>" and modules.library_of(namespace) is None
            if is_script and any(changed_in(code, namespace, memo) for code in nested_code(frame.f_code)):
                _altered.add(memo)
            frame = frame.f_back
    return memo in _altered


def changed_in(code: CodeType, namespace: dict[str, Any], memo: Any, *, nested: bool = False) -> bool:
    if not nested and getattr(memo, "__name__", None) not in code.co_names:
        return False
    for use in uses_in(code, frozenset(), nested=nested):
        if use.is_global and CALL in use.path:
            *_, (_, _, called) = modules.follow(namespace, use.path[: use.path.index(CALL)])
            if called is memo and changes(namespace[use.path[0]], use):
                return True
    return False
