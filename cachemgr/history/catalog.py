"""Sums and searches of the run history. Every answer includes all that was recorded before it was asked."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from cachemgr.errors import UnavailableError
from cachemgr.history import buckets, follower
from cachemgr.history.selection import RunSelection, where
from cachemgr.history.store import RunStore
from cachemgr.history.sums import Figures, Sums
from cachemgr.index.database import Database
from cachemgr.records import text_bytes
from cachemgr.run_record import RunRecord

T = TypeVar("T")
ORDERS = ("started", "job", "seconds", "saved")
# UTF-8 never has this byte, so it sorts after whatever follows a prefix.
_PAST_PREFIX = b"\xff"


class LastRun(NamedTuple):
    id: str
    started: float
    status: str


class Catalog:
    def __init__(self, store: RunStore, folder: str) -> None:
        self._store = store
        self._folder = folder
        self._database = Database(os.path.join(folder, "catalog-v1.sqlite"), follower.create)
        self._following = threading.Lock()

    def sums(self, selection: RunSelection) -> Sums:
        return self._ask(lambda db: buckets.total(db, selection))

    def timeline(self, selection: RunSelection, step: int) -> dict[int, Figures]:
        return self._ask(lambda db: buckets.timeline(db, selection, step))

    def sums_and_days(self, selection: RunSelection) -> tuple[Sums, dict[int, Figures]]:
        """Of the same runs, whatever is recorded meanwhile."""
        return self._ask(
            lambda db: (buckets.total(db, selection), buckets.timeline(db, selection, buckets.DAY))
        )

    def span(self, selection: RunSelection) -> tuple[float, float] | None:
        """The starts of the first and the last run that count in the savings."""
        clause, values = where(selection.conditions())
        ends = (f"(SELECT {end}(started) FROM runs WHERE counted AND {clause})" for end in ("min", "max"))
        first, last = self._ask(lambda db: db.execute(f"SELECT {', '.join(ends)}", values * 2).fetchone())
        return None if first is None else (first, last)

    def latest(self, selection: RunSelection, limit: int, *, counted: bool = False) -> list[RunRecord]:
        """Newest first. `counted` leaves out those that do not count in the savings."""
        clause, values = where(selection.conditions() | {"counted AND ?": counted or None})
        query = f"SELECT id FROM runs WHERE {clause} ORDER BY started DESC, rowid DESC LIMIT ?"
        return self._records(self._ask(lambda db: db.execute(query, (*values, limit)).fetchall()))

    def last_runs(self, jobs: Iterable[str], selection: RunSelection) -> dict[str, LastRun]:
        """Each job's latest run among those selected."""
        clause, values = where(selection.conditions())
        query = f"""SELECT id, started, status FROM runs WHERE job = ? AND {clause}
            ORDER BY started DESC, rowid DESC LIMIT 1"""
        names = list(jobs)
        rows = self._ask(lambda db: [db.execute(query, (text_bytes(n), *values)).fetchone() for n in names])
        found = ((name, row) for name, row in zip(names, rows, strict=True) if row)
        return {name: LastRun(_text(run_id), at, _text(status)) for name, (run_id, at, status) in found}

    def with_id(self, start: str, selection: RunSelection, limit: int) -> list[RunRecord]:
        """Runs whose ids start so, in the order of their ids. One with just this id comes first."""
        prefix = text_bytes(start)
        # The plus keeps SQLite from preferring the index of a job, which may have most of the runs.
        others = {f"+{condition}": value for condition, value in selection.conditions().items()}
        clause, values = where({"id >= ?": prefix, "id < ?": prefix + _PAST_PREFIX} | others)
        query = f"SELECT id FROM runs WHERE {clause} ORDER BY id LIMIT ?"
        return self._records(self._ask(lambda db: db.execute(query, (*values, limit)).fetchall()))

    def search(
        self, selection: RunSelection, words: Iterable[str], status: str | None, order: str, page: slice
    ) -> tuple[list[RunRecord], int]:
        """A page of runs, and how many there are. `order` is one of `ORDERS`, after a `-` to descend.

        Each word must start the id, or occur in the job, writer, a step, a reason or the error's type.
        """
        column = ORDERS[ORDERS.index(order.removeprefix("-"))]
        direction = "DESC" if order.startswith("-") else "ASC"
        clause, values = where(selection.conditions() | {"status = ?": status and text_bytes(status)})
        for word in words:
            clause += " AND (instr(words, ?) OR instr(id, ?) = 1)"
            values += [text_bytes(word.casefold()), text_bytes(word)]
        ties = f"rowid {direction}" if column == "started" else "started DESC, rowid DESC"
        query = f"SELECT id FROM runs WHERE {clause} ORDER BY {column} {direction}, {ties} LIMIT ? OFFSET ?"

        def find(db: sqlite3.Connection) -> tuple[list[Any], int]:
            (count,) = db.execute(f"SELECT count(*) FROM runs WHERE {clause}", values).fetchone()
            return db.execute(query, (*values, page.stop - page.start, page.start)).fetchall(), count

        rows, count = self._ask(find)
        return self._records(rows), count

    def keep_up(self, changes: int) -> None:
        """A writer's share of the following. It is bounded, so no job waits for a migration."""
        if self._following.acquire(blocking=False):
            try:
                for _ in range(changes // follower.BATCH + 1):
                    if self._step():
                        break
            finally:
                self._following.release()

    def catch_up(self) -> None:
        if self._is_writable():
            with self._following:
                while not self._step():
                    pass

    def _step(self) -> bool:
        """Returns whether the catalog is up to date."""
        step = follower.next_step(self._store, self._database.read(follower.position))
        taken = step.end == step.start or self._database.write(lambda db: follower.take(db, step))
        return taken and step.is_last

    def _is_writable(self) -> bool:
        return os.access(self._folder, os.W_OK)

    def _ask(self, question: Callable[[sqlite3.Connection], T]) -> T:
        def if_whole(db: sqlite3.Connection) -> list[T]:
            with db:
                db.execute("BEGIN")
                return [question(db)] if follower.position(db).scanned is None else []

        while self._is_writable():
            self.catch_up()
            # It may have proved damaged since, or another process may be building it again.
            for answer in self._database.read(if_whole):
                return answer
        return self._ask_without_a_file(question)

    def _ask_without_a_file(self, question: Callable[[sqlite3.Connection], T]) -> T:
        """A cache that is read-only, or does not exist yet, gets a catalog that lasts for one question."""
        try:
            with closing(sqlite3.connect("")) as db:
                follower.create(db)
                while (position := follower.position(db)).scanned is not None:
                    follower.take(db, follower.next_step(self._store, position))
                return question(db)
        except sqlite3.Error as error:
            raise UnavailableError(f"cannot sum the history in a temporary file: {error}") from error

    def _records(self, rows: Iterable[tuple[bytes]]) -> list[RunRecord]:
        return self._store.get([run_id for (run_id,) in rows])


def _text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")
