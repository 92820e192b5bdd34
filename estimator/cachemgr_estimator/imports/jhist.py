"""A Hadoop job history (.jhist): the name of its form, an Avro schema, then events in JSON or binary."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from cachemgr_estimator.figures import finite, whole
from cachemgr_estimator.imports.records import PastRun, Unreadable, epoch_seconds, most_at_once

Event = dict[str, Any]
Attempt = tuple[str, float, float]
"""MAP or REDUCE, its start and its end."""
Found = tuple[int | None, str, Event]
"""An event, after its line if it has one, and its kind."""

BINARY_MARK = b"Avro-Binary"
_MAX_SCHEMA = 2**20
_NOT_WHOLE = "this is not a whole job history event"
_ENDINGS = {
    "JOB_FINISHED": "succeeded",
    "JOB_FAILED": "failed",
    "JOB_ERROR": "failed",
    "JOB_KILLED": "killed",
}


def read_jhist(file: str, lines: Iterable[str]) -> Iterator[PastRun | Unreadable]:
    return _runs(file, _json_events(file, lines))


def read_binary_jhist(file: str, stream: io.BufferedReader) -> Iterator[PastRun | Unreadable]:
    return _runs(file, _binary_events(file, stream))


def _json_events(file: str, lines: Iterable[str]) -> Iterator[Found | Unreadable]:
    for number, line in enumerate(lines, start=1):
        if not line.strip() or line.strip() == "Avro-Json":
            continue
        try:
            record = json.loads(line)
            if record["type"] != "record":
                (event,) = record["event"].values()
                yield number, record["type"], event
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            yield Unreadable(file, number, _NOT_WHOLE)


def _binary_events(file: str, stream: io.BufferedReader) -> Iterator[Found | Unreadable]:
    """Nothing marks where an event begins, so damage ends the reading."""
    import fastavro

    schema: Any = None
    count = 0
    try:
        while start := stream.peek(1)[:1]:
            if start == BINARY_MARK[:1]:  # no event starts so: it would be a negative index
                stream.readline(_MAX_SCHEMA)
                schema = fastavro.parse_schema(json.loads(stream.readline(_MAX_SCHEMA)))
                continue
            record: Any = fastavro.schemaless_reader(stream, schema, handle_unicode_errors="replace")
            count += 1
            yield None, record["type"], record["event"]
    except Exception:  # wrong bytes can make the decoder, or a decompressor, raise anything
        line, where = (1, "its schema") if schema is None else (None, f"event {count + 1:,}")
        yield Unreadable(file, line, f"the binary job history is damaged or cut short at {where}")


def _runs(file: str, events: Iterable[Found | Unreadable]) -> Iterator[PastRun | Unreadable]:
    """Several histories may follow one another, as `cat` leaves them."""
    job, last, is_damaged = _Job(), None, False
    for found in events:
        if isinstance(found, Unreadable):
            last, is_damaged = found.line, True
            yield found
            continue
        line, kind, event = found
        if kind == "JOB_SUBMITTED" and job.submitted:
            yield job.outcome(file, last)
            job = _Job()
        try:
            job.note(kind, event)
        except (KeyError, TypeError, AttributeError):
            yield Unreadable(file, line, _NOT_WHOLE)
        except ValueError as error:
            yield Unreadable(file, line, str(error))
        last = line
    if job.submitted or not is_damaged:
        yield job.outcome(file, last)


class _Job:
    def __init__(self) -> None:
        self.submitted: tuple[str, str, float] | None = None
        self._ended: tuple[str, float, int | None] | None = None
        self._starts: dict[str, float] = {}
        self._attempts: dict[str, Attempt] = {}

    def note(self, kind: str, event: Event) -> None:
        if kind == "JOB_SUBMITTED":
            self.submitted = str(event["jobid"]), str(event["jobName"] or ""), _time(event, "submitTime")
        elif kind in _ENDINGS:
            self._ended = _ENDINGS[kind], _time(event, "finishTime"), _input_bytes(event)
        elif kind.endswith("_ATTEMPT_STARTED"):
            self._starts[event["attemptId"]] = _time(event, "startTime")
        elif "_ATTEMPT_" in kind and event["attemptId"] in self._starts and event["finishTime"]:
            start = self._starts[event["attemptId"]]
            end = max(start, _time(event, "finishTime"))
            self._attempts.setdefault(event["attemptId"], (kind.partition("_")[0], start, end))

    def outcome(self, file: str, line: int | None) -> PastRun | Unreadable:
        if self.submitted is None:
            return Unreadable(file, None, "the job history has no JOB_SUBMITTED event")
        job_id, name, started = self.submitted
        if self._ended is None:
            return Unreadable(file, line, f"the history of {job_id} is cut short: it has no finish event")
        status, finished, input_bytes = self._ended
        if finished <= started and status == "succeeded":
            return Unreadable(file, line, f"the finishTime of {job_id} is not after its submitTime")
        attempts = list(self._attempts.values())
        maps, reduces = ([a for a in attempts if a[0] == kind] for kind in ("MAP", "REDUCE"))
        return PastRun(
            id=job_id,
            job=name or None,
            status=status,
            seconds=round(max(finished - started, 0), 3),
            started=started,
            input_bytes=input_bytes,
            workers=most_at_once((start, end) for _, start, end in attempts) or None,
            phases=_phases(started, finished, maps),
            slot_seconds=(_held(maps), _held(reduces)),
        )


def _time(event: Event, key: str) -> float:
    return epoch_seconds(key, finite(key, event[key]))


def _input_bytes(event: Event) -> int | None:
    """What the input format counted; for a format that counts nothing, what the maps read from HDFS."""
    for counters, name in itertools.product(
        ("mapCounters", "totalCounters"), ("BYTES_READ", "HDFS_BYTES_READ")
    ):
        for group in (event.get(counters) or {}).get("groups", ()):
            for counter in group["counts"]:
                if counter["name"] == name and counter["value"]:
                    return whole(name, counter["value"])
    return None


def _held(attempts: list[Attempt]) -> float:
    return round(sum(end - start for _, start, end in attempts), 3)


def _phases(started: float, finished: float, maps: list[Attempt]) -> dict[str, float]:
    if not maps:
        return {}
    times = [started, min(start for _, start, _ in maps), max(end for _, _, end in maps), finished]
    spans = [round(end - start, 3) for start, end in itertools.pairwise(times)]
    # Tasks are timed by their own nodes' clocks, which may disagree with the job's.
    return dict(zip(("start-up", "map", "reduce"), spans, strict=True)) if min(spans) >= 0 else {}
