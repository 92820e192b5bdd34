"""The manager: items, row tables, leases and history as one cache, embedded or behind the service."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from cachemgr.errors import UnavailableError
from cachemgr.history import History
from cachemgr.index import Entry, Index, Leases
from cachemgr.item import PACK_PREFIX, Departure, Item
from cachemgr.items.stored import Items
from cachemgr.rows.pack_item import may_be_pack, table_origin
from cachemgr.rows.row import FoundRow, Row, Terms
from cachemgr.run_record import RunRecord
from cachemgr.store.disk import DiskStore

if TYPE_CHECKING:
    from cachemgr.rows.tables import RowTables
    from cachemgr.upkeep import Pruned, Selection, Stats, Verified


def lease_pauses(seconds: float) -> Iterator[float]:
    """The pauses between a waiter's looks at a lease: short at first, and `seconds` in all."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, 0.05)


class Manager(Items):
    """Implements `ManagedCache`."""

    def __init__(
        self,
        index: Index,
        leases: Leases,
        history: History,
        store: DiskStore,
        max_size: int,
        *,
        clock: Callable[[], float] = time.time,
        foreign: bool = False,
    ) -> None:
        super().__init__(index, store, max_size, clock, foreign)
        self.history = history
        self._leases = leases
        self._rows: RowTables | None = None

    @property
    def rows(self) -> "RowTables":
        """Imported when first needed. `cached_property` would hold a lock that a fork can catch."""
        if self._rows is None:
            from cachemgr.rows.files import row_files
            from cachemgr.rows.tables import RowTables

            self._rows = RowTables(self, row_files(self.store))
        return self._rows

    def _changed(self, added: Sequence[Entry], dropped: Sequence[Entry]) -> None:
        added, dropped = ([*filter(may_be_pack, some)] for some in (added, dropped))
        if added or dropped:
            self.rows.follow(added, dropped)

    def _compact(self) -> None:
        with suppress(UnavailableError):  # It needs room to write, and evicting does not.
            self.rows.thin()

    def row_tables(self, tables: Sequence[str]) -> list[bool]:
        return self.rows.exist(tables)

    def find_rows(self, table: str, keys: Sequence[bytes], most_bytes: int) -> list[Sequence[FoundRow]]:
        return self.rows.find(table, keys, most_bytes)[0]

    def add_rows(self, table: str, terms: Terms, rows: Sequence[Row]) -> None:
        """They survive a kill from now on. Each replaces a row with its key, terms and side inputs."""
        self.rows.add(table, terms, rows)

    def share_rows(self, table: str, terms: Terms, rows: Sequence[Row]) -> None:
        self.rows.add(table, terms, rows)

    def seal_rows(self, table: str | None = None) -> list[Item]:
        """Move rows from the journal into packs. Returns the packs to upload, each to one caller only.

        These are the table's new packs, whichever process sealed them. With no table, they are those of
        the tables that were in the journal, and of those that this manager has added to.
        """
        return self.rows.seal_for_upload(table)

    def row_packs(self, table: str) -> list[Item]:
        """All of the table's packs after sealing, with those that mark rows as forgotten."""
        return self.rows.packs(table)

    def touch_rows(self, tables: Sequence[str]) -> None:
        origins = [table_origin(table) for table in dict.fromkeys(tables)]
        self.touch([entry.key for entry in self.index.find(origins, [PACK_PREFIX])])

    def keep(self, keys: Sequence[str]) -> None:
        # A seal that was killed leaves its rows in the journal too, and the next would store their pack anew.
        if any(map(may_be_pack, self.index.get(keys))):
            self._seal()
        self.keep_entries(self.index.get(keys))

    def keep_rows(self, table: str) -> None:
        self.rows.keep(table)

    def forget_rows(self, table: str, keys: Sequence[bytes]) -> int:
        return self.rows.forget(table, keys, self.clock())

    def rows_departure(self, table: str) -> Departure | None:
        """Why the table has lost rows since its last pack was stored."""
        return self.rows.departure(table)

    def _seal(self) -> None:
        """Upkeep deals in items, so rows in the journal become items first, where that can be done."""
        with suppress(UnavailableError):
            self.rows.seal()

    def page(self, selection: "Selection", after: str, limit: int) -> tuple[list[Item], str | None]:
        if not after:
            self._seal()
        return super().page(selection, after, limit)

    def stats(self) -> "Stats":
        self._seal()
        return super().stats()

    def prune(self) -> "Pruned":
        self._seal()
        return super().prune()

    def verify(self, repair: bool = False) -> "Verified":
        self._seal()
        self.rows.check()
        return super().verify(repair)

    def claim(self, keys: Sequence[str], holder: str, seconds: float) -> list[bool]:
        now = self.clock()
        return self._leases.claim(keys, holder, now, now + seconds)

    def renew(self, keys: Sequence[str], holder: str, seconds: float) -> list[bool]:
        return self._leases.renew(keys, holder, self.clock() + seconds)

    def release(self, keys: Sequence[str], holder: str) -> None:
        self._leases.release(keys, holder)

    def wait(self, keys: Sequence[str], seconds: float) -> list[str]:
        pauses = lease_pauses(seconds)
        while True:
            held = self._leases.held(keys, self.clock())
            free = [key for key in keys if key not in held]
            if free or not keys or (pause := next(pauses, None)) is None:
                return free
            time.sleep(pause)

    def record_runs(self, runs: Sequence[RunRecord]) -> int:
        return self.history.record(runs)

    def runs(
        self,
        *,
        job: str | None = None,
        writer: str | None = None,
        since: float | None = None,
        limit: int | None = None,
    ) -> list[RunRecord]:
        return self.history.runs(job, writer, since, limit)
