"""Installs the audit hook, and stand-ins for the calls that raise no event."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from cachemgr_client import early_reads
from cachemgr_client.side_inputs.events import Handler, dispatch
from cachemgr_client.side_inputs.hooks import (
    files,
    handoffs,
    libraries,
    network,
    pickles,
    processes,
    stand_ins,
    variables,
)
from cachemgr_client.side_inputs.hooks.wrapping import hook_imported
from cachemgr_client.side_inputs.native.tracing import look_again

_EVENTS: dict[str, Handler] = (
    files.EVENTS | libraries.EVENTS | network.EVENTS | pickles.EVENTS | processes.EVENTS | variables.EVENTS
)

_lock = threading.Lock()
_users = 0
_hooked = False
_modules = 0


def install(codes: Iterable[CodeType] = ()) -> None:
    """The stand-ins are in `os` only while some observer is entered, so that little else meets them."""
    global _users, _hooked, _modules
    with _lock:
        _users += 1
        early_reads.steps_running = True
        if not _hooked:
            _hooked = True
            sys.addaudithook(_audit)
            for module in handoffs, libraries, network, processes, variables:
                module.hook()
        if _modules != len(sys.modules):
            _modules = len(sys.modules)
            hook_imported()
        if (codes and stand_ins.find_imported_by_name(codes)) or _users == 1:
            stand_ins.swap_in()


@contextmanager
def in_place() -> Iterator[None]:
    """For observers that are entered in quick succession, and would each swap the stand-ins in and out."""
    install()
    try:
        yield
    finally:
        uninstall()


def in_use() -> bool:
    """Whether any thread is running an operation."""
    return _users > 0


def uninstall() -> None:
    global _users
    with _lock:
        _users -= 1
        if not _users:
            early_reads.steps_running = False
            stand_ins.swap_out()


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        if event == "ctypes.dlopen":
            look_again()
        dispatch(_EVENTS[event], args, {})


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
