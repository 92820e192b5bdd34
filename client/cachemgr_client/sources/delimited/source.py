"""CSV files: a record is a dict of strings."""

from collections.abc import Iterator
from typing import Any

from cachemgr_client.sources.cutting import RecordEnd, line_end
from cachemgr_client.sources.decoding import Decoding
from cachemgr_client.sources.delimited.dialect import Dialect
from cachemgr_client.sources.delimited.options import CsvOptions
from cachemgr_client.sources.delimited.rows import RowParser
from cachemgr_client.sources.lines import LineSource
from cachemgr_client.sources.source import Paths, Reading
from cachemgr_client.sources.split import Layout
from cachemgr_client.sources.window import Window

_FOOTER_LINE_SIZE = 4096


class CsvSource(LineSource):
    name = "read_csv"
    formats = ("csv",)
    given: CsvOptions

    def __init__(self, paths: Paths, given: CsvOptions, encoding: str, split_size: float | str) -> None:
        tail_size = self.tail_size + _FOOTER_LINE_SIZE * (given.skip_footer or 0)
        super().__init__(paths, Decoding.checked(encoding), split_size, given=given, tail_size=tail_size)

    @property
    def options(self) -> dict[str, Any]:
        """An option that only says "read it as it stands" is left out, so adding one loses no stored result.

        That is safe, since all that these options decide is in the origins of the splits as well.
        """
        given = self.given
        later = {
            "skip_footer": given.skip_footer,
            "columns": given.columns,
            "headless": not given.has_header,
            "unquoted": given.quoted is False,
            "escapechar": given.escapechar,
        }
        return {
            "format": 1,
            "encoding": self.decoding.encoding,
            "delimiter": given.delimiter,
            "skip_rows": given.skip_rows or 0,
            **{name: value for name, value in later.items() if value},
        }

    @property
    def scan_options(self) -> dict[str, Any]:
        return {"encoding": self.decoding.encoding, **self.given._asdict()}

    def _take_header(self, window: Window, decoding: Decoding) -> Layout:
        from cachemgr_client.sources.delimited.header import take_header

        dialect = take_header(window, decoding, self.given)
        return dialect.layout if dialect else ()

    def _record_end(self, decoding: Decoding, layout: Layout) -> RecordEnd:
        return Dialect(*layout).record_end(decoding) if layout else line_end

    def _rows_end(self, tail: bytes, is_whole: bool, decoding: Decoding, layout: Layout) -> int:
        from cachemgr_client.sources.delimited.footer import without_footer, without_lines

        if not layout:
            return 0
        if self.given.skip_footer is None:
            return without_footer(tail, Dialect(*layout), decoding, is_whole=is_whole)
        return (
            without_lines(tail, self.given.skip_footer, is_whole=is_whole)
            if self.given.skip_footer
            else len(tail)
        )

    def _tag(self, data: memoryview, decoding: Decoding, layout: Layout) -> Layout:
        return self._parser(layout).tag(bytes(data), decoding.content_encoding)

    def _parse(
        self, data: bytes, decoding: Decoding, layout: Layout, batch_size: int, reading: Reading
    ) -> Iterator[list[Any]]:
        text = decoding.decode(data)
        del data
        yield from self._parser(layout).batches(text, batch_size)

    def _record_lines(self, data: bytes, decoding: Decoding, layout: Layout) -> Iterator[int]:
        return self._parser(layout).lines(decoding.decode(data))

    def _parser(self, layout: Layout) -> RowParser:
        return RowParser(Dialect(*layout), doubts_quotes=self.given.quoted is None)
