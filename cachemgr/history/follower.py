"""Bringing a catalog's tables up to date with its store, a batch at a time.

Each batch is one short transaction that also notes how far it got. So any number of processes may follow
at once, and one that is killed loses nothing. A migration is the same work: a catalog that starts empty.
"""

import json
from contextlib import suppress
from sqlite3 import Connection
from typing import Any, NamedTuple

from cachemgr.history import buckets
from cachemgr.history.store import Batch, RunStore
from cachemgr.history.sums import encode, negated, overall, sums_of
from cachemgr.index.database import select_in
from cachemgr.records import readable_runs, text_bytes
from cachemgr.run_record import LAST_DATE, RunRecord

BATCH = 1000


class Position(NamedTuple):
    mark: bytes | None
    """The store's last change that has been applied. None in a new catalog."""
    scanned: bytes | None
    """How far the runs from before that have been read. None once all have."""


Entry = tuple[buckets.Change, tuple[Any, ...]]
"""What a run adds to the buckets, and its row."""


class Step(NamedTuple):
    start: Position
    end: Position
    runs: dict[bytes, Entry | None]
    """By id, with None for one that has gone."""
    afresh: bool = False
    is_last: bool = False


def create(db: Connection) -> None:
    db.execute("""CREATE TABLE runs (id BLOB PRIMARY KEY, started REAL, job BLOB, writer BLOB, status BLOB,
        counted INT, seconds REAL, saved REAL, words BLOB, sums TEXT)""")
    db.execute("CREATE INDEX by_start ON runs (started)")
    db.execute("CREATE INDEX by_job ON runs (job, started)")
    db.execute("CREATE INDEX counted_by_start ON runs (started) WHERE counted")
    db.execute("CREATE TABLE position AS SELECT NULL AS mark, x'' AS scanned")
    buckets.create(db)


def position(db: Connection) -> Position:
    return Position(*db.execute("SELECT mark, scanned FROM position").fetchone())


def next_step(store: RunStore, start: Position) -> Step:
    if start.mark is not None and start.scanned is not None:
        batch = store.scan(start.scanned, BATCH)
        return Step(start, Position(start.mark, batch.after if batch.records else None), _entries(batch))
    if start.mark is not None and (changed := store.changes(start.mark, BATCH)):
        is_last = len(changed.records) < BATCH
        return Step(start, Position(changed.after, None), _entries(changed), is_last=is_last)
    return Step(start, Position(store.mark(), b""), {}, afresh=True)


def take(db: Connection, step: Step) -> bool:
    """False if another follower has moved on meanwhile."""
    if position(db) != step.start:
        return False
    if step.afresh:
        db.execute("DELETE FROM runs")
        db.execute("DELETE FROM buckets")
    former = select_in(db, "SELECT id, started, job, writer, sums FROM runs WHERE id IN ({})", [*step.runs])
    entries = [entry for entry in step.runs.values() if entry]
    db.executemany("DELETE FROM runs WHERE id = ?", [row[:1] for row in former])
    db.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", [row for _, row in entries])
    undone = [buckets.Change(at, job, by, negated(json.loads(sums))) for _, at, job, by, sums in former]
    buckets.apply(db, undone + [change for change, _ in entries])
    db.execute("UPDATE position SET mark = ?, scanned = ?", step.end)
    return True


def _entries(batch: Batch) -> dict[bytes, Entry | None]:
    entries: dict[bytes, Entry | None] = {}
    for run_id, record in batch.records:
        entries[run_id] = None
        for run in readable_runs([record] if record else []):
            with suppress(TypeError, AttributeError):  # Damage that still decodes.
                entries[run_id] = _entry(run_id, run)
    return entries


def _entry(run_id: bytes, run: RunRecord) -> Entry:
    started = run.started if 0 <= run.started < LAST_DATE else 0.0
    change = buckets.Change(started, text_bytes(run.job), text_bytes(run.writer), sums_of(run))
    figures = overall(change.sums)
    names = [run.job, run.writer, run.error.type if run.error else "", *run.avoided_by_operation]
    names += [*(step.name for step in run.steps), *(reason.kind for reason in run.reasons)]
    words = "\n".join(dict.fromkeys(names)).casefold()
    facts = text_bytes(run.status), figures.runs, float(run.seconds), figures.saved_seconds
    return change, (run_id, *change[:3], *facts, text_bytes(words), encode(change.sums))
