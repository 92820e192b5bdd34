"""Files that are written, and wait to take their places."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from cachemgr.errors import InputError
from cachemgr_client.sources import remote

_BLOCK_SIZE = 1 << 18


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


def _opened(path: str, compression: str) -> IO[bytes]:
    if not compression:
        return open(path, "ab")
    from xopen import xopen

    return xopen(path, "ab", 6 if compression == "gz" else None, threads=0, format=compression)


def _evenly(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A compressor's output depends on how its input is divided, and batches differ between runs."""
    held = bytearray()
    for block in blocks:
        held += block
        while len(held) >= _BLOCK_SIZE:
            yield bytes(held[:_BLOCK_SIZE])
            del held[:_BLOCK_SIZE]
    yield bytes(held)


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
        with writing(self.output):
            file = _opened(self.draft(member), compression)
        try:
            for block in _evenly(blocks) if compression else blocks:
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
