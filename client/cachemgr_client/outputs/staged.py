"""Files that are written, and wait to take their places."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from cachemgr.errors import InputError
from cachemgr_client.sources import remote


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Its failures name the output. No job runs inside it, since a job's OSError must keep its type."""
    try:
        with remote.as_os_errors():
            yield
    except OSError as error:
        raise InputError(f"{name} cannot be written: {error.strerror or error}.") from error


def temporary_name() -> str:
    # Hidden, so that no job's glob takes it for an input.
    return f".cachemgr-{os.urandom(8).hex()}.tmp"


class Staged(ABC):
    """Drafts in a temporary folder, and the steps that put them in place.

    A `member` is a file's path below the output, with forward slashes; it is empty for an output of one file.
    """

    def __init__(self, output: str, parent: str, mode: int = 0o777) -> None:
        self.output = output
        self.folder = os.path.join(parent, temporary_name())
        self._commits: list[Callable[[], object]] = []
        self._undoings: list[Callable[[], object]] = []
        with writing(output):
            os.mkdir(self.folder, mode)

    def draft(self, member: str) -> str:
        """The local path at which to write a member."""
        return os.path.join(self.folder, member.rpartition("/")[0], "draft")

    def write(self, member: str, blocks: Iterable[bytes], compression: str = "") -> None:
        """Write a member's draft, and `place` it. The same bytes always compress to the same file."""
        from xopen import xopen

        with writing(self.output):
            level = 6 if compression == "gz" else None
            file = xopen(self.draft(member), "ab", level, threads=0, format=compression or None)
        try:
            for block in blocks:
                with writing(self.output):
                    file.write(block)
        except BaseException:
            with suppress(OSError):
                file.close()
            raise
        with writing(self.output):
            file.close()
            self.place(member)

    @abstractmethod
    def place(self, member: str) -> None:
        """Have `commit` put a finished draft in its place, unless the same bytes are there."""

    @abstractmethod
    def members(self) -> Iterable[str]:
        """The files that are in the output's `name=value` folders now."""

    @abstractmethod
    def remove(self, member: str) -> None:
        """Have `commit` delete a member."""

    def commit(self) -> None:
        try:
            with writing(self.output):
                for step in self._commits:
                    step()
            self._undoings.clear()
        finally:
            self.discard()

    def discard(self) -> None:
        """Never raises, and does nothing after `commit`."""
        import shutil

        for undo in self._undoings:
            with suppress(Exception):
                undo()
        self._commits, self._undoings = [], []
        shutil.rmtree(self.folder, ignore_errors=True)
