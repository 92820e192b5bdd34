"""The rows of a split as dicts, without the lines between them that are not rows."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, repeat
from operator import itemgetter

from cachemgr_client.sources.decoding import BadLineError, split_lines
from cachemgr_client.sources.delimited.cells import extent
from cachemgr_client.sources.delimited.dialect import Dialect, explain_quoting, other_spellings
from cachemgr_client.sources.split import DOUBTFUL, REVISED, Layout

# What joining files leaves before a later header: a Ctrl-Z, and a byte order mark, which disables a quote.
_JOINT = ' \t\x1a\ufeff"'
_SEP_LINE = re.compile(r"[\x1a\ufeff]*sep=.?")
_COMMENT_STARTS = (b"\n#", b"\r#", b'"#')
_MOST_NAMES = 16
_NEITHER_QUOTE_NOR_LINE_END = bytes(set(range(256)) - set(b'"\r\n'))


class RowParser:
    """Rows with nothing in any field are skipped, and short rows are filled with empty strings."""

    def __init__(self, dialect: Dialect, *, doubts_quotes: bool) -> None:
        self._dialect = dialect
        self._doubts_quotes = doubts_quotes and dialect.quoted and dialect.delimiter in "\t|"
        heading = dialect.heading or dialect.names
        # In a lone column, the header's word may as well be a value.
        self._heading = [name.strip(_JOINT) for name in heading] if sum(map(bool, heading)) > 1 else []
        self._words = frozenset(self._heading)

    def batches(self, text: str, size: int) -> Iterator[list[dict[str, str]]]:
        dialect = self._dialect
        rows = dialect.rows(text)
        try:
            line = 0
            while batch := list(islice(rows, size)):
                is_one_a_line, line = rows.line_num - line == len(batch), rows.line_num
                if not (self._is_tidy(batch) and (is_one_a_line or not self._doubts_quotes)):
                    batch = [fitted for row in batch if (fitted := self._fit(row))]
                records = list(map(dict, map(zip, repeat(dialect.names), batch)))
                for name in (dialect.names[at] for at in dialect.spacers):
                    for record in records:
                        if not record[name].strip():
                            del record[name]
                if records:
                    yield records
        except (csv.Error, BadLineError):
            for _ in self.lines(text):  # raises again, knowing the line
                pass
            raise

    def lines(self, text: str) -> Iterator[int]:
        """For each record, the number of lines before it."""
        rows = self._dialect.rows(text)
        line = 0
        try:
            for row in rows:
                if self._fit(row):
                    yield line
                line = rows.line_num
        except (csv.Error, BadLineError) as error:
            record = "\n".join(split_lines(text)[line : rows.line_num])
            if isinstance(error, csv.Error):
                raise BadLineError(explain_quoting(error, record), line) from None
            advice = other_spellings(record) if "\\" in record else ""
            raise BadLineError(f"{error} {advice}".rstrip(), line) from None

    def tag(self, data: bytes, encoding: str) -> Layout:
        """Whether `_is_stray` finds or refuses a line. Quick searches spare nearly all splits the parsing."""
        if not (
            (b"#" in data and (data[:1] == b"#" or any(mark in data for mark in _COMMENT_STARTS)))
            or (b"=" in data and b"sep=" in data)
            or (self._doubts_quotes and _may_quote_a_line_end(data))
            or self._may_hold_header(data, encoding)
        ):
            return ()
        rows = self._dialect.rows(data.decode(encoding, "replace"))
        try:
            return REVISED if sum(map(self._is_stray, filter(None, rows))) else ()
        except (csv.Error, BadLineError):
            return DOUBTFUL

    def _may_hold_header(self, data: bytes, encoding: str) -> bool:
        """Whether each name is there as a cell, and one of them begins a line."""
        names = sorted(filter(None, self._words), key=len, reverse=True)[:_MOST_NAMES]
        words = [re.escape(name.partition('"')[0].encode(encoding, "ignore")) for name in names]
        delimiter = re.escape(self._dialect.delimiter.encode(encoding, "ignore"))
        cell_end = rb'[ \t]*(?:["\r\n]|%b|\Z)' % delimiter
        if not words or not all(re.search(word + cell_end, data) for word in words):
            return False
        if len(self._words) > len(words):
            return True
        # A pattern that begins with a literal is searched for several times faster.
        first, data = rb"\W*(?:%b)" % b"|".join(words), b"\n" + data
        return any(end in data and re.search(end + first, data) for end in (b"\n", b"\r"))

    def _is_tidy(self, batch: list[list[str]]) -> bool:
        if set(map(len, batch)) != {len(self._dialect.names)} or not all(map(str.strip, map("".join, batch))):
            return False
        firsts = list(map(str.strip, map(itemgetter(0), batch), repeat(_JOINT)))
        if not self._words.isdisjoint(firsts) or "sep=" in firsts:
            return False
        return not (self._dialect.has_comments and any(map(str.startswith, firsts, repeat("#"))))

    def _fit(self, row: list[str]) -> list[str] | None:
        """The row with a field for each name, or None for what is no row."""
        columns = len(self._dialect.names)
        # Writers put `""` for the empty value of a lone column, to tell it from a blank row.
        if not "".join(row).strip():
            return row if columns == 1 and row == [""] else None
        if self._is_stray(row):
            return None
        if len(row) > self._dialect.width or "".join(row[columns:]).strip():
            raise BadLineError(
                f"the row has {len(row)} fields, but the header names {columns}. Quote each field that holds "
                f"{self._dialect.delimiter!r}, or pass the right delimiter=. For a title above the header or "
                "a footer below the rows, pass skip_rows= or skip_footer= with its number of lines."
            )
        return row[:columns] + [""] * (columns - len(row))

    def _is_stray(self, row: list[str]) -> bool:
        """A comment, or the top of another file that was joined on."""
        dialect, first = self._dialect, row[0]
        if self._doubts_quotes:
            self._check_quotes(row)
        if first[:1] == "#":
            is_spaced, is_lone = first[1:2] == " ", len(row) == 1 < len(dialect.names)
            if (is_spaced and is_lone) or (dialect.has_comments and (is_spaced or is_lone)):
                return True
        if not self._heading:
            return False
        if first.strip(_JOINT) not in self._words:
            return "sep=" in first and extent(row) == 1 and _SEP_LINE.fullmatch(first) is not None
        cells = [cell.strip(_JOINT) for cell in row[: extent(row)]]
        if sorted(cells) != sorted(self._heading):
            return False
        if cells != self._heading or dialect.has_title:
            how = "in another order" if cells != self._heading else "and a title may stand above it"
            raise BadLineError(f"the header comes again, {how}. Keep each table in a file of its own.")
        return True

    def _check_quotes(self, row: list[str]) -> None:
        """A quote that begins one row's text and another that ends a later row's would merge the rows."""
        delimiter = self._dialect.delimiter
        text = delimiter.join(row)
        if ("\n" in text or "\r" in text) and len(row) > 1:
            lines = [line for line in split_lines(text) if line]
            is_rows = all(line.count(delimiter) == len(row) - 1 for line in lines)
            if len(lines) > 1 and is_rows and not all(line.startswith(delimiter) for line in lines[1:]):
                raise BadLineError(
                    f"a quote here joins {len(lines)} lines, each of which looks like a row. Pass "
                    'quoting="none" if quotes mean nothing in this file, or quoting="minimal" if they do.'
                )


def _may_quote_a_line_end(data: bytes) -> bool:
    """Whether a line has an odd number of quotes."""
    return b'"' in data and b'"' in data.translate(None, _NEITHER_QUOTE_NOR_LINE_END).replace(b'""', b"")
