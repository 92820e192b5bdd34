"""The protocol that a manager speaks, whether it is in this process or behind HTTP."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from cachemgr.description import Operation
from cachemgr.item import Departure, Item
from cachemgr.rows.row import FoundRow, Row, Terms
from cachemgr.run_record import RunRecord

if TYPE_CHECKING:
    from cachemgr.upkeep import Pruned, Selection, Stats, Verified

MAX_LOOKUP_ORIGINS = 10_000


class Cache(Protocol):
    """Any method may raise `UnavailableError`."""

    def lookup(self, origins: Sequence[str], operations: Sequence[Operation]) -> list[list[Item]]:
        """For each origin, the unexpired items whose operations are a prefix of these, longest first."""

    def departures(self, description_keys: Sequence[str]) -> dict[str, Departure]:
        """What became of those descriptions' items that have expired, been evicted or been damaged."""

    def read(self, item: Item) -> bytes:
        """The verified bytes, or `MissingItemError`; a missing or damaged item leaves the index."""

    def publish(self, entries: Sequence[tuple[Item, bytes]]) -> list[bool]:
        """Store or replace items. False for one that the size limit leaves no room for."""

    def touch(self, keys: Sequence[str]) -> None:
        """Count a use of each item, which also shields it from the next evictions."""

    def keep(self, keys: Sequence[str]) -> None:
        """Make these items or packs `keep=True`."""

    def row_tables(self, tables: Sequence[str]) -> list[bool]:
        """Whether each has any rows."""

    def find_rows(self, table: str, keys: Sequence[bytes], most_bytes: int) -> list[Sequence[FoundRow]]:
        """For each key its variants, newest first. Damage is a miss.

        Expired rows that are still stored come last, to explain a miss: the caller checks `Terms.expiry`.
        The list ends early, after at least one key, once the values pass `most_bytes`.
        """

    def share_rows(self, table: str, terms: Terms, rows: Sequence[Row]) -> None:
        """Store a few rows, so that every user of this cache finds them at once."""

    def touch_rows(self, tables: Sequence[str]) -> None:
        """Count a use of the tables' packs."""

    def keep_rows(self, table: str) -> None:
        """Make all the rows that the table has now `keep=True`."""

    def forget_rows(self, table: str, keys: Sequence[bytes]) -> int:
        """Remove every variant for good. Returns how many of the keys had one."""

    def claim(self, keys: Sequence[str], holder: str, seconds: float) -> list[bool]:
        """Take the leases on these description keys that are free, expired or already the holder's."""

    def renew(self, keys: Sequence[str], holder: str, seconds: float) -> list[bool]: ...

    def release(self, keys: Sequence[str], holder: str) -> None: ...

    def wait(self, keys: Sequence[str], seconds: float) -> list[str]:
        """Block until one of these leases has ended, or the time has passed. Returns the free keys."""

    def items(self, selection: "Selection") -> Iterator[Item]: ...

    def remove(self, keys: Sequence[str]) -> int: ...

    def record_runs(self, runs: Sequence[RunRecord]) -> int:
        """Add runs to the history, replacing those with the same id. Returns how many were new."""

    def runs(
        self,
        *,
        job: str | None = None,
        writer: str | None = None,
        since: float | None = None,
        limit: int | None = None,
    ) -> list[RunRecord]:
        """Newest first."""


class ManagedCache(Cache, Protocol):
    """A cache with its upkeep."""

    def stats(self) -> "Stats": ...

    def prune(self) -> "Pruned":
        """Remove expired items and what killed writers left, and evict down to the size limit."""

    def verify(self, repair: bool = False) -> "Verified":
        """Check every item's bytes. `repair` removes the damaged ones."""


class Memo(Protocol):
    """Small facts that this host remembers to save time. It may forget any, and never raises."""

    def get(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, entries: dict[str, bytes]) -> None: ...
