"""Wraps methods of library classes for good. Outside an operation a wrapper only passes the call on."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from cachemgr_client.side_inputs.events import Handler, dispatch

_waiting: list[tuple[str, Callable[[Any], None]]] = []


def observe_calls(owner: Any, name: str, handler: Handler) -> None:
    """Before each call in an operation, the handler gets the caller's frame and the same arguments."""
    original = getattr(owner, name, None)
    if original is None:  # not on this system
        return

    @functools.wraps(original)
    def observed(*args: Any, **keywords: Any) -> Any:
        dispatch(handler, args, keywords)
        return original(*args, **keywords)

    setattr(owner, name, observed)


def once_imported(module: str, hook: Callable[[Any], None]) -> None:
    """For a module that is too heavy to import only in order to hook it."""
    _waiting.append((module, hook))


def hook_imported() -> None:
    for entry in list(_waiting):
        module = sys.modules.get(entry[0])
        if module is not None and not getattr(module.__spec__, "_initializing", False):
            try:
                _waiting.remove(entry)
            except ValueError:  # another thread is hooking it
                continue
            entry[1](module)
