"""Text files: a record is a line, without its ending."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from cachemgr_client.sources.cutting import DEFAULT_SPLIT_SIZE
from cachemgr_client.sources.decoding import Decoding, split_lines
from cachemgr_client.sources.lines import LineSource
from cachemgr_client.sources.source import Paths, Reading
from cachemgr_client.sources.split import Layout


class TextSource(LineSource):
    name = "read_text"
    formats = ("csv", "json", "jsonl")

    def __init__(
        self,
        paths: Paths,
        *,
        encoding: str = "utf-8",
        errors: str = "strict",
        split_size: float | str = DEFAULT_SPLIT_SIZE,
    ) -> None:
        super().__init__(paths, Decoding.checked(encoding, errors, offers_errors=True), split_size)

    @property
    def options(self) -> dict[str, Any]:
        return {"format": 1, "encoding": self.decoding.encoding, "errors": self.decoding.errors}

    def _parse(
        self, data: bytes, decoding: Decoding, layout: Layout, batch_size: int, reading: Reading
    ) -> Iterator[list[Any]]:
        lines = split_lines(decoding.decode(data))
        del data
        for start in range(0, len(lines), batch_size):
            yield lines[start : start + batch_size]

    def _record_lines(self, data: bytes, decoding: Decoding, layout: Layout) -> Iterator[int]:
        return count()
