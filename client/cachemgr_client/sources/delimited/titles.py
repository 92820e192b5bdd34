"""What stands above the header: comments, a title, or the details of an export.

Lines are passed over only where they cannot be the table's own first lines.
"""

from itertools import takewhile

from cachemgr_client.sources.decoding import split_lines
from cachemgr_client.sources.delimited.cells import (
    NOTHING,
    TEXT,
    could_be_names,
    extent,
    filled,
    kind_of,
    must_be_names,
)
from cachemgr_client.sources.delimited.dialect import Dialect
from cachemgr_client.sources.delimited.sample import Row, is_sentence, likeliest_delimiter, sample_rows

_COMMENT_MARKS = ("#", "//")
_MOST_TITLE_ROWS, _ROWS_BELOW = 60, 30


def comment_lines(text: str, dialect: Dialect, *, has_header: bool) -> int:
    """How many lines at the top are comments. A header may begin with `#` too, and so may a row."""
    lines = split_lines(text)
    top = list(takewhile(lambda line: line.startswith(_COMMENT_MARKS) or not line.strip(), lines))
    if not top:
        return 0
    rest = "\n".join(lines[len(top) :])
    dialect = dialect._replace(delimiter=dialect.delimiter or likeliest_delimiter(rest or text, dialect))
    comments = [row.cells for line in top for row in sample_rows(line, dialect)]
    table = [row.cells for row in sample_rows(rest, dialect)]
    if not table or len(table[0]) == 1:  # such as a list of hashtags
        count = len(list(takewhile(lambda line: line.lstrip("#/")[:1] in ("", " "), top)))
        is_named = table and has_header and not could_be_names(table[0], table[1:])
        return max(count - 1, 0) if is_named else count
    first, below = table[0], table[1:]

    def could_be_a_row(cells: list[str]) -> bool:
        is_prose = is_sentence(cells, first) and (not has_header or could_be_names(first, below))
        return len(cells) == len(first) and filled(cells) > 1 and not is_prose

    if (has_header and must_be_names(first, below)) or not could_be_a_row(comments[-1]):
        return len(top)
    if all(map(could_be_a_row, comments)):
        return 0 if has_header or not top[0].startswith("# ") else len(top)
    return max(at for at, line in enumerate(top) if line.strip()) if has_header else len(top)


def title_lines(text: str, dialect: Dialect, *, has_header: bool) -> int:
    """How many lines stand above the table."""
    dialect = dialect._replace(delimiter=dialect.delimiter or likeliest_delimiter(text, dialect))
    rows = sample_rows(text, dialect, _MOST_TITLE_ROWS + _ROWS_BELOW)
    if not rows or _is_plainly_first(rows[0].cells, max(len(row.cells) for row in rows)):
        return 0
    extents = [extent(row.cells) for row in rows]
    for at, row in enumerate(rows[1:_MOST_TITLE_ROWS], 1):
        above = [each.cells for each in rows[:at]]
        if _is_first_of_table(above, row, has_header=has_header) and (
            not has_header or _is_header(above, row, rows[at + 1 :][:_ROWS_BELOW], max(extents[at:]))
        ):
            return row.line
    return 0


def _is_plainly_first(cells: list[str], width: int) -> bool:
    """Whether it is as full as any row, and neither a sentence nor a label."""
    return filled(cells) == width > 2 and not (cells[1].startswith(" ") or _is_label(cells))


def _is_first_of_table(above: list[list[str]], row: Row, *, has_header: bool) -> bool:
    """Whether nothing above it belongs to the same table."""
    if not has_header:
        return row.follows_blank and filled(row.cells) > 1 and all(filled(cells) == 1 for cells in above)
    if filled(row.cells) == 1 and row.follows_blank:
        return all(filled(cells) == 1 for cells in above)
    if row.follows_blank and _are_details(above):
        return True
    return all(_is_smaller(cells, row.cells) or _is_prose(cells, row.cells) for cells in above)


def _is_header(above: list[list[str]], row: Row, following: list[Row], widest: int) -> bool:
    names, below = row.cells, [each.cells for each in following]
    if _is_label(names) or extent(names) < widest or not could_be_names(names, below):
        return False
    if must_be_names(names, below):
        return True
    if filled(names) == 1:
        return False
    # In a table of words, the line above might be the header, over rows with stray delimiters.
    if row.follows_blank and len(above) > 1 and _are_details(above):
        return True
    if row.follows_blank and all(
        _is_smaller(cells, names) or _is_label(cells) or (is_sentence(cells, names) and _has_value(cells))
        for cells in above
    ):
        return True
    is_plain = not any(name.startswith(" ") for name in names)
    return bool(below) and all(
        (
            filled(cells) == 1
            and _is_smaller(cells, names)
            and (len(names) > 2 or (is_plain and " " in cells[0]))
        )
        or (is_sentence(cells, names) and len(cells) != len(names))
        for cells in above
    )


def _is_smaller(cells: list[str], names: list[str]) -> bool:
    """A header reaches as far as its rows, and leaves at most one column unnamed."""
    return filled(cells) < filled(names) and (
        extent(cells) < extent(names) or filled(cells) + 1 < filled(names)
    )


def _is_prose(cells: list[str], names: list[str]) -> bool:
    return is_sentence(cells, names) or _is_label(cells)


def _is_label(cells: list[str]) -> bool:
    return cells[0].rstrip().endswith(":") and not cells[-1].rstrip().endswith(":")


def _has_value(cells: list[str]) -> bool:
    return any(kind_of(cell) not in (TEXT, NOTHING) for cell in cells)


def _are_details(above: list[list[str]]) -> bool:
    """Labels and their values, of which the first pair is no header."""
    pairs = [cells for cells in above if filled(cells) > 1]
    is_listed = all(filled(cells) == 2 and kind_of(cells[0]) == TEXT for cells in pairs)
    return is_listed and bool(pairs) and (_has_value(pairs[0]) or any(map(_is_label, pairs)))
