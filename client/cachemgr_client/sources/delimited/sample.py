"""The first rows of a file, from which its layout is judged."""

from collections import Counter
from itertools import islice
from typing import NamedTuple

from cachemgr_client.sources.decoding import Decoding
from cachemgr_client.sources.delimited.dialect import DELIMITERS, Dialect
from cachemgr_client.sources.window import Window

SAMPLE_SIZE = 1 << 15


class Row(NamedTuple):
    line: int  # the number of lines before it
    cells: list[str]
    follows_blank: bool


def sample_text(window: Window, decoding: Decoding, skip: int = 0) -> tuple[str, bool]:
    """Whole lines, and whether they are all that the file has."""
    data = window.peek(skip + SAMPLE_SIZE)[skip:]
    is_whole = len(data) < SAMPLE_SIZE
    if not is_whole:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 or None]
    return data.decode(decoding.content_encoding, "replace").rstrip("\x1a"), is_whole


def sample_rows(text: str, dialect: Dialect, most: int = 30) -> list[Row]:
    """The first rows that are not blank."""
    reader = dialect.rows(text, strict=False)
    rows: list[Row] = []
    line, follows_blank = 0, False
    for cells in islice(reader, most):
        if is_filled := bool("".join(cells).strip()):
            rows.append(Row(line, cells, follows_blank))
        line, follows_blank = reader.line_num, not is_filled
    return rows


def likeliest_delimiter(text: str, dialect: Dialect) -> str:
    """The one that gives the most rows of one width. In a tie, commas are more likely to be in the text."""

    def support(delimiter: str) -> tuple[int, bool]:
        rows = (
            sample_rows(text, dialect._replace(delimiter=delimiter, padded=True), 100)
            if delimiter in text
            else []
        )
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max(widths.values(), default=0), bool(widths) and delimiter != ","

    present = [delimiter for delimiter in DELIMITERS if delimiter in text]
    return present[0] if len(present) == 1 else max(DELIMITERS, key=support)


def is_sentence(cells: list[str], table_row: list[str]) -> bool:
    """Whether a space follows each of its delimiters, as in prose, though none does in the table."""
    return (
        len(cells) > 1
        and all(cell[:1] == " " for cell in cells[1:])
        and not any(cell[:1] == " " for cell in table_row[1:])
    )
