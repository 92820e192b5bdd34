"""The top of a CSV file: lines to skip, the delimiter and the names of the columns."""

import csv
import re
from collections import Counter

from cachemgr_client.sources.cutting import RecordEnd, line_end, size_through
from cachemgr_client.sources.decoding import BadLineError, Decoding, count_lines, split_lines
from cachemgr_client.sources.delimited.cells import (
    NOTHING,
    TEXT,
    column,
    column_kind,
    contrasts,
    extent,
    kind_of,
    looks_like_data,
    must_be_names,
    resembles_its_rows,
)
from cachemgr_client.sources.delimited.delimiters import QUOTED_NAME, find_delimiter, refuse_title
from cachemgr_client.sources.delimited.dialect import DELIMITERS, Dialect, explain_quoting, literal
from cachemgr_client.sources.delimited.options import CsvOptions
from cachemgr_client.sources.delimited.sample import Row, sample_rows, sample_text
from cachemgr_client.sources.delimited.titles import comment_lines, title_lines
from cachemgr_client.sources.window import Window

_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*[\r\n]*', re.IGNORECASE)
_UNIT = re.compile(r"\(.*\)|\[.*\]")


def take_header(window: Window, decoding: Decoding, options: CsvOptions) -> Dialect | None:
    """Moves the window to the first row, or raises with the window at the header."""
    dialect = Dialect(
        options.delimiter or "", quoted=options.quoted is not False, escapechar=options.escapechar
    )
    dialect, skipped = _pass_preamble(window, decoding, dialect, options)
    if not window.peek(2).strip(b"\x1a"):
        return None

    choices = (dialect.delimiter,) if dialect.delimiter else DELIMITERS
    record = _peek_record(window, dialect._replace(padded=" " not in choices).record_end(decoding, choices))
    text = decoding.decode(record).rstrip("\x1a")
    sample, is_whole = sample_text(window, decoding, len(record))
    sample_line = skipped + count_lines([record])
    is_given = bool(dialect.delimiter)
    if not is_given:
        dialect = dialect._replace(delimiter=find_delimiter(text, sample, sample_line, dialect))
    dialect = dialect._replace(padded=_is_padded(text, dialect.delimiter))
    if options.quoted is None and _has_bare_quotes(text + sample, dialect, is_whole=is_whole):
        dialect = dialect._replace(quoted=False)
    first = _first_row(text, dialect, skipped)
    below = [cells for cells in dialect.rows(sample, strict=False) if "".join(cells).strip()]
    if dialect.has_comments:
        below = [cells for cells in below if not cells[0].startswith("#")]

    if options.header is None:
        _check_header(first, below, options, skipped, sample_line)
        if options.has_header:
            _refuse_second_table(first, sample_rows(sample, dialect, 60), sample_line)
    dialect = _with_names(dialect, first, below, options)
    if options.has_header and not is_given:
        refuse_title(dialect, sample, sample_line)
    if options.has_header or (options.header is None and tuple(map(str.strip, first)) == options.columns):
        window.take(len(record))
    return dialect


def _pass_preamble(
    window: Window, decoding: Decoding, dialect: Dialect, options: CsvOptions
) -> tuple[Dialect, int]:
    """Returns what the lines above the header have shown, and their number."""
    skipped, wanted = 0, options.skip_rows or 0
    while line := _peek_record(window, line_end):
        text = line.decode(decoding.content_encoding, "replace")
        if declared := _SEP_LINE.fullmatch(text):
            dialect = dialect._replace(delimiter=dialect.delimiter or declared[1])
        elif skipped >= wanted and text.strip(f' "\r\n{dialect.delimiter or "".join(DELIMITERS)}'):
            if options.skip_rows is not None or dialect.has_title:
                break
            sample = sample_text(window, decoding)[0]
            if lines := comment_lines(sample, dialect, has_header=options.has_header):
                dialect = dialect._replace(has_comments=True)
            elif lines := title_lines(sample, dialect, has_header=options.has_header):
                dialect = dialect._replace(has_title=True)
            else:
                break
            wanted = skipped + lines
        window.take(len(line))
        skipped += 1
    return dialect, skipped


def _peek_record(window: Window, end: RecordEnd) -> bytes:
    return window.peek(size_through(window, 0, end))


def _is_padded(header: str, delimiter: str) -> bool:
    unquoted = QUOTED_NAME.sub(lambda name: name[0].partition('"')[0] + "x", header)
    gaps = [field for field in unquoted.split(delimiter)[1:] if field.strip()]
    return delimiter != " " and bool(gaps) and all(field.startswith(" ") for field in gaps)


def _has_bare_quotes(text: str, dialect: Dialect, *, is_whole: bool) -> bool:
    """Whether a TSV file breaks the rules of quoting, while each of its lines is a row as it stands."""
    if dialect.delimiter != "\t" or '"' not in text or '\\"' in text:
        return False
    try:
        list(dialect.rows(text))
    except csv.Error as error:
        tabs = {line.count("\t") for line in split_lines(text) if line}
        return len(tabs) == 1 and (is_whole or "end of data" not in str(error))
    return False


