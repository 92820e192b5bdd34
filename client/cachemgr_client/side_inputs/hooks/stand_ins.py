"""Stand-ins for the built-in functions that look at a path and raise no event, or an incomplete one."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any
from weakref import WeakSet

from cachemgr_client.side_inputs import callers, probes
from cachemgr_client.side_inputs.events import Handler, dispatch
from cachemgr_client.side_inputs.hooks.files import opened
from cachemgr_client.side_inputs.places import path_at
from cachemgr_client.side_inputs.recording import is_quiet, note, note_path
from cachemgr_client.side_inputs.threads import unobserved


def _stat(caller: FrameType | None, path: Any, dir_fd: Any = None, follow_symlinks: bool = True) -> None:
    if isinstance(path, int) or (dir_fd is not None and is_quiet(caller)):
        return
    if kind := callers.kind_of_stat(caller, follow_symlinks):
        note_path(kind, path_at(path, dir_fd), caller)


def _access(caller: FrameType | None, path: Any, mode: int, dir_fd: Any = None, **_: Any) -> None:
    note_path(probes.EXISTS if mode == os.F_OK else probes.ACCESS, path_at(path, dir_fd), caller)


def _readlink(caller: FrameType | None, path: Any, dir_fd: Any = None) -> None:
    note_path(probes.LINK, path_at(path, dir_fd), caller)


def _getcwd(caller: FrameType | None) -> None:
    note(probes.CWD, ".", caller)


def _opened_at(caller: FrameType | None, path: Any, flags: int, mode: int = 0, *, dir_fd: int) -> None:
    opened(caller, path_at(path, dir_fd), None, flags)


def _tested(kind: str, caller: FrameType | None, *args: Any, **keywords: Any) -> None:
    (path,) = *args, *keywords.values()
    note_path(kind, os.fsdecode(path), caller)


class _StandIn:
    """Passes for a built-in function: it equals it (`os.stat in os.supports_fd`) and binds to nothing."""

    def __init__(self, original: Callable[..., Any], handler: Handler) -> None:
        functools.update_wrapper(self, original)
        self._original = original
        self._handler = handler

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        dispatch(self._handler, args, keywords)
        return self._original(*args, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (f"{self._original.__module__}:{self._original.__name__}",)


class _OpenStandIn(_StandIn):
    """The event of `os.open` leaves out the directory's descriptor, and so would name another file."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if keywords.get("dir_fd") is None:
            return self._original(*args, **keywords)
        dispatch(self._handler, args, keywords)
        with unobserved():
            return self._original(*args, **keywords)


_IN_OS: dict[str, Handler] = {
    "stat": _stat,
    "lstat": functools.partial(_stat, follow_symlinks=False),
    "access": _access,
    "readlink": _readlink,
    "getcwd": _getcwd,
}
# Built in on Windows from Python 3.12. Elsewhere they call `os.stat`.
_IN_PATH = dict.fromkeys(("exists", "isfile", "isdir"), probes.EXISTS) | dict.fromkeys(
    ("lexists", "islink", "isjunction"), probes.LINK
)
# From `posix` itself, in case something has already replaced a name in `os`; that is then left alone.
_SYSTEM = sys.modules[os.name]
_SWAPS: list[tuple[dict[str, Any], str, _StandIn]] = [
    *((vars(os), name, _StandIn(getattr(_SYSTEM, name), handler)) for name, handler in _IN_OS.items()),
    (vars(os), "open", _OpenStandIn(_SYSTEM.open, _opened_at)),
    *(
        (vars(os.path), name, _StandIn(getattr(os.path, name), functools.partial(_tested, kind)))
        for name, kind in _IN_PATH.items()
        if isinstance(getattr(os.path, name, None), BuiltinFunctionType)
    ),
]


_BY_ORIGINAL = {id(stand_in._original): stand_in for _, _, stand_in in _SWAPS}
_searched: WeakSet[CodeType] = WeakSet()


def find_imported_by_name(codes: Iterable[CodeType]) -> bool:
    """After `from os import stat`, the user's module needs the stand-in too. Returns whether any does."""
    count = len(_SWAPS)
    for code in codes:
        if code not in _searched:
            _searched.add(code)
            known = callers.globals_of(code.co_filename)
            for name in callers.names_in(code):
                stand_in = _BY_ORIGINAL.get(id(known.get(name)))
                if stand_in and not any(names is known and taken == name for names, taken, _ in _SWAPS):
                    _SWAPS.append((known, name, stand_in))
    return len(_SWAPS) > count


def swap_in() -> None:
    for names, name, stand_in in _SWAPS:
        if names.get(name) is stand_in._original:
            names[name] = stand_in


def swap_out() -> None:
    for names, name, stand_in in _SWAPS:
        if names.get(name) is stand_in:
            names[name] = stand_in._original
