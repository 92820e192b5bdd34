"""Reading files of past runs, and telling each one's format from its content."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from cachemgr_estimator.imports.jhist import BINARY_MARK, read_binary_jhist, read_jhist
from cachemgr_estimator.imports.opening import AnyPath, File, has_all_parts, lines_of, logs_in, unpacked
from cachemgr_estimator.imports.records import PastRun, Unreadable
from cachemgr_estimator.imports.spark import is_event, read_event_log
from cachemgr_estimator.imports.summary_log import is_summary, read_summary_log
from cachemgr_estimator.imports.table import Conventions, find_header, read_table

_HEAD_LINES = 50
_SPARK_CODECS = {b"LZ4Block": "lz4", b"\x82SNAPPY": "snappy", b"ZV\0": "lzf", b"ZV\1": "lzf"}
_NOTHING = (
    "no runs found: expected Hadoop job summary lines, a .jhist file, a Spark event log, or CSV with the "
    "columns job and seconds"
)


@dataclass
class Reading:
    """Each run once, however many files hold it."""

    runs: list[PastRun] = field(default_factory=list)
    repeated: int = 0
    unreadable: list[Unreadable] = field(default_factory=list)


def read_runs(
    paths: AnyPath | Iterable[AnyPath],
    *,
    encoding: str = "utf-8",
    conventions: Conventions | None = None,
) -> Reading:
    """A file that cannot be opened raises OSError; whatever else is wrong is listed as unreadable.

    A directory or a .zip stands for the files under it, less hidden ones and Hadoop's job configurations.
    """
    reading, runs = Reading(), dict[str, PastRun]()
    for log in logs_in([paths] if isinstance(paths, str | os.PathLike) else paths):
        for found in _read_log(log, encoding, conventions or Conventions()):
            if isinstance(found, Unreadable):
                reading.unreadable.append(found)
            else:
                reading.repeated += found.id in runs
                runs[found.id] = _merged(runs[found.id], found) if found.id in runs else found
    reading.runs = list(runs.values())
    return reading


def _merged(first: PastRun, second: PastRun) -> PastRun:
    """A job's history knows its input and tasks; its summary has Hadoop's own count of slot time."""
    history, summary = (second, first) if second.phases and not first.phases else (first, second)
    return replace(history, slot_seconds=summary.slot_seconds, capacity=summary.capacity or history.capacity)


def _read_log(log: list[File], encoding: str, conventions: Conventions) -> list[PastRun | Unreadable]:
    damage: list[Unreadable] = []
    name = str(log[0].parent if log[1:] else log[0])
    with unpacked(log[0], damage) as plain:
        start = plain.peek(len(BINARY_MARK))
        if codec := next((codec for magic, codec in _SPARK_CODECS.items() if start.startswith(magic)), None):
            reason = f"Spark's {codec} compression is not read; set spark.eventLog.compression.codec to zstd"
            return [Unreadable(name, None, reason)]
        if start.startswith(BINARY_MARK):
            return list(read_binary_jhist(name, plain))
        lines = itertools.chain(lines_of(log[0], plain, encoding, damage), _lines(log[1:], encoding, damage))
        found = list(_read(name, lines, conventions))
    if not has_all_parts(log):
        found = [
            replace(run, input_bytes=None, workers=None) if isinstance(run, PastRun) else run for run in found
        ]
    return [*found, *damage] or [Unreadable(name, None, _NOTHING)]


def _lines(files: list[File], encoding: str, damage: list[Unreadable]) -> Iterator[str]:
    for file in files:
        with unpacked(file, damage) as plain:
            yield from lines_of(file, plain, encoding, damage)


def _read(name: str, lines: Iterator[str], conventions: Conventions) -> Iterable[PastRun | Unreadable]:
    head = list(itertools.islice(lines, _HEAD_LINES))
    first = next((line.strip() for line in head if line.strip()), "")
    if first.startswith(BINARY_MARK.decode()):
        return [
            Unreadable(name, 1, "this binary job history was saved as text, which damaged it; copy it again")
        ]
    if any(map(is_event, head)):
        return read_event_log(name, itertools.chain(head, lines))
    if first == "Avro-Json" or (first.startswith("{") and "mapreduce.jobhistory" in first):
        return read_jhist(name, itertools.chain(head, lines))
    if not any(map(is_summary, head)):
        if "\0" in first:
            reason = "this is not text in the given encoding; pass --encoding (such as utf-16), or unpack it"
            return [Unreadable(name, 1, reason)]
        headers = filter(None, (find_header(line, number) for number, line in enumerate(head, start=1)))
        if header := max(headers, key=lambda header: len(set(header.columns) - {None}), default=None):
            return read_table(name, header, itertools.chain(head[header.line :], lines), conventions)
    return read_summary_log(name, itertools.chain(head, lines))
