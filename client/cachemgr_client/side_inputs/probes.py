"""Each kind of side input, and its digest as the world now stands. The kinds' names are stored."""

import os
import stat
from collections.abc import Callable, Iterable

from cachemgr.cache import Memo
from cachemgr.digests import digest_of
from cachemgr.item import SideInput
from cachemgr_client.file_digests import digest_file
from cachemgr_client.side_inputs import ambient, file_probes, patterns
from cachemgr_client.side_inputs.places import is_virtual

FILE = "file"  # its content
FILES = "files"  # the names and contents of all that a declared directory or glob covers
GLOB = "glob"  # the names that it matches
LISTING = "listing"  # a directory's names, and the type of each
EXISTS = "exists"  # its type
LINK = "link"  # its type, or where it points
SIZE = "size"
STATUS = "status"  # its type, permissions, owner, size and time of change
ACCESS = "access"
ENV = "env"  # a variable's value
ENV_NAMES = "env-names"  # which variables there are
CWD = "cwd"
FORGOTTEN = "forgotten"  # the marks that `forget` has left: in a row table, or for `table/key`

forgotten: dict[str, dict[str, list[str]]] = {}
"""By row table and key, the marks as this process last read them from a cache."""
_MOST_KEYS = 16

PATH_KINDS = (
    frozenset({FILE, FILES, GLOB, LISTING, EXISTS, LINK, SIZE, STATUS, ACCESS}) | file_probes.PATH_KINDS
)


def probe(kind: str, name: str, memo: Memo | None) -> str | None:
    """None where there is no telling, which matches no item."""
    try:
        if kind == FILE:
            state = _or_absent(lambda path: _content(path, memo), name)
        elif kind == FILES:
            state = _contents(name, memo)
        elif kind in file_probes.PROBES:
            state = _or_absent(lambda path: file_probes.PROBES[kind](path, memo), name)
        elif kind in ambient.KINDS:
            state = ambient.look(kind, name)
        elif kind in _PROBES:
            state = _or_absent(_PROBES[kind], name)
        else:
            return None
        return digest_of("side-input", kind, name, state)
    except (OSError, ValueError):
        return None


def _or_absent(look: Callable[[str], object], name: str) -> object:
    try:
        return look(name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return "unreadable"


def _content(path: str, memo: Memo | None) -> object:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode) or is_virtual(os.path.realpath(path)):
        return stat.S_IFMT(mode)
    return digest_file(path, memo)


def _contents(name: str, memo: Memo | None) -> object:
    def content(path: str) -> object:
        return _content(path, memo)

    return [(path, _or_absent(content, path)) for path in patterns.files_of(name)]


def _listing(path: str) -> object:
    return [(entry.name, os.path.isdir(entry), entry.is_symlink()) for entry in patterns.entries(path)]


def _link(path: str) -> object:
    mode = os.lstat(path).st_mode
    return os.readlink(path) if stat.S_ISLNK(mode) else stat.S_IFMT(mode)


def _status(path: str) -> object:
    both = os.stat(path), os.lstat(path)
    return [(each.st_mode, each.st_uid, each.st_size, str(each.st_mtime_ns)) for each in both]


def _marks(name: str) -> object:
    table, _, key = name.partition("/")
    if (marks := forgotten.get(table)) is None:
        return None
    return marks.get(key, []) if key else sorted(marks.items())


def marks_as_read(name: str) -> SideInput:
    return SideInput(FORGOTTEN, name, probe(FORGOTTEN, name, None) or "")


def with_keys_merged(side_inputs: Iterable[SideInput]) -> set[SideInput]:
    """What has used many answers of one cached function depends on all its marks, and not on each key's."""
    sides, by_table = set(side_inputs), dict[str, list[SideInput]]()
    for side in sides:
        if side.kind == FORGOTTEN:
            by_table.setdefault(side.name.partition("/")[0], []).append(side)
    for table, some in by_table.items():
        if len(some) > _MOST_KEYS and table in forgotten:
            sides.difference_update(side for side in some if side == marks_as_read(side.name))
            sides.add(marks_as_read(table))
    return sides


_PROBES: dict[str, Callable[[str], object]] = {
    GLOB: patterns.matches,
    LISTING: _listing,
    EXISTS: lambda path: stat.S_IFMT(os.stat(path).st_mode),
    LINK: _link,
    SIZE: lambda path: os.stat(path).st_size,
    STATUS: _status,
    ACCESS: lambda path: [os.access(path, mode) for mode in (os.F_OK, os.R_OK, os.W_OK, os.X_OK)],
    ENV: lambda name: os.environ.get(name),
    ENV_NAMES: lambda _: sorted(os.environ),
    CWD: lambda _: os.getcwd(),
    FORGOTTEN: _marks,
}
