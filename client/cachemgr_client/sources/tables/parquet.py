"""Parquet files: a split is a row group, or a slice of a large one, and a record is a dict.

An origin covers the bytes and the types of the columns that are read, and not where they lie in the file.
So a file that is written again keeps the origins of its unchanged groups.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.extras import require
from cachemgr_client.sources.content import Spool
from cachemgr_client.sources.paths import describe
from cachemgr_client.sources.source import Paths, Reading, Source
from cachemgr_client.sources.split import InputChanged, InputFile, Scan, Split
from cachemgr_client.sources.tables import hive, row_groups
from cachemgr_client.sources.tables.frames import arrow_rows
from cachemgr_client.sources.tables.row_groups import RowGroups

_SLICE_ROWS = 1 << 17
_MOST_SLICES = 8
"""Each slice reads its whole group."""


class _Slice(NamedTuple):
    group: int
    start: int
    stop: int
    first_row: int
    """The number of rows above the group."""


class ParquetSource(Source):
    name = "read_parquet"
    formats = ("parquet",)
    columns: tuple[str, ...] | None

    def __init__(self, paths: Paths, columns: Sequence[str] | None = None) -> None:
        wanted = None
        if columns is not None:
            wanted = (
                (columns,) if isinstance(columns, str) or not hasattr(columns, "__iter__") else tuple(columns)
            )
            if not wanted or not all(isinstance(name, str) for name in wanted):
                raise InputError(f'columns={columns!r} is not a list of names such as ["id", "text"].')
        require("pyarrow", self.name, load=False)
        super().__init__(paths, columns=wanted and tuple(dict.fromkeys(wanted)))

    @property
    def options(self) -> dict[str, Any]:
        return {"format": 1, "columns": self.columns}

    def resolve(self, exclude: str | None = None) -> tuple[list[InputFile], list[str]]:
        files, faults = super().resolve(exclude)
        if log := next((file.path for file in files if "_delta_log" in file.path), None):
            faults = [f"{log} shows a Delta table, whose files also hold deleted rows. Export it first."]
        return hive.with_fields(files), faults

    def scan(self, file: InputFile, earlier: Scan | None, spool: Spool | None) -> Scan:
        with _explaining(file.path):
            groups = row_groups.opened(file.location)
            names, fields = self._layout(file, groups)
            sizes, origins, places, above = [], [], [], 0
            for group, rows in enumerate(groups.row_counts):
                digest, size = groups.fetch(group, names)
                step = max(_SLICE_ROWS, -(-rows // _MOST_SLICES))
                for start in range(0, rows, step):
                    place = _Slice(group, start, min(start + step, rows), above)
                    places.append(tuple(place))
                    origins.append(_origin(digest, place, fields))
                    sizes.append(max(size * (place.stop - start) // rows, 1))
                above += rows
        return Scan("", (names, fields), 0, tuple(sizes), tuple(origins), tuple(places))

    def read(self, split: Split, batch_size: int) -> Reading:
        _, fields, *position = split.layout
        place = _Slice(*position)
        table = self._verified(split, recall=True)
        table = self._verified(split, recall=False) if table is None else table
        if split.is_last:
            row_groups.forget()
        if table is None:
            raise InputChanged(split.path)
        return Reading(self._batches(split.path, table, range(place.start, place.stop, batch_size), fields))

    def _verified(self, split: Split, *, recall: bool) -> Any:
        """The split's group, or None if its bytes are no longer where the scan found them."""
        import pyarrow as pa

        names, fields, *position = split.layout
        place = _Slice(*position)
        with _explaining(split.path):
            try:
                groups = row_groups.opened(split.location, recall=recall)
                if place.group >= groups.metadata.num_row_groups or set(names) - set(groups.schema.names):
                    return None
                digest, _ = groups.fetch(place.group, names)
            except (pa.ArrowException, OSError) as error:
                if recall or isinstance(error, FileNotFoundError) or _is_damage(error):
                    return None
                raise
            return (
                groups.table(place.group, names) if _origin(digest, place, fields) == split.origin else None
            )

    def head(self, file: InputFile, count: int) -> list[Any]:
        with _explaining(file.path):
            groups = row_groups.opened(file.location)
            names, fields = self._layout(file, groups)
            for group, rows in enumerate(groups.row_counts):
                if rows and count:
                    return next(
                        self._batches(file.path, groups.table(group, names), range(0, rows, count), fields)
                    )
        return []

    def locate(self, split: Split, index: int) -> str:
        place = _Slice(*split.layout[2:])
        return f"{split.path}, row {place.first_row + place.start + index + 1}"

    def _layout(self, file: InputFile, groups: RowGroups) -> tuple[tuple[str, ...], tuple[Any, ...]]:
        """The columns to read from the file, and the fields that its folders give."""
        stored, metadata = groups.schema.names, groups.schema.metadata or {}
        kinds = json.loads(metadata.get(hive.TYPES_KEY, b"{}"))
        fields = [
            (name, text, kinds.get(name, kind)) for name, text, kind in file.fields if name not in stored
        ]
        # pandas stores an index that has no name as a column.
        wanted = self.columns or [name for name in stored if not name.startswith("__index_level_")]
        known = [*stored, *(name for name, _, _ in fields)]
        counts = Counter(known)
        for name in wanted:
            if not counts[name]:
                raise InputError(f"{file.path} has no column {name!r}. It has: {', '.join(known):.300}.")
            if counts[name] > 1:
                raise InputError(f"{file.path} has several columns named {name!r}. Pass columns= without it.")
        fields = [field for field in fields if self.columns is None or field[0] in self.columns]
        return tuple(name for name in wanted if name in stored), tuple(fields)

    def _batches(self, path: str, table: Any, starts: range, fields: Sequence[Any]) -> Iterator[list[Any]]:
        constants = {name: hive.parsed(text, kind) for name, text, kind in fields}
        for start in starts:
            try:
                rows = arrow_rows(table.slice(start, min(starts.step, starts.stop - start)))
            except (ValueError, OverflowError) as error:
                raise InputError(f"{path} holds a value that Python cannot represent: {error}.") from None
            if constants and self.columns:
                rows = [
                    {name: (constants if name in constants else row)[name] for name in self.columns}
                    for row in rows
                ]
            elif constants:
                for row in rows:
                    row.update(constants)
            yield rows


def _origin(digest: str, place: _Slice, fields: Sequence[Any]) -> str:
    return digest_of("row group", digest, place.start, place.stop, fields)


def _is_damage(error: Exception) -> bool:
    """Arrow raises a bare OSError for damaged metadata."""
    return not isinstance(error, OSError) or (type(error) is OSError and not (error.errno or error.__cause__))


@contextmanager
def _explaining(path: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and not _is_damage(error):
            raise InputError(describe(path, error)) from error
        cause = str(error).strip()
        raise InputError(f"{path} is not Parquet, or is damaged or still being written: {cause}") from None
