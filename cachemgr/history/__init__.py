"""Run history: a store of the runs, in SQLite or Redis, and a catalog that is derived from it.

The store is precious and does little: it keeps records and notes which have changed. The catalog is an
SQLite file that follows those notes, and answers every sum and search. So recording a run stays one
small write, and both kinds of store share one implementation of the questions.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from cachemgr.errors import UnavailableError
from cachemgr.history.sqlite_store import SqliteRunStore
from cachemgr.history.store import RunStore
from cachemgr.run_record import RunRecord

if TYPE_CHECKING:
    from cachemgr.history.catalog import Catalog

# Few enough for a reader to catch up on at once, and enough that most jobs never import the catalog.
_MOST_UNCATALOGUED = 50


class History:
    """Its catalog is kept in `folder`. Any method may raise `UnavailableError`."""

    def __init__(self, store: RunStore, folder: str) -> None:
        self._store = store
        self._folder = folder

    def record(self, runs: Sequence[RunRecord]) -> int:
        """Add runs, replacing those with the same id. Returns how many were new."""
        if not runs:
            return 0
        new, before, after = self._store.record(runs)
        if before // _MOST_UNCATALOGUED != after // _MOST_UNCATALOGUED:
            with suppress(UnavailableError):  # The runs are safe, and the next reader catches up.
                self.catalog.keep_up(after - before)
        return new

    def runs(
        self, job: str | None, writer: str | None, since: float | None, limit: int | None
    ) -> list[RunRecord]:
        """Newest first."""
        return self._store.runs(job, writer, since, limit)

    @cached_property
    def catalog(self) -> "Catalog":
        from cachemgr.history.catalog import Catalog

        return Catalog(self._store, self._folder)


def open_history(folder: str) -> History:
    return History(SqliteRunStore(os.path.join(folder, "history.sqlite")), folder)
