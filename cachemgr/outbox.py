"""Notes of what could not go up to a server, which are acted on at the next contact.

Each note is a file, written whole and removed only once the server has all that it names. Sending
twice does no harm, so processes need no lock.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from cachemgr.cache import Cache
from cachemgr.digests import digest_bytes, digest_of
from cachemgr.embedded import FOLDER
from cachemgr.errors import MissingItemError, UnavailableError
from cachemgr.item import Item
from cachemgr.manager import Manager
from cachemgr.records import pack, pack_run, readable_runs, unpack
from cachemgr.run_record import RunRecord
from cachemgr.store import make_private_folder

FORMAT = 1
MAX_NOTES = 2000
"""Of each kind. Past it the oldest go."""
_KINDS = ("items", "tables", "runs")
_ABANDONED_SECONDS = 3600
# The server has understood the note's contents, and will never take them.
_HOPELESS_STATUSES = (400, 413, 422)


class Outbox:
    """Adding never raises: where a note cannot be written, neither could what it names."""

    def __init__(self, dir: str, server_url: str) -> None:
        self._cache = os.path.join(os.path.abspath(dir), FOLDER)
        address = server_url.rstrip("/").partition("://")[2].rpartition("@")[2]
        self._folder = os.path.join(self._cache, "outbox", digest_of("server", address)[:16])

    def add_items(self, keys: Sequence[str]) -> None:
        self._add("items", sorted(set(keys)))

    def add_tables(self, tables: Sequence[str]) -> None:
        for table in set(tables):
            self._add("tables", [table])

    def add_runs(self, records: Sequence[RunRecord]) -> None:
        self._add("runs", list(map(pack_run, records)))

    def _add(self, kind: str, values: Sequence[str | bytes]) -> None:
        if not values:
            return
        data = pack((FORMAT, values))
        digest = digest_bytes(data)[:32]
        # A new name each time: a delivery that is under way may have missed the rows of this note.
        name = f"{time.time_ns():020d}-{os.urandom(4).hex()}.{digest}.{kind}"
        for _ in range(3):  # A delivery removes the folder when it is empty.
            with suppress(OSError):
                make_private_folder(self._cache)
                os.makedirs(self._folder, exist_ok=True)
                path = os.path.join(self._folder, name)
                with open(path + ".partial", "wb") as file:
                    file.write(data)
                os.replace(path + ".partial", path)
                others = [other for other in self._names() if other.endswith(kind) and other != name]
                self._remove([other for other in others if digest in other])
                self._remove([other for other in others if digest not in other][: -MAX_NOTES + 1])
                return

    def deliver(self, local: Manager, server: Cache, wanted: Callable[[Item], bool]) -> None:
        """Raises `UnavailableError` if either cache fails, and keeps the notes that are left."""
        if not os.path.isdir(self._folder):
            return
        for name in self._names():
            kind = name.rpartition(".")[2]
            if kind not in _KINDS:
                with suppress(OSError):
                    if time.time() - os.stat(os.path.join(self._folder, name)).st_mtime > _ABANDONED_SECONDS:
                        self._remove([name])
                continue
            values = self._values(name)
            try:
                if kind == "runs":
                    server.record_runs(readable_runs(values))
                elif kind == "items":
                    _upload(local, server, [item for item in local.get(values) if wanted(item)])
                else:
                    for table in values:
                        _upload(local, server, list(filter(wanted, local.row_packs(table))))
            except UnavailableError as error:
                if getattr(error, "status", None) not in _HOPELESS_STATUSES:
                    raise
            self._remove([name])
        with suppress(OSError):
            os.rmdir(self._folder)

    def _names(self) -> list[str]:
        try:
            return sorted(os.listdir(self._folder))
        except OSError:
            return []

    def _values(self, name: str) -> list[Any]:
        """Nothing, for a note that is damaged or has been delivered meanwhile."""
        with suppress(OSError), open(os.path.join(self._folder, name), "rb") as file:
            data = file.read()
            if digest_bytes(data)[:32] in name:
                version, values = unpack(data)
                return values if version == FORMAT else []
        return []

    def _remove(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(OSError):
                os.unlink(os.path.join(self._folder, name))


def _upload(local: Manager, server: Cache, items: Sequence[Item]) -> None:
    """Those that the server lacks."""
    listed: dict[str, dict[str, Item]] = {}
    for item in items:
        description = item.description
        if description.key not in listed:
            [there] = server.lookup([description.origin], description.operations)
            listed[description.key] = {other.key: other for other in there}
        other = listed[description.key].get(item.key)
        if other is None or other.digest != item.digest or item.keep > other.keep:
            with suppress(MissingItemError):
                server.publish([(item, local.read(item))])
