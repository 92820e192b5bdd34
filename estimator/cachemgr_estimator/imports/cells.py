"""Numbers and times as spreadsheets and people write them.

One file keeps one convention, so a cell that can be read two ways follows the cells that cannot.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from dateutil import parser

from cachemgr_estimator.figures import positive, whole
from cachemgr_estimator.imports.records import LATEST_TIME
from cachemgr_estimator.units import parse_duration, parse_size

_NUMBER = re.compile(r"[+-]?[\d.,]+")
_GROUP_GAP = re.compile(r"(?<=\d)[\s'’_](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([/.-])\s?(\d\d?)\2\s?(\d\d|\d{4})(?![\d:])")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0\d|1[0-2])[0-3]\d(\d{4}|\d{6})?")
_SPREADSHEET_DAYS = (36_526, 54_789)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells agree on, if any of them shows it."""
    marks = set()
    for cell in cells:
        number = _NUMBER.match(_GROUP_GAP.sub("", cell))
        found = re.findall("[.,]", number[0]) if number and not _EITHER.fullmatch(number[0]) else []
        if found:
            marks.add(found[-1] if found.count(found[-1]) == 1 else ".,".replace(found[-1], ""))
    return marks.pop() if len(marks) == 1 else None


def day_first(cells: Iterable[str]) -> bool | None:
    dates = [(int(date[1]), int(date[3])) for date in map(_YEAR_LAST.search, cells) if date]
    orders = {first > 12 for first, second in dates if (first > 12) != (second > 12)}
    return orders.pop() if len(orders) == 1 else None


def seconds_in(cell: str, mark: str | None) -> float:
    text = _plain("seconds", cell, mark)
    try:
        return positive("seconds", parse_duration(text))
    except ValueError:
        raise ValueError(
            f"seconds must be a time of more than 0, such as 90 or 1h30m, not {cell!r}"
        ) from None


def bytes_in(cell: str, mark: str | None) -> int:
    text = _plain("input_bytes", cell, mark)
    try:
        return whole("input_bytes", parse_size(text))
    except ValueError:
        raise ValueError(f"input_bytes must be a size of more than 0, such as 10GB, not {cell!r}") from None


def workers_in(cell: str, mark: str | None) -> int:
    text = _plain("workers", cell, mark)
    try:
        return whole("workers", float(text))
    except ValueError:
        raise ValueError(f"workers must be a whole number of 1 or more, not {cell!r}") from None


def _plain(field: str, cell: str, mark: str | None) -> str:
    """The cell with a decimal point and no grouping."""
    cell = _GROUP_GAP.sub("", cell).removeprefix("+")
    if not (number := _NUMBER.match(cell)):
        return cell
    digits, rest = number[0], cell[number.end() :]
    if not _EITHER.fullmatch(digits):
        mark = decimal_mark([digits])
    elif (
        field != "seconds" and not rest and not digits.endswith("000" if mark in (None, digits[-4]) else "?")
    ):
        mark = ".,".replace(digits[-4], "")  # A count has no fraction.
    elif mark is None and "," in digits:
        raise ValueError(f"{field} {cell!r} can be read two ways; pass --decimal point or --decimal comma")
    grouping = "." if mark == "," else ","
    if grouping in digits and not re.fullmatch(
        rf"\d{{1,3}}([{grouping}]\d{{2,3}})*[{grouping}]\d{{3}}(\D\d*)?", digits
    ):
        return cell
    return digits.replace(grouping, "").replace(",", ".") + rest


def look_like_day_numbers(cells: Iterable[str]) -> bool:
    """A spreadsheet's dates from 2000 to 2050, saved without their format."""
    numbers = [re.fullmatch(r"(\d{5})([.,]\d+)?", cell) for cell in cells if cell]
    return bool(numbers) and all(
        n and _SPREADSHEET_DAYS[0] <= int(n[1]) <= _SPREADSHEET_DAYS[1] for n in numbers
    )


def time_in(cell: str, mark: str | None, days_first: bool | None) -> float:
    """Seconds since 1970, from a date (UTC unless it has an offset) or from epoch seconds or milliseconds."""
    number = _GROUP_GAP.sub("", cell)
    if re.fullmatch(r"-?(\d+|\d{1,3}([.,]\d{3})+)([.,]\d+)?", number) and not _COMPACT_DATE.fullmatch(number):
        epoch = float(_plain("started", number, mark))
        epoch = epoch / 1000 if epoch > 1e11 else epoch
        if not 0 <= epoch < LATEST_TIME:
            raise ValueError(f"started must be a date, or seconds or milliseconds since 1970, not {cell!r}")
        return epoch
    date = _YEAR_LAST.search(cell)
    first, second = (int(date[1]), int(date[3])) if date else (0, 0)
    if first != second and max(first, second) <= 12 and days_first is None:
        raise ValueError(
            f"started {cell!r} can be read two ways; pass --dates day-first or --dates month-first"
        )
    # dateutil reads the POSIX sign in "GMT+2", which is not what people mean by it.
    text = re.sub(r"(?:GMT|UTC)\s*(?=[+-]\d)", "", cell)
    try:
        # dateutil fills what is missing from a default: two defaults show whether it had to.
        (moment,) = {
            parser.parse(text, default=default, dayfirst=bool(date and days_first), tzinfos=_known_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        }
        return float(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        raise ValueError(f"started must be a time such as 2024-05-01 14:30:00+02:00, not {cell!r}") from None


def _known_zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} stands for more than one offset")
    return offset
