"""Runs in CSV: the columns job and seconds, and optionally input_bytes, workers, started and status."""

import csv
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cachemgr_estimator.imports import cells
from cachemgr_estimator.imports.records import PastRun, Unreadable, status_of

_COLUMNS = {
    spelling: column
    for column, spellings in {
        "job": ("job", "jobname"),
        "seconds": ("seconds", "secs", "runtimes", "runtimeseconds", "durations", "durationseconds"),
        "input_bytes": ("inputbytes", "inputsize", "inputsizebytes", "bytes"),
        "workers": ("workers", "workercount", "nodes"),
        "started": ("started", "startedat", "starttime", "start"),
        "status": ("status",),
    }.items()
    for spelling in spellings
}
_ABSENT = ("", "-", "na", "n/a", "#n/a", "null", "none", "nat", "<na>")
_UNITLESS = ("duration", "runtime", "elapsed")
_TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Conventions:
    """What a file may leave open. None takes it from the file, where the file shows it."""

    job: str | None = None
    decimal_mark: str | None = None
    day_first: bool | None = None


class Header(NamedTuple):
    line: int
    separator: str
    titles: list[str]
    columns: list[str | None]
    needs_units: bool
    """The title of the seconds column, such as `duration`, does not say what a bare number means."""


def find_header(line: str, number: int) -> Header | None:
    """The header that this line is, if it names the seconds column. Titles may stand above it."""
    found = []
    for separator in ",;\t|" if len(line) < 10_000 else "":
        titles = next(csv.reader([line.strip("\r\n")], delimiter=separator, skipinitialspace=True), [])
        words = [re.sub(r"[\W_]", "", title.lower()) for title in titles]
        columns = list(map(_COLUMNS.get, words))
        if needs_units := "seconds" not in columns and any(columns):
            columns = ["seconds" if word in _UNITLESS else _COLUMNS.get(word) for word in words]
        if "seconds" in columns:
            found.append(Header(number, separator, [title.strip() for title in titles], columns, needs_units))
    return max(found, key=lambda header: len(set(header.columns)), default=None)


def read_table(
    file: str, header: Header, lines: Iterable[str], conventions: Conventions
) -> Iterator[PastRun | Unreadable]:
    """`lines` follow the header."""
    if twice := [column for column, count in Counter(header.columns).items() if column and count > 1]:
        yield Unreadable(file, header.line, f"more than one column gives {twice[0]}; keep one")
        return
    if "job" not in header.columns and not conventions.job:
        yield Unreadable(file, header.line, "there is no job column; add one, or pass --job NAME")
        return
    rows: list[tuple[int, dict[str, str]]] = []
    for number, row in _rows(header, lines):
        if isinstance(row, str):
            yield Unreadable(file, number, row)
        else:
            rows.append((number, row))
    names = [row.get("job", "") for _, row in rows]
    if len(names) > 1 and _TOTALS.fullmatch(names[-1]) and names.count(names[-1]) == 1:
        yield Unreadable(file, rows.pop()[0], f"{names[-1]!r} is taken for a row of totals, not for a run")
    figures = (row.get(column, "") for _, row in rows for column in ("seconds", "input_bytes", "workers"))
    mark = conventions.decimal_mark or cells.decimal_mark(figures)
    times = [row.get("started", "") for _, row in rows]
    if cells.look_like_day_numbers(times):
        yield Unreadable(file, header.line, "started holds a spreadsheet's day numbers; format them as dates")
        return
    day_first = cells.day_first(times) if conventions.day_first is None else conventions.day_first
    seen: Counter[str] = Counter()
    for number, row in rows:
        try:
            if header.needs_units and re.fullmatch(r"[\d\s.,]+", row.get("seconds", "")):
                raise ValueError(
                    f"{row['seconds']} has no unit; if these are seconds, call the column seconds"
                )
            yield _run(row, Conventions(conventions.job, mark, day_first), seen)
        except ValueError as error:
            yield Unreadable(file, number, str(error))


def _rows(header: Header, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, str] | str]]:
    """Each row's cells by column, or why it has none."""
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    while True:
        number = header.line + reader.line_num + 1
        try:
            row = [cell.strip().removeprefix("\ufeff") for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            yield number, f"{error}: is a quote left open?"
            continue
        named = {column: cell for column, cell in zip(header.columns, row, strict=False) if column}
        if not any(row) or row == header.titles or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any("\n" in cell or "\r" in cell for cell in named.values()):
            yield number, f"a quote is left open, and runs to line {header.line + reader.line_num}"
        elif any(row[len(header.columns) :]):
            yield (
                number,
                f"{len(row)} fields under {len(header.columns)} titles; quote any {header.separator!r}",
            )
        else:
            yield (
                number,
                {k: v for k, v in named.items() if k in ("job", "seconds") or v.lower() not in _ABSENT},
            )


def _run(row: dict[str, str], conventions: Conventions, seen: Counter[str]) -> PastRun:
    job, mark = row.get("job") or conventions.job, conventions.decimal_mark
    if not job:
        raise ValueError("job is empty")
    if "\ufffd" in job:
        raise ValueError(f"job {job!r} is in another encoding; pass --encoding, such as cp1252")
    seconds = cells.seconds_in(row.get("seconds", ""), mark)
    size = cells.bytes_in(row["input_bytes"], mark) if "input_bytes" in row else None
    workers = cells.workers_in(row["workers"], mark) if "workers" in row else None
    started = cells.time_in(row["started"], mark, conventions.day_first) if "started" in row else None
    status = status_of(row.get("status", "succeeded"))
    # Stored ids: equal rows of one file are separate runs, unless they started at the same moment.
    identity = json.dumps([1, job, status, seconds, started, size, workers])
    seen[identity] += started is None
    digest = hashlib.sha256(f"{identity}{seen[identity]}".encode()).hexdigest()
    return PastRun(digest[:24], job, status, seconds, started, size, workers)
