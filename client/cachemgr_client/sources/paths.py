"""From the paths, globs, directories and URLs that a user gives to a list of files."""

import errno
import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator

from cachemgr.errors import InputError
from cachemgr_client.file_digests import fresh_status, stamp_of
from cachemgr_client.sources import remote
from cachemgr_client.sources.names import is_marker, literal_root, natural_key
from cachemgr_client.sources.split import InputFile


def normalise(path: object) -> str:
    """A path as text, with `~` expanded and a `file://` URL decoded."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputError(f"A path is text or a Path, not {type(path).__name__}: {path!r:.80}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise InputError(f"{text!r:.80} is not a path.")
    return os.path.expanduser(_from_file_url(text) if text.startswith("file:/") else text)


def _from_file_url(url: str) -> str:
    from urllib.parse import unquote

    path = re.sub(r"^file:(?://localhost(?=/)|//)?", "", url)
    if os.name == "nt":
        path = re.sub(r"^/(?=[A-Za-z]:)", "", path)
    decoded = unquote(path, errors="surrogateescape")
    # "file://" is often just put before a path, whose own % signs are then not escapes.
    is_literal = "\0" in decoded or (os.path.lexists(path) and not os.path.lexists(decoded))
    return path if is_literal else decoded


def describe(path: str, error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return f"{path}: no such file or directory."
    return f"{path} cannot be read: {error.strerror or str(error).rstrip('.') or type(error).__name__}."


class Resolver:
    """Collects files and faults. As in a shell, globs and directories leave out hidden names.

    They also leave out the markers of Hadoop and Spark.
    """

    def __init__(self, exclude: str | None) -> None:
        self.files: list[InputFile] = []
        self.faults: list[str] = []
        self._excluded = os.path.join(os.path.realpath(exclude), "") if exclude else None
        self._verdicts: dict[str, bool] = {}
        self._cwd = ""

    def add(self, path: str) -> None:
        before = len(self.files) + len(self.faults)
        why_empty = "matches no file" if glob.has_magic(path) else "holds no files"
        try:
            if remote.is_url(path):
                self.files += remote.expand(path)
            elif os.path.isdir(path):
                self._add_files(_data_in_order(self._walk(path, frozenset()), path))
            elif os.path.lexists(path) or not glob.has_magic(path):  # "report [1].txt" is a name
                self._add_files([path])
            else:
                root = literal_root(path, os.path.dirname, os.path.isdir)
                found = set(glob.iglob(glob.escape(root) + path[len(root) :], recursive=True))
                matches = _data_in_order(found, root, path[len(root) :])
                self._add_files(name for name in matches if not self._is_excluded(os.path.dirname(name)))
                if matches and all(map(os.path.isdir, matches)):
                    why_empty = f'matches only directories. For their files, use "{os.path.join(path, "*")}"'
        except InputError as error:
            self.faults.append(str(error))
        except OSError as error:
            self.faults.append(describe(path, error))
        if len(self.files) + len(self.faults) == before:
            self.faults.append(f"{path} {why_empty}.")

    def _add_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            try:
                status = fresh_status(path)
                if stat.S_ISREG(status.st_mode):
                    if not os.access(path, os.R_OK):
                        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                    self.files.append(InputFile(path, status.st_size, self._absolute(path), stamp_of(status)))
                elif not stat.S_ISDIR(status.st_mode):
                    self.faults.append(
                        f"{path} is a pipe or a device, not a regular file, and an input is read "
                        "more than once. Save its content to a file first."
                    )
            except OSError as error:
                self.faults.append(describe(path, error))

    def _absolute(self, path: str) -> str:
        # Not abspath, which would change the meaning of "link/../file".
        if os.path.isabs(path):
            return path
        self._cwd = self._cwd or os.getcwd()
        return os.path.join(self._cwd, path)

    def _walk(self, directory: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(directory)
        if real in ancestors or self._is_excluded(directory):
            return
        try:
            with os.scandir(directory) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except OSError as error:
            self.faults.append(describe(directory, error))
            return
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(entry.path, ancestors | {real})
            else:
                yield entry.path

    def _is_excluded(self, directory: str) -> bool:
        if self._excluded is None:
            return False
        if directory not in self._verdicts:
            real = os.path.join(os.path.realpath(directory), "")
            self._verdicts[directory] = real.startswith(self._excluded)
        return self._verdicts[directory]


def _data_in_order(paths: Iterable[str], root: str, pattern: str = "") -> list[str]:
    pattern = pattern.replace(os.sep, "/")
    data = (path for path in paths if not is_marker(path[len(root) :].replace(os.sep, "/"), pattern))
    return sorted(data, key=natural_key)
