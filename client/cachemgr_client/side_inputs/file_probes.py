"""Side inputs that are more, or less, than one file's bytes. The kinds' names are stored."""

import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable

from cachemgr.cache import Memo
from cachemgr.digests import digest_of
from cachemgr.item import SideInput
from cachemgr_client.file_digests import digest_file
from cachemgr_client.side_inputs import patterns
from cachemgr_client.side_inputs.places import is_virtual

WRITTEN = "written"  # a path as the step left it; with a final slash, all the files under it
SCRATCH = "scratch"  # a path that several records overwrite, so that it may hold anything
DATABASE = "database"  # an SQLite file, with the changes that wait in its write-ahead log
PROGRAM = "program"  # the content of the one that PATH leads to
AWS_PROFILE = "aws-profile"  # the region and endpoints of the profile in use, without its credentials

PATH_KINDS = frozenset({WRITTEN, DATABASE})

_AWS_DESTINATION = re.compile(r"^\s*(region|endpoint_url)\s*=\s*(\S+)", re.MULTILINE)


def absent(kind: str, name: str) -> SideInput:
    """As it is probed while the path does not exist."""
    return SideInput(kind, name, digest_of("side-input", kind, name, None))


def scratch(name: str) -> SideInput:
    return absent(SCRATCH, name)


def with_scratch_merged(side_inputs: Iterable[SideInput]) -> set[SideInput]:
    """For the side inputs of several records or tasks. They run in any order, so a file that they
    overwrite with different contents has no state that a hit could require.
    """
    sides = set(side_inputs)
    writers = Counter(side.name for side in sides if side.kind in (WRITTEN, SCRATCH))
    contested = {name for name, count in writers.items() if count > 1}
    kept = {side for side in sides if side.kind != WRITTEN or side.name not in contested}
    return kept | set(map(scratch, contested))


def _written(path: str, memo: Memo | None) -> object:
    mode = os.stat(path).st_mode
    if path.endswith(os.sep):
        return [(file, _written(file, memo)) for file in patterns.files_of(path)]
    if stat.S_ISREG(mode) and not is_virtual(os.path.realpath(path)):
        return digest_file(path, memo)
    return stat.S_IFMT(mode)


def _database(path: str, memo: Memo | None) -> object:
    log = os.path.realpath(path) + "-wal"
    # Every connection creates an empty log, and the last one removes it.
    is_pending = os.path.isfile(log) and os.path.getsize(log) > 0
    return [_written(path, memo), _written(log, memo) if is_pending else None]


def _program(name: str, memo: Memo | None) -> object:
    import shutil

    path = shutil.which(name)
    return path and _written(path, memo)


def _aws_profile(name: str, memo: Memo | None) -> object:
    profile = os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or "default"
    path = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    if not os.path.isfile(path):
        return []
    with open(path, encoding="utf-8", errors="replace") as file:
        sections = re.findall(r"^\[(.*?)\]((?:(?!^\[).)*)", file.read(), re.MULTILINE | re.DOTALL)
    return [
        _AWS_DESTINATION.findall(body)
        for title, body in sections
        if title.startswith("services ") or title.removeprefix("profile ").strip() == profile
        if _AWS_DESTINATION.search(body)
    ]


PROBES: dict[str, Callable[[str, Memo | None], object]] = {
    WRITTEN: _written,
    SCRATCH: lambda path, memo: None,
    DATABASE: _database,
    PROGRAM: _program,
    AWS_PROFILE: _aws_profile,
}
