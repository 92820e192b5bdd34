"""What the caller says about a CSV file. None leaves a matter to be judged from the file."""

import csv
from collections.abc import Iterable
from typing import Any, NamedTuple

from cachemgr.errors import InputError

MOST_FOOTER_LINES = 10_000
_QUOTINGS = {"minimal": True, "all": True, "none": False}
_CONSTANTS = {csv.QUOTE_MINIMAL: True, csv.QUOTE_ALL: True, csv.QUOTE_NONE: False}


class CsvOptions(NamedTuple):
    delimiter: str | None
    skip_rows: int | None
    skip_footer: int | None
    header: bool | None
    columns: tuple[str, ...] | None
    quoted: bool | None
    escapechar: str | None

    @property
    def has_header(self) -> bool:
        return self.columns is None if self.header is None else self.header


def checked_options(
    delimiter: Any, skip_rows: Any, skip_footer: Any, header: Any, columns: Any, quoting: Any, escapechar: Any
) -> CsvOptions:
    if delimiter is not None and not _is_character(delimiter):
        raise InputError(f'delimiter={delimiter!r} is not one character such as ",", ";" or "\\t".')
    if escapechar is not None and not (_is_character(escapechar) and escapechar.isascii()):
        raise InputError(f'escapechar={escapechar!r} is not one ASCII character such as "\\\\".')
    if escapechar is not None and escapechar in (delimiter or ",;\t|") + " ":
        raise InputError(f"escapechar={escapechar!r} could be taken for the delimiter.")
    if skip_rows is not None and not _is_count(skip_rows):
        raise InputError(f"skip_rows={skip_rows!r} is not a number of lines above the header.")
    if skip_footer is not None and not (_is_count(skip_footer) and skip_footer <= MOST_FOOTER_LINES):
        raise InputError(
            f"skip_footer={skip_footer!r} is not a number of lines, up to {MOST_FOOTER_LINES:,}."
        )
    if not isinstance(header, bool | None):
        raise InputError(
            f"header={header!r} is neither True nor False. For a header further down, pass skip_rows=."
        )
    return CsvOptions(
        delimiter, skip_rows, skip_footer, header, _names(columns), _quoted(quoting), escapechar
    )


def _is_character(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n'


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def _names(columns: Any) -> tuple[str, ...] | None:
    if columns is None:
        return None
    is_ordered = isinstance(columns, Iterable) and not isinstance(columns, str | set | frozenset)
    names: tuple[Any, ...] = tuple(columns) if is_ordered else ()
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f'columns={columns!r} is not a list of distinct names such as ["id", "text"].')
    return tuple(map(str, names))


def _quoted(quoting: object) -> bool | None:
    if isinstance(quoting, bool | None):
        return quoting
    if isinstance(quoting, str) and quoting in _QUOTINGS:
        return _QUOTINGS[quoting]
    if isinstance(quoting, int) and quoting in _CONSTANTS:
        return _CONSTANTS[quoting]
    raise InputError(f'quoting={quoting!r} is neither "minimal" nor "none". To convert cells, pass types=.')
