"""What stands below the last row: a count, a note or totals. It belongs to no split."""

import re

from cachemgr_client.sources.decoding import BadLineError, Decoding
from cachemgr_client.sources.delimited.cells import (
    NOTHING,
    NUMBER,
    TEXT,
    column,
    column_kind,
    filled,
    kind_of,
)
from cachemgr_client.sources.delimited.dialect import Dialect

# What database shells print, a comment, and the end of a code fence.
_NEVER_A_ROW = re.compile(r"\(\d+ rows?(?: affected)?\)|\d+ rows? (?:selected|in set)\b.*|```|#+(?: .*)?")
_TOTAL = re.compile(
    r"(?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe)?|totaal|totale|total général|suma|итого|合计|合計",
    re.IGNORECASE,
)
_MOST_LINES, _ROWS_ABOVE = 20, 30


def without_lines(tail: bytes, count: int, *, is_whole: bool) -> int:
    """The size without the last `count` lines. Blank lines at the very end are not counted."""
    lines = tail.rstrip(b" \t\r\n").splitlines(keepends=True)
    if len(lines) <= count and not is_whole:
        raise BadLineError(f"the last {count} lines are too long for a footer. Check skip_footer.")
    return sum(map(len, lines[:-count]))


def without_footer(tail: bytes, dialect: Dialect, decoding: Decoding, *, is_whole: bool) -> int:
    """The size without lines that cannot be rows. It raises for those that may or may not be."""
    lines = tail.splitlines(keepends=True)
    if _ends_plainly(lines[-_MOST_LINES - 1 :], dialect, decoding):
        return len(tail)
    first = max(len(lines) - _MOST_LINES - _ROWS_ABOVE, 0 if is_whole else 1)
    rows = [_cells(line.decode(decoding.content_encoding, "replace"), dialect) for line in lines[first:]]
    for at in range(1, len(rows)):  # an escaped line end joins two lines
        if lines[first + at - 1].rstrip(b"\r\n").endswith((dialect.escapechar or "\\").encode()):
            rows[at] = None
    end = last = _last_filled(rows, len(rows))
    while end and (cells := rows[end - 1]) and _is_never_a_row(cells, dialect):
        end = _last_filled(rows, end - 1)
    if len(dialect.names) > 1 and (start := _footer_start(rows[:end], dialect)) < end:
        line = lines[first + start].decode(decoding.content_encoding, "replace").strip()
        raise BadLineError(
            f"{line!r:.60} looks like a footer, not a row. "
            f"Pass skip_footer={last - start} to leave it out, or skip_footer=0 to read it as a row.",
            first + start,
        )
    return len(tail) if end == last else sum(map(len, lines[: first + end]))


def _ends_plainly(lines: list[bytes], dialect: Dialect, decoding: Decoding) -> bool:
    """Whether none of the last lines is blank, and the very last has several cells and no total."""
    texts = [line.decode(decoding.content_encoding, "replace") for line in lines]
    if not texts or not all(text.strip(f' \t\r\n"{dialect.delimiter}') for text in texts):
        return False
    cells = _cells(texts[-1], dialect)
    return cells is None or (filled(cells) > 1 and not any(_TOTAL.fullmatch(c.strip(" :")) for c in cells))


def _cells(line: str, dialect: Dialect) -> list[str] | None:
    """None for what may be part of a record of several lines, since the tail is read without its past."""
    line = line.rstrip("\r\n")
    cells = next(dialect.rows(line, strict=False), [])
    if dialect.quoted and '"' in line and '"' in _quoted_field(dialect.delimiter).sub("", line):
        return None
    return None if dialect.escapechar and dialect.escapechar in line else cells


def _quoted_field(delimiter: str) -> re.Pattern[str]:
    return re.compile(rf'(?:^|(?<={re.escape(delimiter)})) *"(?:[^"]|"")*+"(?={re.escape(delimiter)}|$)')


def _last_filled(rows: list[list[str] | None], end: int) -> int:
    while end and (cells := rows[end - 1]) is not None and not filled(cells):
        end -= 1
    return end


def _is_never_a_row(cells: list[str], dialect: Dialect) -> bool:
    is_lone = len(cells) == 1 and (len(dialect.names) > 1 or cells[0].startswith("("))
    return is_lone and _NEVER_A_ROW.fullmatch(cells[0].strip()) is not None


def _footer_start(rows: list[list[str] | None], dialect: Dialect) -> int:
    """The first of the last lines that are unlike the rows above them."""
    found = len(rows)
    for start in reversed(range(max(len(rows) - _MOST_LINES, 1), len(rows))):
        if (cells := rows[start]) is None:
            break
        if not filled(cells):
            continue
        end = _last_filled(rows, start)
        above = [row for row in rows[:end] if row and filled(row)]
        is_apart = end < start and all(row is None or filled(row) for row in rows[:end])
        block = [row for row in rows[start:] if row and filled(row)]
        could_begin = end and (is_apart or filled(cells) == 1 or _is_total(cells, above))
        if could_begin and all(_is_unlike(row, above, dialect, is_apart=is_apart) for row in block):
            found = start
    return found


def _is_total(cells: list[str], above: list[list[str]]) -> bool:
    at, label = next((at, cell.strip(" :")) for at, cell in enumerate(cells) if cell.strip())
    if not _TOTAL.fullmatch(label) or any(map(_TOTAL.fullmatch, column(above, at))):
        return False
    kinds = set(map(kind_of, cells[at + 1 :])) - {NOTHING}
    # "total" and "sum" are words like any other in a list of words and their counts.
    return kinds == {NUMBER} and (not label.islower() or column_kind(above, at) != TEXT)


def _is_unlike(cells: list[str], above: list[list[str]], dialect: Dialect, *, is_apart: bool) -> bool:
    if _is_total(cells, above):
        return True
    if [cell.strip() for cell in cells if cell.strip()] == [
        name for name in dialect.heading or dialect.names if name
    ]:
        return False
    is_word_under_values = kind_of(cells[0]) == TEXT and column_kind(above, 0) not in (TEXT, NOTHING)
    is_smaller = filled(cells) < min(map(filled, above), default=0)
    is_phrase = filled(cells) == 1 and (len(cells[0].split()) > 2 or ": " in cells[0])
    if is_apart:
        return is_word_under_values or is_phrase or (is_smaller and kind_of(cells[0]) in (TEXT, NOTHING))
    # With nothing to set it apart, it may be a row whose other cells are empty or were left out.
    if len(cells) == 1 and all(len(row) > 1 for row in above):
        return is_word_under_values or is_phrase
    return filled(cells) == 1 and is_smaller and is_word_under_values
