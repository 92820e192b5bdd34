"""What raises an audit event in the file system: opening, listing, renaming and removing."""

import glob
import os
import sys
from types import FrameType
from typing import Any

from cachemgr_client.side_inputs import callers, probes
from cachemgr_client.side_inputs.events import Handler
from cachemgr_client.side_inputs.file_probes import DATABASE
from cachemgr_client.side_inputs.native.tracing import expect_database
from cachemgr_client.side_inputs.places import path_at, portable
from cachemgr_client.side_inputs.recording import is_quiet, note, note_import, note_path, note_written
from cachemgr_client.side_inputs.threads import current


def opened(caller: FrameType | None, path: Any, mode: str | None, flags: int) -> None:
    if isinstance(path, int):
        return
    name = os.fsdecode(path)
    if flags & os.O_EXCL and os.path.lexists(name):
        note_path(probes.LINK, name, caller)
    elif os.path.isdir(name):  # `tempfile` opens its directory as if to create it
        if not flags & (os.O_TRUNC | os.O_EXCL):
            note_path(probes.EXISTS, name, caller)
    elif flags & (os.O_TRUNC | os.O_EXCL):
        note_written(name, caller, created=True)
    elif flags & os.O_WRONLY:
        if not flags & os.O_APPEND:
            note_written(name, caller, created=False)
    elif not (mode and mode[0] in "wa" and not flags):
        name = _source_of(name)
        if name.endswith(".py") and callers.is_users(name) and (frame := callers.importer(caller)):
            # No fingerprint has reached it, or it would be loaded already.
            note_import(portable(name), frame)
        else:
            note_path(probes.FILE, name, caller)


def _source_of(name: str) -> str:
    """A module that is loaded by its path is read from its bytecode, after a `stat` that goes unseen."""
    directory, base = os.path.split(name)
    if base.endswith(".pyc") and os.path.basename(directory) == "__pycache__":
        return os.path.join(os.path.dirname(directory), base.partition(".")[0] + ".py")
    return name


def _made_temporary(caller: FrameType | None, path: Any) -> None:
    for watch in current.watches():
        watch.temporary.add(os.path.abspath(os.fsdecode(path)))


def _made_directory(caller: FrameType | None, path: Any, mode: int, dir_fd: int) -> None:
    note_written(os.path.normpath(path_at(path, dir_fd)), caller, created=False)


def _linked(caller: FrameType | None, source: Any, target: Any, *dir_fds: int) -> None:
    note_written(path_at(target, dir_fds[-1]), caller, created=False)


def _truncated(caller: FrameType | None, path: Any, length: int) -> None:
    if not isinstance(path, int):
        note_written(os.fsdecode(path), caller, created=not length)


def _removed(caller: FrameType | None, path: Any, dir_fd: int | None = None) -> None:
    note_written(path_at(path, dir_fd), caller, created=False)


def _cleared(caller: FrameType | None, path: Any, dir_fd: int | None = None) -> None:
    name = path_at(path, dir_fd)
    note_written(name, caller, created=True)
    for watch in current.watches():
        watch.own_book().cleared.add(os.path.abspath(name))


def _renamed(caller: FrameType | None, source: Any, target: Any, source_fd: int, target_fd: int) -> None:
    old, new = path_at(source, source_fd), path_at(target, target_fd)
    is_own = all(watch.is_own(probes.FILE, old) for watch in current.watches())
    if not is_own:
        note_path(probes.FILE, old, caller)  # it is gone afterwards, so the result is not stored
    note_written(new, caller, created=is_own)


def _listed(caller: FrameType | None, path: Any) -> None:
    if not isinstance(path, int):
        note_path(probes.LISTING, "." if path is None else os.fsdecode(path), caller)
    elif not is_quiet(caller):
        note_path(probes.LISTING, path_at("", path), caller)


def _scanned(caller: FrameType | None, path: Any) -> None:
    """An entry's `stat` raises no event, so for code that names it every entry's counts."""
    _listed(caller, path)
    if caller is None or not callers.is_users(caller.f_code.co_filename):
        return
    codes = {caller.f_code, *(code for watch in current.watches() for code in watch.holders)}
    if kind := callers.kind_of_entry_stat(codes):
        directory = path_at("", path) if isinstance(path, int) else os.fsdecode(path or ".")
        for name in (
            os.listdir(directory) if os.access(directory, os.R_OK) and os.path.isdir(directory) else ()
        ):
            note_path(kind, os.path.join(directory, name), caller)


def _globbed(caller: FrameType | None, top: Any, pattern: Any) -> None:
    note_path(probes.GLOB, os.path.join(glob.escape(os.fspath(top)), os.fspath(pattern)), caller)


def _moved(caller: FrameType | None, path: Any) -> None:
    if not isinstance(path, int) and not os.path.isabs(path):
        note(probes.CWD, ".", caller)
    for watch in current.watches():
        watch.moved = True


def _connected_to_sqlite(caller: FrameType | None, database: Any) -> None:
    expect_database()
    name = os.fsdecode(database)
    if name.startswith("file:"):
        from urllib.parse import parse_qs, unquote, urlsplit

        uri = urlsplit(name)
        name = "" if parse_qs(uri.query).get("mode") == ["memory"] else unquote(uri.path)
        name = name.lstrip("/") if os.name == "nt" and name[2:3] == ":" else name
    if name not in ("", ":memory:"):
        note_path(DATABASE, name, caller)


def _copied(caller: FrameType | None, source: Any, target: Any, *_: Any) -> None:
    note_path(probes.FILE, os.fsdecode(source), caller)
    note_written(os.fsdecode(target), caller, created=True)


EVENTS: dict[str, Handler] = {
    "open": opened,
    "os.listdir": _listed,
    "os.scandir": _scanned,
    "os.mkdir": _made_directory,
    "os.link": _linked,
    "os.symlink": _linked,
    "os.truncate": _truncated,
    "os.remove": _removed,
    "shutil.rmtree": _cleared,
    "os.rename": _renamed,
    "os.chdir": _moved,
    "tempfile.mkstemp": _made_temporary,
    "tempfile.mkdtemp": _made_temporary,
    "sqlite3.connect": _connected_to_sqlite,
}
if sys.version_info >= (3, 13):  # pathlib tests a pattern's plain parts with an `lstat` bound on import
    EVENTS["pathlib.Path.glob"] = _globbed
if sys.platform == "win32":  # `shutil.copy2` leaves the whole copy to the system
    EVENTS["_winapi.CopyFile2"] = _copied
