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
    extents = [extent(row.cells) for row in rows]
    for at, row in enumerate(rows[1:_MOST_TITLE_ROWS], 1):
        above = [each.cells for each in rows[:at]]
        if _is_first_of_table(above, row, has_header=has_header) and (
            not has_header or _is_header(above, row, rows[at + 1 :][:_ROWS_BELOW], max(extents[at:]))
        ):
            return row.line
    return 0


def _is_first_of_table(above: list[list[str]], row: Row, *, has_header: bool) -> bool:
    """A quick test, which spares a plain file the slow one. With no header, it is the only test."""
    if not has_header:
        return row.follows_blank and filled(row.cells) > 1 and all(filled(cells) == 1 for cells in above)
    if filled(row.cells) == 1 and row.follows_blank:
        return all(filled(cells) == 1 for cells in above)
    return all(_is_smaller(cells, row.cells) or _is_prose(cells, row) for cells in above)


def _is_header(above: list[list[str]], row: Row, following: list[Row], widest: int) -> bool:
    names, below = row.cells, [each.cells for each in following]
    is_label = names[0].rstrip().endswith(":") and not names[-1].rstrip().endswith(":")
    if is_label or extent(names) < widest or not could_be_names(names, below):
        return False
    if must_be_names(names, below):
        return True
    if filled(names) == 1:
        return False
    # In a table of words, the line above might be the header, over rows with stray delimiters.
    if row.follows_blank and all(_is_smaller(cells, names) for cells in above):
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


def _is_prose(cells: list[str], row: Row) -> bool:
    """A sentence, or a label and its value."""
    has_value = filled(cells) == 2 and kind_of(cells[0]) == TEXT and kind_of(cells[1]) not in (TEXT, NOTHING)
    return (
        is_sentence(cells, row.cells) or cells[0].rstrip().endswith(":") or (has_value and row.follows_blank)
    )
