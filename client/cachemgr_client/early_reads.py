"""Notes the files that may stay in memory, from the moment that cachemgr is imported.

A library's cache or an ignored memo can be filled before any step runs, and the step that uses it then
opens nothing. Every program loads this module, so it imports next to nothing.
"""

import os
import sys
from opcode import opmap
from types import CodeType, FrameType
from typing import Any

_MAX_FILES = 64
_MAX_DEPTH = 50
_STORE_GLOBAL, _STORE_ITEM = opmap["STORE_GLOBAL"], opmap["STORE_SUBSCR"]
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_system = sys.modules[os.name]  # `os` may hold stand-ins, which would report these calls

files: dict[CodeType | str, dict[str, os.stat_result]] = {}
"""By a function of the user's that was running, or by a library that keeps what it reads."""
steps_running = False
"""An observer then does better for the user's own functions."""
has_opened_a_database = False

_keeping: dict[CodeType, bool] = {}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" or event == "sqlite3.connect":
        try:
            _note(event, args, sys._getframe(1))
        except (OSError, ValueError, TypeError):  # the call itself is about to fail
            return


def _note(event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
    global has_opened_a_database
    if event == "open" and (isinstance(args[0], int) or args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)):
        return
    library, is_kept = "", False
    while frame is not None and _is_installed(frame.f_code.co_filename):
        library = str(frame.f_globals.get("__name__")).partition(".")[0]
        if library.startswith(("cachemgr", "importlib", "_frozen_importlib")):
            return
        is_kept = is_kept or _keeps(frame)
        frame = frame.f_back
    if frame is None or str(frame.f_globals.get("__name__")).startswith("cachemgr"):
        return
    if event != "open":
        has_opened_a_database = True
        return
    owners: list[CodeType | str] = [library] if is_kept else []
    while frame is not None and not steps_running and len(owners) < _MAX_DEPTH:
        if frame.f_code.co_name != "<module>" and not _is_installed(frame.f_code.co_filename):
            owners.append(frame.f_code)
        frame = frame.f_back
    path = os.path.normpath(os.path.join(_system.getcwd(), os.fsdecode(args[0]))) if owners else ""
    for owner in owners:
        known = files.setdefault(owner, {})
        if (len(known) < _MAX_FILES or path in known) and not _is_installed(path):
            known[path] = _system.stat(path)


def _is_installed(path: str) -> bool:
    return path.startswith((_STANDARD_LIBRARY, "<frozen ")) or "-packages" + os.sep in path


def _keeps(frame: FrameType) -> bool:
    """Whether a library's function is memoised, sets a global, or stores into a global dict."""
    code = frame.f_code
    if code not in _keeping:
        names, operations = frame.f_globals, code.co_code[::2]
        stores_items = _STORE_ITEM in operations or "setdefault" in code.co_names
        _keeping[code] = (
            _STORE_GLOBAL in operations
            or type(names.get(code.co_name)).__name__ == "_lru_cache_wrapper"
            or (stores_items and any(issubclass(type(names.get(name)), dict) for name in code.co_names))
        )
    return _keeping[code]


sys.addaudithook(_audit)
