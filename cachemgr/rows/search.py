"""One lookup: from keys to the rows that the journal and the packs hold under them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import FileIO
from typing import Any, NamedTuple

from cachemgr.errors import DamagedItemError, MissingItemError
from cachemgr.items.removal import MAX_VARIANTS
from cachemgr.rows.files import RowFiles
from cachemgr.rows.group import Group, Stored
from cachemgr.rows.index import PACK_SHIFT, hashes
from cachemgr.rows.pack import SLOT_BITS, Directory, row_at
from cachemgr.rows.packs import Pack, Packs
from cachemgr.rows.variants import Variant

_KEYS_AT_ONCE = 2700
_MAX_OPEN_FILES = 32
_MAX_REMEMBERED_BYTES = 32 * 1024
_ATTEMPTS = 4
_SLOT_MASK, _POSITION_MASK = (1 << SLOT_BITS) - 1, (1 << PACK_SHIFT) - 1


class _Known(NamedTuple):
    pack: Pack
    directory: Directory
    path: str
    key: str
    group: Group
    large: Stored | None


class Search:
    def __init__(self, packs: Packs, files: RowFiles, table: str, exhaustive: bool = False) -> None:
        self._packs = packs
        self._files = files
        self._table = table
        self._exhaustive = exhaustive
        self._streams: dict[str, Any] = {}
        self.large: dict[str, Pack] = {}
        """By key, the packs of the rows that were given without their values."""

    def close(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()

    def variants(self, keys: Sequence[bytes]) -> Iterator[list[Variant]]:
        """For each key in turn. Values are read only as they are asked for."""
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            # Rows enter a pack before they leave the journal, so in this order none is missed.
            logged = self._files.journal.find(self._table, some)
            hashed = hashes(self._table, some)
            places = self._places(hashed)
            for key, number in zip(some, hashed, strict=True):
                try:
                    found = self._read(key, places[number]) if number in places else []
                except MissingItemError:
                    self._packs.sync(self._table)
                    places = self._places(hashed)
                    found = self._read_again(key, number)
                if key in logged:
                    found += [(group, row, "") for group, row in logged[key]]
                yield found

    def _places(self, hashed: list[int]) -> dict[int, list[tuple[int, int, str]]]:
        found = self._files.index.find(hashed)
        if not self._packs.is_synced(self._table):
            self._packs.sync(self._table)
            found = self._files.index.find(hashed)
        places: dict[int, list[tuple[int, int, str]]] = {}
        for place in found:
            places.setdefault(place[0], []).append(place)
        return places

    def _read_again(self, key: bytes, number: int) -> list[Variant]:
        """A pack has gone. If it was merged, its rows are in another, which may be merged in turn."""
        for _ in range(_ATTEMPTS):
            with suppress(MissingItemError):
                return self._read(key, self._files.index.find([number]))
            self._packs.sync(self._table)
        return []

    def _read(self, key: bytes, places: list[tuple[int, int, str]]) -> list[Variant]:
        if len(places) > 1:
            places.sort()
            if len(places) > 2 * MAX_VARIANTS and not self._exhaustive:
                places = self._newest(places)
        found, directories, blocks = [], self._files.directories, self._files.blocks
        for _, place, file in places:
            known: _Known = directories.get(file) or self._open(file)
            number, slot = (place & _POSITION_MASK) >> SLOT_BITS, place & _SLOT_MASK
            if known.large:
                row, self.large[known.key] = known.large, known.pack
            else:
                row = row_at(blocks.get((file, number)) or self._block(known, number), slot)
            if row[0] == key and known.group.table == self._table:
                found.append((known.group, row, known.key))
        return found

    def _newest(self, places: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
        """A key that is stored again in every run must not cost more with every run."""
        known = {file: self._files.directories.get(file) or self._open(file) for _, _, file in places}
        ordered = sorted(places, key=lambda place: known[place[2]].pack.facts.newest)
        older, newer = ordered[: -2 * MAX_VARIANTS], ordered[-2 * MAX_VARIANTS :]
        return [place for place in older if known[place[2]].pack.item.keep] + newer

    def _open(self, file: str) -> _Known:
        for found in self._packs.in_files([file]):
            with self._packs.opened(found) as (stream, directory):
                known = _Known(
                    found, directory, stream.name, found.entry.key, found.facts.group, found.facts.large
                )
            self._files.directories.remember(file, known)
            return known
        raise MissingItemError("a pack is no longer in the cache")

    def _block(self, known: _Known, number: int) -> bytes:
        file = known.pack.entry.file
        if number >= known.directory.blocks:
            return b""
        try:
            if file not in self._streams:
                if len(self._streams) >= _MAX_OPEN_FILES:
                    self.close()
                self._streams[file] = FileIO(known.path)
            block = known.directory.block(self._streams[file], number)
        except (OSError, DamagedItemError):
            with self._packs.guarded(known.pack):
                raise
        if len(block) <= _MAX_REMEMBERED_BYTES:
            self._files.blocks.remember((file, number), block)
        return block
