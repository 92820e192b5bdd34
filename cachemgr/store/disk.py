"""The folder of item files. It touches only files whose names it could have made."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from blake3 import blake3

from cachemgr.errors import DamagedItemError, InputError, UnavailableError
from cachemgr.item import Item
from cachemgr.store import has_ended, item_file, make_private_folder, this_host

_ITEM, _PARTIAL = ".item", ".partial"
# A file is <key>.<host>-<process>-<random>: a late eviction cannot remove a fresh copy, and a
# file that the index lacks can be told from one that its writer is about to add.
_NAME = r"[0-9a-f]{64}\.[0-9a-f]{8}-[0-9]{1,9}-[0-9a-f]{12}\.(item|partial)"
_ABANDONED_SECONDS = 3600


class DiskStore:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._items = os.path.join(folder, "items")
        self._host = this_host()

    def exists(self) -> bool:
        return os.path.isdir(self._items)

    def path(self, file: str) -> str:
        return f"{self._items}/{file[:2]}/{file}"

    def begin(self, item: Item, record: bytes) -> "Incoming":
        name = f"{item.key}.{self._host}-{os.getpid()}-{os.urandom(6).hex()}"
        try:
            return Incoming(self, name, item, record)
        except OSError as error:
            raise self.unavailable(error) from error

    def open(self, file: str, record: bytes) -> BinaryIO:
        """The file at the item's first byte, if it is there and has that record."""
        try:
            stream = open(self.path(file), "rb", buffering=4096)  # noqa: SIM115
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            raise DamagedItemError(f"the file of item {file[:12]} is missing") from None
        try:
            expected = item_file.header(record)
            if stream.read(len(expected)) != expected:
                raise DamagedItemError(f"item {file[:12]} is damaged")
        except BaseException:
            stream.close()
            raise
        return stream

    def delete(self, file: str) -> None:
        """One that cannot be deleted is an orphan, for `prune` to try again."""
        if os.path.basename(file) == file:
            with suppress(OSError, ValueError):
                os.unlink(self.path(file))

    def files(self) -> Iterator[str]:
        """In order of key, and partial ones too."""
        import re

        ours = re.compile(_NAME).fullmatch
        for shard in _listing(self._items):
            yield from (
                name for name in _listing(f"{self._items}/{shard}") if ours(name) and name[:2] == shard
            )

    def records(self) -> Iterator[tuple[str, bytes]]:
        """Each whole file whose header is sound, with its record."""
        for file in self.files():
            if file.endswith(_ITEM):
                try:
                    with open(self.path(file), "rb") as stream:
                        record = item_file.read_record(stream)
                except (FileNotFoundError, IsADirectoryError, DamagedItemError):
                    continue
                yield file, record

    def size(self, file: str) -> int | None:
        try:
            return os.stat(self.path(file)).st_size
        except FileNotFoundError:
            return None

    def abandoned(self, file: str) -> bool:
        """Whether its writer can no longer be about to index it."""
        host, process, _ = file.split(".")[1].split("-")
        if has_ended(host, int(process)):
            return True
        try:
            return time.time() - os.stat(self.path(file)).st_mtime > _ABANDONED_SECONDS
        except FileNotFoundError:
            return False

    def unavailable(self, error: OSError) -> UnavailableError:
        return UnavailableError(f"cannot use the cache in {self.folder}: {error.strerror or error}")


class Incoming:
    """An item on its way to disk. It has its final name only once it is whole and has its digest."""

    def __init__(self, store: DiskStore, name: str, item: Item, record: bytes) -> None:
        self.item = item
        self.record = record
        self.file = name + _ITEM
        self._store = store
        self._partial = store.path(name + _PARTIAL)
        self._hasher = blake3()
        self._size = 0
        try:
            self._stream = open(self._partial, "xb", buffering=4096)  # noqa: SIM115
        except FileNotFoundError:
            make_private_folder(store.folder)
            os.makedirs(os.path.dirname(self._partial), exist_ok=True)
            self._stream = open(self._partial, "xb", buffering=4096)  # noqa: SIM115
        self._header = item_file.header(record)

    def write(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > self.item.size:
            raise InputError(f"the item has more than the {self.item.size:,} bytes that it declares")
        self._hasher.update(chunk)
        try:
            self._stream.write(self._header)
            self._header = b""
            self._stream.write(chunk)
        except OSError as error:
            raise self._store.unavailable(error) from error

    def finish(self, sync: bool = False) -> None:
        if self._header:
            self.write(b"")
        if self._size != self.item.size or self._hasher.hexdigest() != self.item.digest:
            raise InputError("the item's bytes do not have the size and digest that it declares")
        try:
            if sync:
                self._stream.flush()
                os.fsync(self._stream.fileno())
            self._stream.close()
            os.rename(self._partial, self._store.path(self.file))
        except OSError as error:
            raise self._store.unavailable(error) from error

    def abort(self) -> None:
        with suppress(OSError):
            self._stream.close()
        with suppress(OSError):
            os.unlink(self._partial)
        self._store.delete(self.file)


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
