"""JSON Lines files: a record is a parsed line."""

import json
import re
from collections.abc import Iterator
from itertools import repeat
from operator import itemgetter
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.sources.cutting import DEFAULT_SPLIT_SIZE, RecordTooLongError, line_end, size_through
from cachemgr_client.sources.decoding import BadLineError, Decoding, split_lines
from cachemgr_client.sources.lines import LineSource
from cachemgr_client.sources.source import Paths, Reading
from cachemgr_client.sources.split import Layout
from cachemgr_client.sources.window import Window

# Not JSON, so a line that cannot be decoded is skipped and counted like any other bad one.
_UNDECODABLE = "?"
_START_SIZE = 4096
_ARRAY_OF_OBJECTS = re.compile(rb"\[[ \t]*\{")
_NEXT_OBJECT = re.compile(rb"\}[ \t]*,[ \t]*\{")
# A first line that opens what later lines go on with.
_DOCUMENT = re.compile(
    rb'\s*(?:\[[ \t{]*[\r\n]|\[[ \t]*\{[^\r\n]*,[ \t]*[\r\n]|\{[ \t]*[\r\n]\s*"[^"\r\n]*"\s*:)'
)


class JsonlSource(LineSource):
    name = "read_jsonl"
    formats = ("json", "jsonl")
    on_error: str

    def __init__(
        self,
        paths: Paths,
        *,
        encoding: str = "utf-8",
        on_error: str = "raise",
        split_size: float | str = DEFAULT_SPLIT_SIZE,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise InputError(f'on_error={on_error!r} is neither "raise" nor "skip".')
        super().__init__(paths, Decoding.checked(encoding), split_size, on_error=on_error)

    @property
    def options(self) -> dict[str, Any]:
        return {"format": 1, "encoding": self.decoding.encoding, "on_error": self.on_error}

    def _take_header(self, window: Window, decoding: Decoding) -> Layout:
        """A JSON document would be read as one record or, with `on_error="skip"`, as scraps."""
        start = window.peek(_START_SIZE)
        if _DOCUMENT.match(start) or (_ARRAY_OF_OBJECTS.match(start) and _is_lone_array(window)):
            raise BadLineError(
                "this is one JSON document, where JSON Lines has one whole value a line. Use read_json(...)."
            )
        return ()

    def _parse(
        self, data: bytes, decoding: Decoding, layout: Layout, batch_size: int, reading: Reading
    ) -> Iterator[list[Any]]:
        lines = self._lines(data, decoding)
        del data
        for start in range(0, len(lines), batch_size):
            batch = lines[start : start + batch_size]
            records = _parse_tidy(list(filter(None, batch)))
            if records is None:
                records = [record for _, record in self._parse_each(batch, start, reading)]
            if records:
                yield records

    def _record_lines(self, data: bytes, decoding: Decoding, layout: Layout) -> Iterator[int]:
        return (number for number, _ in self._parse_each(self._lines(data, decoding), 0, Reading()))

    def _lines(self, data: bytes, decoding: Decoding) -> list[str]:
        try:
            return split_lines(decoding.decode(data))
        except BadLineError:
            if self.on_error == "raise":
                raise
        return [_decoded_or_marked(line, decoding) for line in data.splitlines()]

    def _parse_each(self, lines: list[str], first: int, reading: Reading) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(lines, first):
            # Joining files that were saved on Windows leaves their byte order marks at line starts.
            line = line.removeprefix("\ufeff")
            if not line.strip():
                continue
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                if self.on_error == "raise":
                    raise BadLineError(_explain(line, error), number) from None
                reading.skipped += 1


def _decoded_or_marked(line: bytes, decoding: Decoding) -> str:
    try:
        return decoding.decode(line)
    except BadLineError:
        return _UNDECODABLE


def _is_lone_array(window: Window) -> bool:
    """Whether all of the file is one line with several objects in an array."""
    try:
        size = size_through(window, 0, line_end)
    except RecordTooLongError:
        return True
    start = window.peek(size + _START_SIZE)
    return not start[size:].strip(b" \t\r\n\x1a") and _NEXT_OBJECT.search(start) is not None


def _parse_tidy(lines: list[str]) -> list[Any] | None:
    """The records, if each line is exactly one value. No Python code runs per line.

    Parsing the lines joined as one array would accept "[1" followed by "2]".
    """
    scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
    try:
        # Where no value starts, the scanner raises StopIteration, which leaves this list short.
        parsed = list(map(scan, lines, repeat(0)))
    except (ValueError, RecursionError):
        return None
    if list(map(itemgetter(1), parsed)) != list(map(len, lines)):
        return None
    return list(map(itemgetter(0), parsed))


def _explain(line: str, error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    else:
        cause = "nested too deeply" if isinstance(error, RecursionError) else str(error)
    if line.strip() in ("[", "{", "[{") or line.rstrip().endswith("},"):
        return (
            f"not valid JSON ({cause}). JSON Lines has one whole value a line; "
            "for a document that spans lines, use read_json(...)."
        )
    return f'not valid JSON ({cause}). Mend the line, or pass on_error="skip".'
