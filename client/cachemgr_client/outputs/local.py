"""Outputs on a local file system, which a rename puts in place."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from cachemgr_client.file_digests import digest_file
from cachemgr_client.outputs.staged import Staged
from cachemgr_client.sources import InputFile


class StagedLocally(Staged):
    def __init__(self, output: str) -> None:
        self._root = os.path.realpath(output)  # a link keeps pointing at the output
        super().__init__(output, _nearest_existing(self._root, is_folder=os.path.isdir(self._root)))

    def place(self, member: str) -> None:
        draft, target = self.draft(member), os.path.join(self._root, member) if member else self._root
        # Where something is in the way, these raise now, and not halfway through a commit.
        with suppress(FileNotFoundError):
            status = os.stat(target)
            if stat.S_ISDIR(status.st_mode):
                raise IsADirectoryError(errno.EISDIR, f"{target} is a directory")
            if status.st_size == os.path.getsize(draft) and _is_same(draft, target):
                return
            os.chmod(draft, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
        if not os.access(folder := _nearest_existing(target, is_folder=False), os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, f"{folder} is read-only")
        with open(draft, "ab") as file:
            os.fsync(file.fileno())
        self._commits.append(partial(_move, draft, target))

    def members(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self._root):
            folders[:] = [name for name in folders if "=" in name]
            for name in names:
                yield os.path.relpath(os.path.join(folder, name), self._root).replace(os.sep, "/")

    def remove(self, member: str) -> None:
        self._commits.append(partial(self._delete, member))

    def _delete(self, member: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self._root, member))
        with suppress(OSError):  # a folder that holds anything else stays
            while member := member.rpartition("/")[0]:
                os.rmdir(os.path.join(self._root, member))


class Streamed(Staged):
    """A pipe or a device, which a rename would destroy. It gets the records as they come."""

    def __init__(self, output: str) -> None:
        import tempfile

        super().__init__(output, tempfile.gettempdir(), 0o700)

    def draft(self, member: str) -> str:
        return self.output

    def place(self, member: str) -> None:
        pass

    def members(self) -> list[str]:
        return []

    def remove(self, member: str) -> None:
        pass


def is_stream(path: str) -> bool:
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or path.startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/"))


def is_input(path: str, inputs: Sequence[InputFile]) -> bool:
    """Whether the job reads the file, or a file in one of the folder's partitions."""
    if os.path.isdir(path):
        root = os.path.join(os.path.realpath(path), "")
        folders = (os.path.realpath(folder) for folder in {os.path.dirname(file.location) for file in inputs})
        return any("=" in each[len(root) :].split(os.sep)[0] for each in folders if each.startswith(root))
    if not os.path.isfile(path):
        return False
    status = os.stat(path)
    return any(file.stamp.startswith(f"{status.st_dev}:{status.st_ino}:") for file in inputs)


def obstacle(path: str) -> str | None:
    """Why nothing can be written at a path."""
    if is_stream(path):
        return None
    folder = _nearest_existing(os.path.realpath(path), is_folder=os.path.isdir(path))
    if not os.path.isdir(folder):
        return f"{folder} is not a directory"
    if not os.access(folder, os.W_OK | os.X_OK):
        return "its directory is read-only"
    return "it is read-only" if os.path.exists(path) and not os.access(path, os.W_OK) else None


def _nearest_existing(path: str, *, is_folder: bool) -> str:
    """Missing folders are made only by a commit, so that a failed job leaves none."""
    folder = path if is_folder else os.path.dirname(path)
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def _is_same(draft: str, target: str) -> bool:
    try:
        return digest_file(draft) == digest_file(target)
    except PermissionError:
        return False


def _move(draft: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    os.replace(draft, target)
