"""Which runs a question is about."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from cachemgr.errors import InputError
from cachemgr.records import text_bytes
from cachemgr.run_record import LAST_DATE
from cachemgr_estimator.units import parse_duration

# Longer than 31 years: no one means that as a duration.
_LEAST_EPOCH = 1e9


@dataclass(frozen=True)
class RunSelection:
    """Runs that meet every condition given."""

    job: str | None = None
    writer: str | None = None
    since: float | None = None
    until: float | None = None
    """Runs that started at this moment are left out."""

    def names(self) -> dict[str, object]:
        """The job and the writer, as conditions for `where`."""
        names = {"job = ?": self.job, "writer = ?": self.writer}
        return {condition: text_bytes(name) for condition, name in names.items() if name is not None}

    def conditions(self) -> dict[str, object]:
        return self.names() | {"started >= ?": self.since, "started < ?": self.until}


def where(conditions: dict[str, object]) -> tuple[str, list[object]]:
    """SQL and its parameters, for those conditions that have a value."""
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " AND ".join(given) or "1", list(given.values())


def start_of(since: str) -> float:
    """Epoch seconds, from a duration before now, a date (UTC unless it has an offset) or epoch seconds."""
    if "-" in since:
        with suppress(ValueError):
            moment = datetime.fromisoformat(since.strip())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        seconds = parse_duration(since)
    except ValueError:
        raise InputError(f"since must be a time such as 7d, 12h or 2024-05-01, not {since!r}") from None
    is_epoch = seconds >= _LEAST_EPOCH and since.strip()[-1].isdigit()
    if is_epoch and seconds >= LAST_DATE:
        raise InputError(f"since must be in seconds since 1970, not milliseconds: {since!r}")
    return seconds if is_epoch else max(time.time() - seconds, 0.0)
