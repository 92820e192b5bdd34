"""What a store of runs does. Ids and records are bytes here, as they are stored."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from cachemgr.run_record import RunRecord

MAX_CHANGES = 100_000
"""A catalog that falls further behind is built again."""


class Recorded(NamedTuple):
    new: int
    changes_before: int
    changes_after: int
    """How many changes the store has ever had. Dropping the oldest run to make room is one too."""


class Batch(NamedTuple):
    records: list[tuple[bytes, bytes | None]]
    """Ids, each with its record as it is now, or None if it has gone."""
    after: bytes
    """Where the next batch starts."""


class RunStore(Protocol):
    def record(self, runs: Sequence[RunRecord]) -> Recorded: ...

    def runs(
        self, job: str | None, writer: str | None, since: float | None, limit: int | None
    ) -> list[RunRecord]: ...

    def get(self, ids: Sequence[bytes]) -> list[RunRecord]:
        """Those that exist, in this order."""

    def mark(self) -> bytes:
        """The present, for `changes`."""

    def changes(self, mark: bytes, limit: int) -> Batch | None:
        """The next changes. None if the store cannot tell: it was replaced, or rolled back, or forgot."""

    def scan(self, after: bytes, limit: int) -> Batch:
        """Every run, roughly oldest first, from `b""` on. One that changes meanwhile may be missed."""
