"""What a worker is given: records, a file of lines, or either under a declared origin."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from cachemgr.cache import Memo
from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.api.arguments import Inputs
from cachemgr_client.api.call_results import Drained
from cachemgr_client.fingerprint.kinds import kind_of
from cachemgr_client.graph.checks import raise_faults
from cachemgr_client.sources import InputChanged, Split, TextSource, scan_files

_BATCH_RECORDS = 1 << 16
_INPUT = "a worker's input"


def held(value: Any, what: str) -> Any:
    """An iterable in a form that can be digested or stored, and still be passed on."""
    if isinstance(value, Iterator):
        return Drained(value)
    if isinstance(value, list | tuple | set | frozenset | Mapping | str | bytes):
        return value
    if kind_of(type(value)).name in ("array", "pandas"):
        return value
    try:
        records = iter(value)
    except TypeError:
        raise InputError(f"{what} must be an iterable of records, not {type(value).__name__}") from None
    return list(records)


class Records:
    name = "these records"

    def __init__(self, records: Any) -> None:
        self._records = held(records, _INPUT)

    def origin(self, inputs: Inputs) -> str:
        records = self._records
        plain = list(records) if type(records) in (Drained, tuple) else records
        return digest_of("records", inputs.token("records", plain))

    def read(self) -> Any:
        return self._records


class Lines:
    """A file as `read_text` reads it. Its name does not count, nor does its compression."""

    def __init__(self, path: Path) -> None:
        self.name = f"{path} as it is now"
        self._path = path
        self._source = TextSource(path)
        self._splits: list[Split] | None = None

    def origin(self, inputs: Inputs) -> str:
        self._require_a_file()
        inputs.path_digest(self._path)
        self._splits = self._scan(inputs.memo)
        return digest_of("lines", self._source.options, [split.origin for split in self._splits])

    def read(self) -> list[str]:
        try:
            return self._lines(self._splits)
        except InputChanged:  # the call sees the new stamp, and stores nothing under the old origin
            return self._lines(None)

    def _lines(self, splits: list[Split] | None) -> list[str]:
        if splits is None:
            self._require_a_file()
            splits = self._scan(None)
        readings = (self._source.read(split, _BATCH_RECORDS) for split in splits)
        return list(chain.from_iterable(chain.from_iterable(readings)))

    def _require_a_file(self) -> None:
        if not self._path.is_file():
            why = "is not a regular file" if self._path.exists() else "does not exist"
            raise InputError(f"{self._path} {why}: a worker takes the path of one file")

    def _scan(self, memo: Memo | None) -> list[Split]:
        files, faults = self._source.resolve()
        raise_faults(faults)
        # One reader in order needs no spool.
        return scan_files(self._source, files, memo, spool="")[0]


class Named:
    """Records under an origin that their owner vouches for. They are not touched on a hit."""

    name = "this origin"

    def __init__(self, records: Any, origin: str) -> None:
        self._records = records
        self._origin = origin

    def origin(self, inputs: Inputs) -> str:
        return digest_of("declared", self._origin)

    def read(self) -> Any:
        return source_of(self._records, None).read()


Source = Records | Lines | Named


def source_of(records: Any, origin: str | None) -> Source:
    if isinstance(records, str | bytes):
        raise InputError("a worker takes an iterable of records, or a pathlib.Path for a file, not text")
    if origin is None:
        return Lines(Path(records)) if isinstance(records, os.PathLike) else Records(records)
    if not isinstance(origin, str) or not origin:
        raise InputError(f"origin must be non-empty text, not {origin!r:.80}")
    return Named(records, origin)