def _first_row(text: str, dialect: Dialect, skipped: int) -> list[str]:
    try:
        rows = list(dialect.rows(text)) if dialect.quoted else [next(dialect.rows(text))]
    except csv.Error as error:
        raise BadLineError(
            f"{explain_quoting(error, text)} If this line is a title, pass skip_rows={skipped + 1}; "
            f"if {literal(dialect.delimiter)} does not separate its columns, pass delimiter=."
        ) from None
    if len(rows) != 1 or (not dialect.quoted and not dialect.escapechar and len(split_lines(text)) > 1):
        raise BadLineError(
            "the quotes in the header can be read in more than one way. Pass delimiter= and quoting=."
        )
    return rows[0]


def _check_header(
    first: list[str], sample: list[list[str]], options: CsvOptions, skipped: int, next_line: int
) -> None:
    below = sample[:30]
    if options.columns is not None:
        if tuple(map(str.strip, first)) != options.columns and must_be_names(first, below):
            raise BadLineError(
                "this line looks like a header, but columns= names the fields of a file that has none. "
                "Pass header=True to replace its names, or header=False to read it as a row."
            )
    elif looks_like_data(first, below) or resembles_its_rows(first, sample):
        raise BadLineError(
            "this line looks like a row of data, not a header. Name the fields with columns=[...], or pass "
            "header=True if it is the header, or skip_rows= if the header is further down."
        )
    elif below and below[0] != first and _is_second_header(below[0], below[1:]):
        raise BadLineError(
            f"the line below the header looks like units or more names. If it is the header, pass "
            f"skip_rows={skipped + 1}. To leave out both, pass skip_rows={next_line + 1} and columns=[...]. "
            "If it is a row, pass header=True."
        )


def _refuse_second_table(first: list[str], rows: list[Row], sample_line: int) -> None:
    for at, row in enumerate(rows):
        if at and row.follows_blank and not rows[at - 1].follows_blank and row.cells[0][:1] != "#":
            below = [each.cells for each in rows[at + 1 :]]
            is_repeat = [cell.strip(' "\ufeff') for cell in row.cells] == [cell.strip() for cell in first]
            is_words = all(kind_of(cell) == TEXT for cell in row.cells[: extent(row.cells)])
            if is_words and extent(row.cells) > 1 and not is_repeat and contrasts(row.cells, below):
                line = sample_line + row.line
                raise BadLineError(
                    f"line {line + 1} looks like a header too. If it is the header, pass skip_rows={line}. "
                    "If it is a row, pass header=True."
                )


def _is_second_header(row: list[str], below: list[list[str]]) -> bool:
    """One odd word in a column of numbers is a row's own business. Words in every such column are not."""
    if any(kind_of(cell) not in (TEXT, NOTHING) for cell in row) or not (count := contrasts(row, below)):
        return False
    others = [cell.strip() for at, cell in enumerate(row) if column_kind(below, at) in (TEXT, NOTHING)]
    is_units = len(row) > 1 and all(kind_of(cell) == NOTHING or _UNIT.fullmatch(cell) for cell in others)
    return is_units or (count > 1 and count + len(others) == len(row))


def _with_names(dialect: Dialect, first: list[str], below: list[list[str]], options: CsvOptions) -> Dialect:
    heading = tuple(cell.strip() for cell in first[: extent(first)])
    spacers: tuple[int, ...] = ()
    if options.columns is not None:
        names = options.columns
        if len(names) < len(heading) or (options.has_header and len(names) > max(map(len, [first, *below]))):
            raise BadLineError(
                f"this line has {len(heading)} fields, but columns= has {len(names)}. "
                "It names every field in order; to keep only some, use map."
            )
    elif options.has_header:
        names = _distinct(heading)
        spacers = tuple(at for at, name in enumerate(heading) if not name and not column(below, at))
    else:
        names = tuple(f"column_{at + 1}" for at in range(max(map(extent, [first, *below]))))
    own = heading if options.has_header and heading != names else ()
    width = _width(max(len(first), len(names)), len(names), below)
    return dialect._replace(names=names, width=width, spacers=spacers, heading=own)


def _distinct(heading: tuple[str, ...]) -> tuple[str, ...]:
    """As in pandas, a second `note` is `note.1`."""
    names, taken, repeats = [], set(heading), Counter[str]()
    for given in heading:
        name = given
        while repeats[given] and name in taken:
            name = f"{given}.{repeats[given]}"
            repeats[given] += name in taken
        repeats[given] = repeats[given] or 1
        taken.add(name)
        names.append(name)
    return tuple(names)


def _width(width: int, named: int, below: list[list[str]]) -> int:
    """Rows may end in more delimiters than the header, unless a stray one may have shifted their cells."""
    longer = [len(row) for row in below if len(row) > width and extent(row) <= named]
    if not longer:
        return width
    is_habit = len(longer) * 2 > len(below) or all(extent(row) == named for row in below if len(row) >= named)
    return max(longer) if is_habit else width
