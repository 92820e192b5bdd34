"""A file's content, decompressed and transcoded: in one pass for a scan, and split by split for tasks."""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

from cachemgr.errors import InputError
from cachemgr_client.sources import remote
from cachemgr_client.sources.decoding import BadLineError, Decoding, count_lines
from cachemgr_client.sources.paths import describe
from cachemgr_client.sources.split import InputChanged, Split, has_origin
from cachemgr_client.sources.unpacking import DamagedFileError, unpacked
from cachemgr_client.sources.window import Window

SPOOL_BUDGET = 2 << 30
_BLOCK_SIZE = 1 << 20
_MAX_CURSORS = 4


def open_content(location: str, decoding: Decoding) -> tuple[Window, Decoding, bool]:
    """A window at the start, how the file is encoded, and whether it can only be read from the start."""
    stored = Window(blocks_from(location, 0))
    window = unpacked(stored, None if remote.is_url(location) else location)
    decoding = decoding.as_marked(window.peek(4))
    if decoding.transcodes:
        window = Window(decoding.transcode(window.rest()))
    return window, decoding, window is not stored or remote.is_web(location)


def local_blocks(location: str, offset: int, size: int = _BLOCK_SIZE) -> Generator[bytes, None, None]:
    with open(location, "rb", buffering=0) as file:
        file.seek(offset)
        while block := file.read(size):
            yield block


def blocks_from(location: str, offset: int) -> Generator[bytes, None, None]:
    return remote.blocks(location, offset) if remote.is_url(location) else local_blocks(location, offset)


def read_range(location: str, offset: int, size: int) -> bytes:
    if remote.is_url(location):
        return remote.read_range(location, offset, size)
    with open(location, "rb") as file:
        file.seek(offset)
        return file.read(size)


def line_at(location: str, decoding: Decoding, offset: int | None) -> int:
    """The number of the line at an offset or, without one, of the first that cannot be transcoded.

    Only errors need line numbers, so scans do not pay for counting them.
    """

    def preceding() -> Iterator[bytes]:
        passed = 0
        with suppress(BadLineError), closing(open_content(location, decoding)[0].rest()) as blocks:
            while (offset is None or passed < offset) and (block := next(blocks, None)) is not None:
                yield block if offset is None else block[: offset - passed]
                passed += len(block)

    return count_lines(preceding()) + 1


class Spool:
    """Splits of sequential files, kept from the scan so that tasks can read them in any order.

    It takes at most `SPOOL_BUDGET` bytes and a quarter of the free disk, and nothing depends on it.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._room: int | None = None
        self._lock = threading.Lock()

    def keep(self, origin: str, data: memoryview) -> None:
        try:
            with self._lock:
                if self._room is None:
                    import shutil

                    os.makedirs(self._directory, mode=0o700, exist_ok=True)
                    self._room = min(SPOOL_BUDGET, shutil.disk_usage(self._directory).free // 4)
                self._room -= len(data)
                if self._room < 0:
                    return
            with open(os.path.join(self._directory, origin), "wb") as file:
                file.write(data)
        except OSError:
            self._room = 0


class _Cursors:
    """This process's open sequential files. Tasks come in about input order, so each goes on from one.

    With several, a task that comes a little late does not send the others back to the start.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[tuple[object, Window]] = []
        self._lock = threading.Lock()

    def read(self, split: Split, decoding: Decoding) -> bytes | None:
        key = (split.location, split.stamp, decoding)
        with self._lock:
            behind = [entry for entry in self._idle if entry[0] == key and entry[1].offset <= split.offset]
            nearest = max(behind, key=lambda entry: entry[1].offset, default=None)
            if nearest:
                self._idle.remove(nearest)
        # A cursor's file may have been replaced, or its connection closed, so it gets no last word.
        with suppress(OSError):
            if nearest and (data := self._advance(key, nearest[1], split)) is not None:
                return data
        with suppress(DamagedFileError):
            return self._advance(key, open_content(split.location, decoding)[0], split)
        return None

    def _advance(self, key: object, window: Window, split: Split) -> bytes | None:
        data = None
        with suppress(DamagedFileError, BadLineError):  # the scan met neither
            window.skip_to(split.offset)
            data = _verified(bytes(window.take(split.size)), split)
        if data is not None and not split.is_last:
            with self._lock:
                self._idle = [*self._idle, (key, window)][-_MAX_CURSORS:]
        return data


_cursors = _Cursors()
if hasattr(os, "register_at_fork"):
    # A child would share each file's position with its parent.
    os.register_at_fork(after_in_child=_cursors.reset)


def load(split: Split, decoding: Decoding) -> bytes:
    """The bytes that the split's origin is the digest of."""
    try:
        if split.is_sequential:
            data = _spooled(split) or _cursors.read(split, decoding)
        else:
            data = _verified(read_range(split.location, split.offset, split.size), split)
    except FileNotFoundError:
        data = None
    except OSError as error:
        raise InputError(describe(split.path, error)) from error
    if data is None:
        raise InputChanged(split.path)
    return data


def _spooled(split: Split) -> bytes | None:
    if split.spool:
        with suppress(OSError):
            return _verified(read_range(os.path.join(split.spool, split.origin), 0, split.size), split)
    return None


def _verified(data: bytes, split: Split) -> bytes | None:
    return data if has_origin(data, split.layout, split.origin) else None
