"""A Spark event log: one JSON event a line. An application is one run."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from cachemgr_estimator.figures import finite, whole
from cachemgr_estimator.imports.records import PastRun, Unreadable, epoch_seconds, most_at_once

Event = dict[str, Any]

_KIND = re.compile(r'"Event"\s*:\s*"(?:SparkListener)?([^"]*)"')
_EARLIEST = 10**11  # in 1973; a smaller time is in seconds
# Most of a log's bytes are in other events, such as query plans, which need not be parsed.
_WANTED = {"ApplicationStart", "ApplicationEnd", "ExecutorAdded", "ExecutorRemoved", "TaskEnd", "JobEnd"}


def is_event(line: str) -> bool:
    return line.startswith("{") and bool(
        re.search(r'"Event"\s*:\s*"(SparkListener|org\.apache\.spark)', line)
    )


def read_event_log(file: str, lines: Iterable[str]) -> Iterator[PastRun | Unreadable]:
    """Several logs may follow one another, as `cat` leaves them."""
    application, last = _Application(), 0
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        kind = found[1] if (found := _KIND.search(line)) else None
        if (kind == "LogStart" and application.ended) or (kind == "ApplicationStart" and application.began):
            yield application.outcome(file, last)
            application = _Application()
        try:
            if kind in _WANTED or kind is None:
                application.note(kind, json.loads(line))
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError, RecursionError):
            yield Unreadable(file, number, "this is not a whole Spark event")
        except ValueError as error:
            yield Unreadable(file, number, str(error))
        last = number
    yield application.outcome(file, last)


class _Application:
    def __init__(self) -> None:
        self.began: tuple[str, str, float] | None = None
        self.ended: tuple[float, bool] | None = None
        self._last_job = (-1, "succeeded")
        self._cores: dict[str, int] = {}
        self._most_cores = 0
        self._attempts: list[tuple[float, float]] = []
        self._bytes_read: dict[tuple[int, int], int] = {}

    def note(self, kind: str | None, event: Event) -> None:
        match kind:
            case "ApplicationStart":
                name, started = str(event["App Name"] or ""), _time(event, "Timestamp")
                identity = [
                    event.get("App ID") or f"{name}-{event['Timestamp']}",
                    event.get("App Attempt ID"),
                ]
                self.began = "_".join(map(str, filter(None, identity))), name, started
            case "ApplicationEnd":
                self.ended = _time(event, "Timestamp"), bool(event.get("ExitCode"))
            case "ExecutorAdded":
                cores = whole("Total Cores", event["Executor Info"]["Total Cores"], least=0)
                self._cores[event["Executor ID"]] = cores
                self._most_cores = max(self._most_cores, sum(self._cores.values()))
            case "ExecutorRemoved":
                self._cores.pop(event["Executor ID"], None)
            case "TaskEnd":
                self._note_task(event)
            case "JobEnd":
                self._last_job = max(self._last_job, (event["Job ID"], _job_status(event["Job Result"])))
            case _:
                raise KeyError("Event")

    def _note_task(self, event: Event) -> None:
        task = event["Task Info"]
        if task["Finish Time"]:
            self._attempts.append((_time(task, "Launch Time"), _time(task, "Finish Time")))
        if event["Task End Reason"]["Reason"] == "Success":
            read = ((event.get("Task Metrics") or {}).get("Input Metrics") or {}).get("Bytes Read", 0)
            # A retried stage numbers its tasks afresh, and only newer logs give the partition.
            partition = task.get("Partition ID", task["Index"])
            self._bytes_read.setdefault((event["Stage ID"], partition), whole("Bytes Read", read, least=0))

    def outcome(self, file: str, line: int) -> PastRun | Unreadable:
        if self.began is None:
            return Unreadable(file, None, "the Spark log has no start event; is its first file missing?")
        identity, name, started = self.began
        if self.ended is None:
            return Unreadable(file, line, f"the log of {identity} is cut short, or it is still running")
        finished, exited_badly = self.ended
        if finished <= started:
            return Unreadable(file, line, f"{identity} does not end after it starts")
        # A task is marked finished just after its core has taken the next, so tasks overlap too much.
        at_once = most_at_once(self._attempts)
        return PastRun(
            id=identity,
            job=name or None,
            status="failed" if exited_badly else self._last_job[1],
            seconds=round(finished - started, 3),
            started=started,
            input_bytes=sum(self._bytes_read.values()) or None,
            workers=min(at_once, self._most_cores or at_once) or None,
        )


def _time(event: Event, key: str) -> float:
    if finite(key, event[key]) < _EARLIEST:
        raise ValueError(f"{key} must be a time in milliseconds since 1970, not {event[key]}")
    return epoch_seconds(key, event[key])


def _job_status(result: Event) -> str:
    """A driver that dies of a failed job often leaves no exit code, so its last job speaks for it."""
    if result["Result"] == "JobSucceeded":
        return "succeeded"
    message = (result.get("Exception") or {}).get("Message") or ""
    if "Adaptive query execution" in message:  # it cancels the stages that a new plan does not need
        return "succeeded"
    return "killed" if re.match(r"(\[\w+\] )?Job \d+ cancelled", message) else "failed"
