"""How one file's rows become records."""

import csv
import io
from typing import TYPE_CHECKING, NamedTuple

from cachemgr_client.sources.cutting import MAX_RECORD_SIZE, RecordEnd, line_end
from cachemgr_client.sources.decoding import Decoding
from cachemgr_client.sources.delimited.quotes import CsvRecordEnd, EscapedRecordEnd
from cachemgr_client.sources.split import Layout

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = (",", ";", "\t", "|")


class Dialect(NamedTuple):
    delimiter: str
    padded: bool = False  # a space follows each delimiter, as people type it
    names: tuple[str, ...] = ()
    width: int = 0  # counts the empty fields that a spreadsheet leaves at the right
    spacers: tuple[int, ...] = ()  # columns with no name, and no value in the first rows
    heading: tuple[str, ...] = ()  # the header's own cells, where they are not the names
    quoted: bool = True
    escapechar: str | None = None
    has_comments: bool = False
    has_title: bool = False

    @property
    def layout(self) -> Layout:
        """A plain file's has four fields, and stored results rest on that."""
        return tuple(self[:4] if self == Dialect(*self[:4]) else self)

    def rows(self, text: str, *, strict: bool = True) -> "Reader":
        # The limit is the process's, so putting it back could fail a reader in another thread.
        if csv.field_size_limit() < MAX_RECORD_SIZE:
            csv.field_size_limit(MAX_RECORD_SIZE)
        return csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.delimiter,
            skipinitialspace=self.padded,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            escapechar=self.escapechar,
            strict=strict,
        )

    def record_end(self, decoding: Decoding, delimiters: tuple[str, ...] = ()) -> RecordEnd:
        # A delimiter that the encoding lacks cannot occur in the file.
        encoded = (each.encode(decoding.content_encoding, "ignore") for each in delimiters or self.delimiter)
        separators = tuple(filter(None, encoded))
        if self.escapechar:
            return EscapedRecordEnd(
                separators, self.escapechar.encode(), padded=self.padded, quoted=self.quoted
            )
        return CsvRecordEnd(separators, padded=self.padded) if self.quoted else line_end


def explain_quoting(error: csv.Error, text: str) -> str:
    """`text` is that of the record."""
    if "end of data" in str(error):
        fault = "a quoted field is never closed. Close it"
    else:
        fault = "text follows the closing quote of a field. Quote the whole field"
    return f"{fault}, and double each quote inside it. {other_spellings(text)}"


def other_spellings(text: str) -> str:
    if '\\"' in text or ('"' not in text and "\\" in text):
        return 'If a backslash escapes what follows it, pass escapechar="\\\\".'
    return 'If quotes mean nothing in this file, pass quoting="none".' if '"' in text else ""


def literal(delimiter: str) -> str:
    return f'"{repr(delimiter)[1:-1]}"'
