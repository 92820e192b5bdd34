"""What the readers yield."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from unicodedata import normalize

LATEST_TIME = 253_402_214_400
"""The end of the year 9999, past which a time cannot be shown."""


@dataclass(frozen=True)
class PastRun:
    """`id` is the same each time the run is read. Times are in seconds."""

    id: str
    job: str | None
    status: str
    seconds: float
    started: float | None = None
    input_bytes: int | None = None
    workers: int | None = None
    phases: dict[str, float] = field(default_factory=dict)
    slot_seconds: tuple[float, float] | None = None
    """Held by map tasks and by reduce tasks; `capacity` counts the cluster's slots likewise."""
    capacity: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        """A name that looks like the one that people will type is that name."""
        if self.job:
            object.__setattr__(self, "job", normalize("NFC", self.job).replace("\N{NO-BREAK SPACE}", " "))


@dataclass(frozen=True)
class Unreadable:
    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.reason}"


def status_of(word: str) -> str:
    for status, words in {
        "succeeded": ("succeeded", "success", "successful", "ok", "finished", "completed", "done"),
        "failed": ("failed", "failure", "error"),
        "killed": ("killed", "cancelled", "canceled", "aborted"),
    }.items():
        if word.strip().lower() in words:
            return status
    raise ValueError(f"status must be succeeded, failed or killed, not {word!r}")


def epoch_seconds(field: str, milliseconds: float) -> float:
    if not 0 < milliseconds < LATEST_TIME * 1000:
        raise ValueError(f"{field} must be a time in milliseconds since 1970, not {milliseconds}")
    return milliseconds / 1000


def most_at_once(spans: Iterable[tuple[float, float]]) -> int:
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in changes), default=0)
