"""Where splits end. Cut positions are part of the stored format.

A split ends at the first record end after its landmark: of the candidate positions between a half and
one and a half split sizes from its start, the one whose preceding bytes hash lowest. An edit moves
that range a little and seldom changes the winner, so the cuts after it stay where they were.

Taking the first candidate, as FastCDC does, fails on logs made of a few templates: they hold either
no candidate or one in most lines, the cuts fall at fixed distances, and an insert changes every split.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from zlib import crc32

from cachemgr_client.sources.decoding import BadLineError
from cachemgr_client.sources.window import Window

DEFAULT_SPLIT_SIZE = 4 << 20
MAX_RECORD_SIZE = 64 << 20

# (data, a record's start, position) -> the first record end past the position, or None if the data
# does not show it yet.
RecordEnd = Callable[[bytes, int, int], int | None]

_CONTEXT_SIZE = 1024
_CANDIDATES = 64  # expected in the range, for varied data
_LEAST_SPACING, _MOST_SPACING, _LONGEST_CHUNK = 256, 4 << 20, 16 << 20  # FastCDC's bounds
_LINE_END = re.compile(rb"\r\n?|\n")


class RecordTooLongError(BadLineError):
    pass


def line_end(data: bytes, start: int, position: int) -> int | None:
    """By `find`, which crosses a long line many times faster than a regular expression."""
    feed = data.find(b"\n", position)
    # A CR just before the LF is half of a CRLF, and one at the end of the data may be.
    lone_return = data.find(b"\r", position, max((len(data) if feed < 0 else feed) - 1, 0))
    return (feed if lone_return < 0 else lone_return) + 1 or None


def reach(split_size: int) -> int:
    """A cut depends on this many bytes from the split's start, and on one past its end."""
    return split_size + split_size // 2 + 1


def next_split(window: Window, split_size: int, record_end: RecordEnd) -> memoryview | None:
    """The bytes of the split at the window's offset, which is a record's start. None at the end."""
    if (ready := window.fill(reach(split_size))) < reach(split_size):
        return window.take(ready) if ready else None
    landmark = _landmark(window.data, window.start, split_size) - window.start
    return window.take(size_through(window, landmark, record_end))


def size_through(window: Window, position: int, record_end: RecordEnd) -> int:
    """The bytes from the window's offset to the end of the record that holds `position`."""
    ready = window.fill(position + 1)
    while True:
        data, start = window.data, window.start
        end = record_end(data, start, start + position)
        size = ready if end is None else end - start
        if size > MAX_RECORD_SIZE:
            _check_record_size(window, position, size, record_end)
        more = min(max(ready, 1 << 16), 16 << 20)
        if end is not None or ready == (ready := window.fill(ready + more)):
            return size


def _check_record_size(window: Window, position: int, size: int, record_end: RecordEnd) -> None:
    data, start = window.data, window.start
    # Record ends only grow with the position, so bisection finds where this record began.
    low, high = 0, position
    while low < high:
        middle = (low + high) // 2
        end = record_end(data[: start + position + 1], start, start + middle)
        low, high = (end - start, high) if end is not None and end <= start + position else (low, middle)
    ending = data[start + size - 2 : start + size]
    if size - low - (len(ending) - len(ending.rstrip(b"\r\n"))) > MAX_RECORD_SIZE:
        window.take(low)
        raise RecordTooLongError(
            f"a record is longer than the limit of {MAX_RECORD_SIZE >> 20} MiB. "
            + ("" if record_end is line_end else "Is a quote left open? ")
            + "To read whole files, use read_files."
        )


def _landmark(data: bytes, start: int, split_size: int) -> int:
    low, high = start + split_size // 2, start + reach(split_size) - 1
    # The context lies within the split, so a cut does not depend on what precedes the split.
    context = min(_CONTEXT_SIZE, split_size // 4)
    candidates = _chunk_ends(data, low, high) or _new_line_ends(data, low, high, context)
    return min(candidates, key=lambda at: crc32(data[at - context : at]), default=high)


def _chunk_ends(data: bytes, low: int, high: int) -> list[int]:
    """The sparsest kind of position that the range holds: hashing at every line is 10 times slower."""
    spacing = min(1 << ((high - low) // _CANDIDATES).bit_length() >> 1, _MOST_SPACING)
    while spacing >= _LEAST_SPACING:
        found = [
            low + chunk.offset + chunk.length
            for chunk in _chunker(spacing).cut_buf(memoryview(data)[low:high])
            if chunk.length < _LONGEST_CHUNK
        ]
        if found := [position for position in found if position < high]:
            return found
        spacing //= 16
    return []


def _new_line_ends(data: bytes, low: int, high: int, context: int) -> Iterator[int]:
    """The line ends, but for those in a stretch that repeats an earlier one, which could only tie with it."""
    latest: dict[int, int] = {}
    position = low
    while match := _LINE_END.search(data, position, high):
        at, position = match.span()
        before = data[at - context : at]
        earlier = latest.get(key := hash(before))
        latest[key] = at
        if earlier is None or data[earlier - context : earlier] != before:
            yield at
        elif (end := at + _common_length(data, earlier, at, high)) > position:
            position = end + (data[end - 1 : end + 1] == b"\r\n")


def _common_length(data: bytes, first: int, second: int, high: int) -> int:
    """For how long the bytes from two places on are equal. It may fall short by a few."""
    length, step = 0, 64
    while step >= 64:
        end = length + step
        if (
            second + end <= high
            and data[first + length : first + end] == data[second + length : second + end]
        ):
            length, step = end, step * 2
        else:
            step //= 2
    return length


@cache
def _chunker(spacing: int) -> Any:
    from pyfastcdc import FastCDC

    return FastCDC(spacing, min_size=64, max_size=_LONGEST_CHUNK, normalized_chunking=0)
