"""Reads the rows of a table from the raw pages of an SQLite file, for where SQLite itself gives up.

SQLite refuses a whole file for one bad page, and silently drops all of a write-ahead log from its first bad
frame on. Nothing here is checked, so the rows must carry checksums. See https://www.sqlite.org/fileformat.html.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Pages = dict[int, bytes]
"""By number, from 1."""

_PAGE_BYTES, _LOG_HEADER, _FRAME_HEADER = 4096, 32, 24
_LEAF = 13
_MOST_LOCAL, _LEAST_LOCAL, _OVERFLOW_BYTES = 4061, 489, 4092
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8)


def pages_of(path: str, *, only_logged: bool) -> Pages:
    """The latest committed version of each."""
    data, log = b"" if only_logged else _read(path), _read(path + "-wal")
    pages = {n: data[at : at + _PAGE_BYTES] for n, at in enumerate(range(0, len(data), _PAGE_BYTES), 1)}
    frames = range(_LOG_HEADER, len(log) - _FRAME_HEADER - _PAGE_BYTES + 1, _FRAME_HEADER + _PAGE_BYTES)
    # Frames with another salt are left over from before a checkpoint. Any one copy of it may be damaged.
    salts = [log[16:24], *(log[at + 8 : at + 16] for at in frames[:2])]
    salt, count = max(salts, key=salts.count), len(pages)
    pending: Pages = {}
    for at in frames:
        if log[at + 8 : at + 16] == salt:
            pending[int.from_bytes(log[at : at + 4])] = log[
                at + _FRAME_HEADER : at + _FRAME_HEADER + _PAGE_BYTES
            ]
            if committed := int.from_bytes(log[at + 4 : at + 8]):
                pages |= pending
                pending, count = {}, committed
    return {number: page for number, page in pages.items() if number <= count}


def highest_id(pages: Pages) -> int:
    ids = [0]
    for page in pages.values():
        for at in _cells(page)[-1:]:
            with suppress(IndexError):
                ids.append(_varint(page, _varint(page, _pointer(page, at))[1])[0])
    return max(ids)


def rows_in(pages: Pages) -> Iterator[tuple[int, list[Any]]]:
    """The id and the columns of each, as integers and bytes."""
    for page in pages.values():
        for at in _cells(page):
            with suppress(LookupError):
                yield _row(pages, page, _pointer(page, at))


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def _cells(page: bytes) -> range:
    """Where the pointers to a leaf's rows are."""
    return range(8, min(8 + 2 * int.from_bytes(page[3:5]), len(page)) if page[0] == _LEAF else 0, 2)


def _pointer(page: bytes, at: int) -> int:
    return int.from_bytes(page[at : at + 2])


def _varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """Its value and its end."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[at + 8], at + 9


def _row(pages: Pages, page: bytes, at: int) -> tuple[int, list[Any]]:
    size, at = _varint(page, at)
    id, at = _varint(page, at)
    local = size if size <= _MOST_LOCAL else _LEAST_LOCAL + (size - _LEAST_LOCAL) % _OVERFLOW_BYTES
    end = at + (local if local <= _MOST_LOCAL else _LEAST_LOCAL)
    record, link = bytearray(page[at:end]), page[end : end + 4]
    for _ in range(min(-((len(record) - size) // _OVERFLOW_BYTES), len(pages))):
        overflow = pages[int.from_bytes(link)]
        link = overflow[:4]
        record += overflow[4:]
    header, at = _varint(record, 0)
    columns, start = list[Any](), header
    while at < header:
        kind, at = _varint(record, at)
        length = (kind - 12) // 2 if kind >= 12 else 0 if kind >= 8 else _INTEGER_BYTES[kind]
        value, start = bytes(record[start : start + length]), start + length
        columns.append(value if kind >= 12 else int(kind == 9) or int.from_bytes(value, signed=True))
    return id, columns
