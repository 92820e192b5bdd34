"""Sums of runs by span of time, so that any period is a few rows however many runs it holds.

A period is covered by the widest buckets that fit, then by narrower ones, and at its very ends by runs.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from cachemgr.history.selection import RunSelection, where
from cachemgr.history.sums import Figures, Sums, add_to, encode, overall

HOUR, DAY, WEEK = 3600, 86_400, 7 * 86_400
EVER = WEEK * 2**19
# Each width is a multiple of the one before. The narrowest would hold a single run of most jobs.
_SHARED_WIDTHS = (600, HOUR, DAY, WEEK, EVER)
_OWN_WIDTHS = _SHARED_WIDTHS[1:]
# No name is this, as it is not UTF-8.
_EVERY = b"\xff"

Key = tuple[int, bytes, bytes]
"""A bucket's start, job and writer."""


class Change(NamedTuple):
    started: float
    job: bytes
    writer: bytes
    sums: Sums


def create(db: Connection) -> None:
    db.execute("CREATE TABLE buckets (width INT, start INT, job BLOB, writer BLOB, figures TEXT, sums TEXT)")
    db.execute("CREATE UNIQUE INDEX bucket ON buckets (width, job, start, writer)")


def apply(db: Connection, changes: Sequence[Change]) -> None:
    _apply(db, _OWN_WIDTHS, [((int(at), job, writer), sums) for at, job, writer, sums in changes])
    _apply(db, _SHARED_WIDTHS, [((int(at), _EVERY, _EVERY), sums) for at, _, _, sums in changes])


def _apply(db: Connection, widths: Sequence[int], parts: Iterable[tuple[Key, Sums]]) -> None:
    for width in widths:
        grouped = defaultdict[Key, Sums](dict)
        for (start, job, writer), sums in parts:
            add_to(grouped[start - start % width, job, writer], sums)
        parts = grouped.items()
        for key, sums in parts:
            _add(db, (width, *key), sums)


def _add(db: Connection, key: tuple[int, int, bytes, bytes], sums: Sums) -> None:
    bucket = "width = ? AND start = ? AND job = ? AND writer = ?"
    if row := db.execute(f"SELECT sums FROM buckets WHERE {bucket}", key).fetchone():
        add_to(known := json.loads(row[0]), sums)
        sums = known
    if sums := {name: figures for name, figures in sums.items() if any(figures)}:
        db.execute(
            "REPLACE INTO buckets VALUES (?, ?, ?, ?, ?, ?)", (*key, encode(overall(sums)), encode(sums))
        )
    else:
        db.execute(f"DELETE FROM buckets WHERE {bucket}", key)


def narrowest_step(selection: RunSelection) -> int:
    """A timeline with a shorter step reads every run."""
    return _widths(selection)[0]


def _widths(selection: RunSelection) -> Sequence[int]:
    return _OWN_WIDTHS if selection.names() else _SHARED_WIDTHS


def total(db: Connection, selection: RunSelection) -> Sums:
    sums: Sums = {}
    for _, _, encoded in _covering(db, selection, EVER, "sums"):
        add_to(sums, json.loads(encoded))
    return sums


def timeline(db: Connection, selection: RunSelection, step: int) -> dict[int, Figures]:
    """By the start of each step that has runs, in order."""
    steps = defaultdict[int, list[Sequence[int]]](list)
    for start, is_run, encoded in _covering(db, selection, step, "figures"):
        figures = json.loads(encoded)
        steps[int(start // step) * step].append(overall(figures) if is_run else figures)
    return {start: Figures(*map(sum, zip(*steps[start], strict=True))) for start in sorted(steps)}


def _covering(db: Connection, selection: RunSelection, step: int, column: str) -> Iterator[Any]:
    """Rows that hold each selected run once, none of which straddles a multiple of `step`."""
    names = selection.names()
    widths = [width for width in _widths(selection) if step % width == 0]
    since = min(max(selection.since or 0, 0), EVER)
    until = EVER if selection.until is None else min(selection.until, EVER)
    for width, start, end in _cover(since, until, widths):
        if width:
            span = {"width = ?": width, "start >= ?": start, "start < ?": end}
            clause, values = where((names or {"job = ?": _EVERY}) | span)
            yield from db.execute(f"SELECT start, 0, {column} FROM buckets WHERE {clause}", values)
        else:
            clause, values = where(names | {"started >= ?": start, "started < ?": end})
            yield from db.execute(f"SELECT started, 1, sums FROM runs WHERE {clause}", values)


def _cover(start: float, end: float, widths: Sequence[int]) -> Iterator[tuple[int, float, float]]:
    """Spans, each with the width of the buckets that fill it, or 0 where none does."""
    if start >= end:
        return
    if not widths:
        yield 0, start, end
        return
    *narrower, width = widths
    first, last = math.ceil(start / width) * width, math.floor(end / width) * width
    if first >= last:
        yield from _cover(start, end, narrower)
    else:
        yield from _cover(start, first, narrower)
        yield width, first, last
        yield from _cover(last, end, narrower)
