"""The row groups of one Parquet file, read so that Arrow decodes the very bytes that were digested."""

import io
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from blake3 import blake3

from cachemgr.digests import digest_of
from cachemgr_client.sources import content, remote


class _Ranges(io.RawIOBase):
    """A file that answers from the ranges it holds. Arrow sees no path, so it opens nothing itself."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range = read_range
        self._size = size
        self._position = 0
        self.held: dict[int, bytes] = {}

    def hold(self, offset: int, size: int) -> bytes:
        self.held[offset] = self._read_range(offset, size)
        return self.held[offset]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        size = self._size - start if size < 0 else min(size, self._size - start)
        for offset, held in self.held.items():
            if offset <= start and start + size <= offset + len(held):
                data = held[start - offset : start - offset + size]
                break
        else:
            data = self._read_range(start, size) if size > 0 else b""
        self._position += len(data)
        return data


class RowGroups:
    def __init__(self, ranges: _Ranges, metadata: Any = None) -> None:
        import pyarrow.parquet as pq

        self._ranges = ranges
        self._file = pq.ParquetFile(ranges, metadata=metadata, pre_buffer=False)
        self.metadata = self._file.metadata
        self.schema = self._file.schema_arrow

    @property
    def row_counts(self) -> list[int]:
        return [self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups)]

    def fetch(self, group: int, names: Sequence[str]) -> tuple[str, int]:
        """The digest of these columns of a group, and their size before compression. Their bytes are held."""
        chunks, size = [], 0
        spans = []
        for leaf in self._leaves(names):
            chunk, column = self.metadata.row_group(group).column(leaf), self.metadata.schema.column(leaf)
            start = chunk.data_page_offset
            if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < (start or 1 << 63):
                start = chunk.dictionary_page_offset
            spans.append((start, chunk.total_compressed_size))
            levels = (column.max_definition_level, column.max_repetition_level)
            kind = (column.physical_type, str(column.logical_type), column.length)
            chunks.append((column.path, kind, levels, chunk.compression, chunk.num_values))
            size += chunk.total_uncompressed_size
        self._ranges.held.clear()
        for start, length in _joined(spans):
            self._ranges.hold(start, length)
        digests = []
        for start, length in spans:
            self._ranges.seek(start)
            digests.append(blake3(self._ranges.read(length)).digest())
        types = [(name, str(self.schema.field(name).type)) for name in names]
        return digest_of("columns", types, chunks, digests), size

    def table(self, group: int, names: Sequence[str]) -> Any:
        # By position, as Arrow would take the name "a.b" for a path. Its threads would prevent a safe fork.
        table = self._file.reader.read_row_group(group, column_indices=self._leaves(names), use_threads=False)
        return table.select(list(names))

    def _leaves(self, names: Sequence[str]) -> list[int]:
        wanted = set(names)
        return [leaf for leaf, path in enumerate(self._file.reader.column_paths) if path[0] in wanted]


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Adjacent columns take one request."""
    joined: list[tuple[int, int]] = []
    for start, length in sorted(spans):
        if joined and start == sum(joined[-1]):
            joined[-1] = (joined[-1][0], joined[-1][1] + length)
        elif length:
            joined.append((start, length))
    return joined


# Of the file that was opened last: its location, what reads it, its size and its metadata. With many groups,
# parsing the footer for each would cost more than the groups.
_latest: list[tuple[str, Callable[[int, int], bytes], int, Any]] = []


def opened(location: str, *, recall: bool = False) -> RowGroups:
    """What is recalled may be out of date, so only a matching digest can vouch for it."""
    known = next((entry[1:] for entry in _latest[:1] if recall and entry[0] == location), None)
    if known:
        read_range, size, metadata = known
    elif remote.is_url(location):
        (read_range, size), metadata = remote.random_access(location), None
    else:
        read_range, size, metadata = partial(content.read_range, location), os.path.getsize(location), None
    groups = RowGroups(_Ranges(read_range, size), metadata)
    _latest[:] = [(location, read_range, size, groups.metadata)]
    return groups


def forget() -> None:
    _latest.clear()
