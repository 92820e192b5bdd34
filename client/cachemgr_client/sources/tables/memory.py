"""Records that are in memory: encoded once, and cut into splits by their content."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple
from zlib import crc32

from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.codec import Codec, Unsendable
from cachemgr_client.codec.rows import RowCodec
from cachemgr_client.sources.source import Reading, Source
from cachemgr_client.sources.split import InputFile, Split
from cachemgr_client.sources.tables.live import classes_in, copied

_MOST_BYTES = 16 << 20


class _Run(NamedTuple):
    """The records of one split."""

    length: int
    size: int
    digest: str | None
    """None where it depends on code, which may change before a run."""
    data: bytes
    live: list[Any] | None = None
    """The records themselves, where they cannot be encoded."""


class MemorySource(Source):
    """A split carries its records, so a worker is sent only those that it works on."""

    name = "from_items"

    def __init__(self, records: Iterable[Any], split_records: int, name: str = "from_items") -> None:
        if not isinstance(split_records, int) or isinstance(split_records, bool) or split_records < 1:
            raise InputError(f"split_records={split_records!r} is not a number of records.")
        vars(self).update(name=name, classes={}, split_size=64 * split_records)
        cut = _cut(iter(records), split_records)
        vars(self)["_runs"] = runs = [run for each, keys in cut for run in self._encoded(each, keys)]
        vars(self)["local"] = any(run.live is not None for run in runs)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_runs"}

    def __repr__(self) -> str:
        return f"{self.name}(...)"

    @property
    def options(self) -> dict[str, Any]:
        return {"format": 1}

    def resolve(self, exclude: str | None = None) -> tuple[list[InputFile], list[str]]:
        name = "the frame" if self.name == "from_frame" else "the list of items"
        return [InputFile(name, sum(run.size for run in self._held), "", "")], []

    def held_splits(self, file: InputFile) -> list[Split]:
        """A split's offset counts records."""
        rows, splits, offset = RowCodec(self.classes), [], 0
        for index, run in enumerate(self._held):
            digest = None if self.local else run.digest or rows.digest(self._decoded(run.data))
            origin = digest_of("items", digest or os.urandom(16))
            is_last = index + 1 == len(self._held)
            splits.append(Split(origin, file.path, offset, run.size, "", "", (index,), is_last, "", run.data))
            offset += run.length
        return splits

    def read(self, split: Split, batch_size: int) -> Reading:
        records = self._decoded(split.data) if split.data else self._records(self._held[split.layout[0]])
        return Reading(records[start : start + batch_size] for start in range(0, len(records), batch_size))

    def head(self, file: InputFile, count: int) -> list[Any]:
        return list(islice(chain.from_iterable(map(self._records, self._held)), count))

    def locate(self, split: Split, index: int) -> str:
        return f"{split.path}, position {split.offset + index}"

    @property
    def _held(self) -> list[_Run]:
        return vars(self)["_runs"]  # type: ignore[no-any-return]

    def _records(self, run: _Run) -> list[Any]:
        return self._decoded(run.data) if run.live is None else list(map(copied, run.live))

    def _decoded(self, data: bytes) -> list[Any]:
        return list(chain.from_iterable(Codec(self.classes).batches(data, allow_pickle=True)))

    def _encoded(self, records: list[Any], keys: list[bytes | None]) -> Iterator[_Run]:
        blob = self._blob(records) if all(keys) else None
        if blob is None:
            yield _Run(len(records), 64 * len(records), None, b"", list(map(copied, records)))
        elif blob.size > _MOST_BYTES and len(records) > 1:
            at = _landmark(keys, max(len(keys) // 4, 1), len(keys) * 3 // 4)
            yield from self._encoded(records[:at], keys[:at])
            yield from self._encoded(records[at:], keys[at:])
        else:
            digest = None if blob.classes or blob.pickled else digest_of("keys", keys)
            yield _Run(len(records), blob.size, digest, blob.data)

    def _blob(self, records: list[Any]) -> Any:
        """None unless another process could rebuild the records."""
        classes = vars(self)["classes"]
        try:
            for name, kind in classes_in(records, known=classes.values()).items():
                while classes.setdefault(name, kind) is not kind:
                    name += "'"
            writer = Codec(classes).writer()
            writer.add(records)
        except Unsendable:
            return None
        blob = writer.finish()
        return None if blob.unstorable else blob


def _cut(records: Iterator[Any], typical: int) -> Iterator[tuple[list[Any], list[bytes | None]]]:
    """As in a file, a split ends where the hash is lowest, between a half and one and a half of its size."""
    keys_of = RowCodec({}).keys
    low, high = (typical + 1) // 2, typical + typical // 2
    held: list[Any] = []
    keys: list[bytes | None] = []
    while True:
        more = list(islice(records, high + 1 - len(held)))
        held += more
        keys += keys_of(more)
        if len(held) <= high:
            break
        at = _landmark(keys, low, high)
        yield held[:at], keys[:at]
        del held[:at], keys[:at]
    if held:
        yield held, keys


def _landmark(keys: list[bytes | None], low: int, high: int) -> int:
    """Several records decide, so that a list of a few distinct values has landmarks too."""
    joined = b"".join(key or bytes(16) for key in keys[:high])
    hashes = [crc32(joined[max(at - 16, 0) * 16 : at * 16]) for at in range(low, high + 1)]
    return low + hashes.index(min(hashes))
