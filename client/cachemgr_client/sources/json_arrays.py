"""JSON documents: a record is an element of the top-level array, or else the whole document.

The array's brackets belong to no split, and each split but the last ends in a comma.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from cachemgr_client.sources.cutting import DEFAULT_SPLIT_SIZE, RecordEnd
from cachemgr_client.sources.decoding import BadLineError, Decoding, count_lines
from cachemgr_client.sources.lines import LineSource
from cachemgr_client.sources.source import Paths, Reading
from cachemgr_client.sources.split import Layout
from cachemgr_client.sources.window import Window

_ARRAY, _DOCUMENT = ("array",), ("document",)
_SPACE = b" \t\r\n"
_UNSTRUCTURAL = bytes(set(range(256)) - set(b'"[]{}'))
_STRING_END = re.compile(rb'[^"\\]*+(?:\\.[^"\\]*+)*+"', re.DOTALL)
_TOKEN = re.compile(rb'["\[\]{},]')
_GAP = re.compile(r"[ \t\r\n,]*")


class JsonSource(LineSource):
    name = "read_json"
    formats = ("json", "jsonl")
    cuts_blindly = False

    def __init__(
        self, paths: Paths, *, encoding: str = "utf-8", split_size: float | str = DEFAULT_SPLIT_SIZE
    ) -> None:
        super().__init__(paths, Decoding.checked(encoding), split_size)

    @property
    def options(self) -> dict[str, Any]:
        return {"format": 1, "encoding": self.decoding.encoding}

    def _take_header(self, window: Window, decoding: Decoding) -> Layout:
        while (start := window.peek(256)) and (space := len(start) - len(start.lstrip(_SPACE))):
            window.take(space)
        if not start.startswith(b"["):
            return _DOCUMENT
        window.take(1)
        return _ARRAY

    def _record_end(self, decoding: Decoding, layout: Layout) -> RecordEnd:
        return _element_end if layout == _ARRAY else _no_end

    def _rows_end(self, tail: bytes, is_whole: bool, decoding: Decoding, layout: Layout) -> int:
        if layout == _DOCUMENT:
            return len(tail)
        if not (bare := tail.rstrip(_SPACE)).endswith(b"]"):
            raise BadLineError(
                'the file begins an array, but does not end in "]". Is it still being written or copied?',
                count_lines([bare]),
            )
        return len(bare) - 1

    def _parse(
        self, data: bytes, decoding: Decoding, layout: Layout, batch_size: int, reading: Reading
    ) -> Iterator[list[Any]]:
        text = decoding.decode(data)
        del data
        if layout == _DOCUMENT:
            yield [_loaded(text)]
            return
        # The null stands for the element that a final comma promises.
        is_open = text.rstrip(" \t\r\n").endswith(",")
        records = _loaded(f"[{text}{'null' * is_open}]")
        del text, records[len(records) - is_open :]
        for start in range(0, len(records), batch_size):
            yield records[start : start + batch_size]

    def _record_lines(self, data: bytes, decoding: Decoding, layout: Layout) -> Iterator[int]:
        text, decoder = decoding.decode(data), json.JSONDecoder()
        start = end = lines = 0
        while (gap := _GAP.match(text, end)) and gap.end() < len(text):
            yield (lines := lines + _line_ends(text[start : gap.end()]))
            start = gap.end()
            try:
                end = decoder.raw_decode(text, start)[1]
            except (ValueError, RecursionError):
                return


def _loaded(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        advice = " For a value on each line, use read_jsonl." if error.msg == "Extra data" else ""
        cause = f"{error.msg.removesuffix(' at')} at {text[error.pos : error.pos + 20]!r}"
        raise BadLineError(f"not valid JSON ({cause}).{advice}", _line_ends(text[: error.pos])) from None
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise BadLineError(f"a value from here on cannot be read ({cause}).") from None


def _line_ends(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _no_end(data: bytes, start: int, position: int) -> None:
    return None


def _element_end(data: bytes, start: int, position: int) -> int | None:
    """The state at the position is found by counting, at the speed of C. Only the rest is walked."""
    at = position
    while at > start and data[at - 1 : at] == b"\\":
        at -= 1
    passed = data[start:at].replace(b"\\\\", b"").replace(b'\\"', b"")
    parts = passed.translate(None, _UNSTRUCTURAL).replace(b'""', b"").split(b'"')
    outside, in_string = b"".join(parts[::2]), len(parts) % 2 == 0
    depth = 2 * (outside.count(b"[") + outside.count(b"{")) - len(outside)
    while match := (_STRING_END.match if in_string else _TOKEN.search)(data, at):
        at, token = match.end(), match[0][-1:]
        if token == b'"':
            in_string = not in_string
        elif token != b",":
            depth += 1 if token in b"[{" else -1
        elif depth <= 0:
            return at
    return None
