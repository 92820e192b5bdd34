"""The leaves that wait before a step by row: which of their records have answers, and which need a call."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import field
from itertools import chain as concatenated
from typing import Any, NamedTuple

from cachemgr.quick_classes import quick_dataclass
from cachemgr.rows.row import FoundRow
from cachemgr_client.codec import Unreadable
from cachemgr_client.data.answers import Computed, Filled, provenance_of_rows
from cachemgr_client.data.pieces import Piece
from cachemgr_client.data.places import located, split_at
from cachemgr_client.data.provenance import Provenance
from cachemgr_client.graph.keys import rows_lease
from cachemgr_client.graph.stages import Chain
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.scheduler.answer_spool import AnswerSpool
from cachemgr_client.scheduler.loop import Promise
from cachemgr_client.scheduler.state import RunState
from cachemgr_client.sources import Split
from cachemgr_client.tasks import Pause
from cachemgr_client.worker.calls import decoded
from cachemgr_client.worker.waiting import keys_in, places_in

_MOST_OPEN_RECORDS = 200_000
_MOST_AWAITED = 200
_FIRST_LOOKUP_KEYS, _MOST_LOOKUP_KEYS, _LOOKUP_BYTES = 256, 4096, 16 * 1024**2


class Arrival(NamedTuple):
    chain: Chain
    splits: Sequence[Split]
    pause: Pause
    answered: Promise[tuple[list[Piece], Provenance]]
    more_may_come: bool = False
    """A limit asks for a few records at a time, and later steps may drop some."""

    @property
    def records(self) -> int:
        return sum(piece.records for piece in self.pause.records)

    def place_of(self, at: int) -> str:
        if not (self.chain.feed.source and self.splits):
            return ""
        place = places_in(self.pause.index)[at]
        return located(self.chain.feed.source, *split_at(self.splits, self.pause.starts, place))


@quick_dataclass(eq=False)
class OpenLeaf:
    arrival: Arrival
    number: int
    lease: str | None
    answers: list[Any]
    missing: int = 0
    subjects: list[Any] = field(default_factory=list)
    found: list[FoundRow] = field(default_factory=list)
    computed: list[Computed] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)


@quick_dataclass(eq=False, slots=True)
class MissingRow:
    key: bytes | None
    waiters: list[tuple[OpenLeaf, int]]
    """The first is the record that the function is given. The others are equal to it."""


class OpenLeaves:
    """Two runs at once share the work by leases: on each leaf or, where rows are paid for, on each row."""

    def __init__(self, state: RunState, step: Step) -> None:
        self._state = state
        self._step = step
        self._leases = state.session.leases
        self._operator = operator_class(step)(step, state.context.tools)
        self.table = table = state.table(step)
        held = state.context.setups[step.id].facts.untracked and not step.accepts_untracked
        self.merges_equals = table is not None and not held
        """Whether equal records are computed once. A step that may answer otherwise is asked for each."""
        self._leases_rows = table is not None and step.options.keep and state.session.policy.reads
        self.arrivals: deque[Arrival] = deque()
        self.queue: deque[MissingRow] = deque()
        self.admitted = self.reused = 0
        self.used_rows = False
        self._refused: list[tuple[str, Arrival]] = []
        self._open: deque[OpenLeaf] = deque()
        self._opened = self._open_records = 0
        self._pending: dict[bytes, MissingRow] = {}
        self._claimed: list[MissingRow] = []
        self._deferred: list[MissingRow] = []
        self._spool = AnswerSpool(state.scratch)
        self._lookup_keys = _FIRST_LOOKUP_KEYS

    @property
    def done(self) -> bool:
        return not (self.arrivals or self._refused or self._open)

    @property
    def _is_full(self) -> bool:
        return len(self._open) > 1 and self._open_records > _MOST_OPEN_RECORDS

    def find(self, keys: Sequence[bytes | None]) -> list[FoundRow | None]:
        state = self._state
        if self.table is None or self._step.id in state.planner.rates.changes:
            return [None] * len(keys)
        distinct = list(dict.fromkeys(filter(None, keys)))
        rows = self.table.find(distinct, state.planner.validity, state.log.metrics)
        if state.job.classes:  # under a `version`, a class may have changed since
            rows = [row if row and self._is_readable(row) else None for row in rows]
        if len(distinct) == len(keys):
            return rows
        by_key: dict[bytes | None, FoundRow | None] = dict(zip(distinct, rows, strict=True))
        return list(map(by_key.get, keys))

    def find_each(self, keys: Sequence[bytes | None]) -> Iterator[FoundRow | None]:
        """As many at a time as the size of the answers allows."""
        done = 0
        while rows := self.find(keys[done : done + self._lookup_keys]):
            size = sum([len(row.value) for row in rows if row])
            fitting = len(rows) * _LOOKUP_BYTES // (size + 1) + 1
            self._lookup_keys = min(fitting, 2 * self._lookup_keys, _MOST_LOOKUP_KEYS)
            done += len(rows)
            yield from rows

    def _is_readable(self, row: FoundRow) -> bool:
        try:
            decoded(row.value, self._state.context.tools)
        except Unreadable:
            return False
        return True

    def admit(self) -> bool:
        """Open the next leaf, and look its records up. False if none can be opened now."""
        if not self.arrivals and self._refused:
            free = set(self._leases.wait([key for key, _ in self._refused[:_MOST_AWAITED]], 0.0))
            self.arrivals += (arrival for key, arrival in self._refused if key in free)
            self._refused = [(key, arrival) for key, arrival in self._refused if key not in free]
        if not self.arrivals or self._is_full:
            return False
        arrival, lease = self.arrivals.popleft(), None
        keys = keys_in(arrival.pause.index)
        if self.table and self.merges_equals and not self._leases_rows and self._state.session.policy.reads:
            lease = rows_lease(self.table.name, b"".join(filter(None, keys)))
            if not self._leases.claim([lease])[0]:
                self._refused.append((lease, arrival))
                return True
        self._opened, self.admitted = self._opened + 1, self.admitted + len(keys)
        self._open_records += len(keys)
        self._open.append(leaf := OpenLeaf(arrival, self._opened, lease, [None] * len(keys)))
        self._look_up(leaf, keys, arrival.pause.head or Filled())
        return True

    def _look_up(self, leaf: OpenLeaf, keys: list[bytes | None], head: Filled) -> None:
        done = len(head.rows)
        leaf.answers[:done], leaf.computed = [row.answer for row in head.rows], list(head.rows)
        leaf.provenance.add(head.shared)
        for at, row in enumerate(self.find_each(keys[done:]), done):
            key = keys[at] if self.merges_equals else None
            if row:
                leaf.answers[at] = answer = self._spool.put(row.value)
                leaf.found.append(row if answer is row.value else row._replace(value=b""))
            elif key in self._pending:
                self._pending[key].waiters.append((leaf, at))
            else:
                self.queue.append(missing := MissingRow(keys[at], [(leaf, at)]))
                if key:
                    self._pending[key] = missing
        leaf.missing = len(keys) - done - len(leaf.found)
        self.reused += len(leaf.found)
        self.used_rows |= bool(leaf.found)

    def take(self, size: int, slots: int) -> list[MissingRow]:
        """The rows for the next fill. It is short only if no other leaf can be opened to make it up."""
        if self._deferred and not self.queue:
            free = set(self._leases.wait(self._lease_keys(self._deferred[:_MOST_AWAITED]), 0.0))
            keyed = list(zip(self._deferred, self._lease_keys(self._deferred), strict=True))
            self.queue += (row for row, key in keyed if key in free)
            self._deferred = [row for row, key in keyed if key not in free]
        while self.queue and len(self._claimed) < size:
            wanted = size * (slots if self._leases_rows else 1) - len(self._claimed)
            self._claimed += self._claim([self.queue.popleft() for _ in range(min(wanted, len(self.queue)))])
        if len(self._claimed) < size and self.arrivals and not self._is_full:
            return []
        rows, self._claimed = self._claimed[:size], self._claimed[size:]
        return rows

    def _lease_keys(self, rows: list[MissingRow]) -> list[str]:
        table = self.table if self._leases_rows else None
        return [rows_lease(table.name, row.key or b"") for row in rows] if table else []

    def _claim(self, rows: list[MissingRow]) -> list[MissingRow]:
        """Those that this run is to pay for. Another may be making the call, or have just made it."""
        if not self._leases_rows:
            return rows
        granted = self._leases.claim(self._lease_keys(rows))
        self._deferred += (row for row, ours in zip(rows, granted, strict=True) if not ours)
        rows = [row for row, ours in zip(rows, granted, strict=True) if ours]
        found = list(zip(rows, self.find([row.key for row in rows]), strict=True))
        for row, stored in found:
            if stored:
                self._pending.pop(row.key or b"", None)
                self.reused += len(row.waiters)
                answer = self._spool.put(stored.value)
                for leaf, at in row.waiters:
                    leaf.answers[at], leaf.missing = answer, leaf.missing - 1
                    leaf.found.append(stored._replace(value=b""))
        self._leases.finish(self._lease_keys([row for row, stored in found if stored]), ())
        return [row for row, stored in found if not stored]

    def subject_of(self, row: MissingRow) -> Any:
        leaf, at = row.waiters[0]
        if not leaf.subjects:
            batches = self._state.context.tools.batches(leaf.arrival.pause.records)
            leaf.subjects = list(concatenated.from_iterable(map(self._operator.subjects, batches)))
        return leaf.subjects[at]

    def answer(self, rows: list[MissingRow], filled: Filled) -> None:
        """After the answers are stored. There may be fewer of them than rows."""
        if self._leases_rows and self.table:
            self.table.flush()
            self._leases.finish(self._lease_keys(rows), ())
        leaves, again = set(), list[MissingRow]()
        for row, computed in zip(rows, filled.rows, strict=False):
            self._pending.pop(row.key or b"", None)
            served = row.waiters if self.merges_equals else row.waiters[:1]
            answer = self._spool.put(computed.answer)
            for leaf, at in served:
                leaf.answers[at], leaf.missing = answer, leaf.missing - 1
                leaf.computed.append(computed if answer is computed.answer else computed._replace(answer=b""))
                leaves.add(leaf)
            self.reused += len(served) - 1
            again += (MissingRow(row.key, [each]) for each in row.waiters[len(served) :])
        if again:
            self._ask_for_each(again)
        for leaf in leaves:
            leaf.provenance.add(filled.shared)

    def stop_merging(self) -> None:
        if self.merges_equals:
            self.merges_equals = False
            self._ask_for_each([])

    def _ask_for_each(self, more: list[MissingRow]) -> None:
        """Queue every waiting record for a call of its own, in the order of the input."""
        rows = [MissingRow(row.key, [each]) for row in (*more, *self.queue) for each in row.waiters]
        self.queue = deque(sorted(rows, key=lambda row: (row.waiters[0][0].number, row.waiters[0][1])))

    def release(self) -> None:
        """Resume the leaves that have all their answers, in order, so that later steps see them in order."""
        while self._open and not self._open[0].missing:
            leaf = self._open.popleft()
            self._open_records -= len(leaf.answers)
            provenance = leaf.provenance.add(provenance_of_rows(self._step.id, leaf.computed))
            provenance.side_inputs |= frozenset(self._state.context.spec.declared[self._step.id])
            if self.table:
                self.table.inherit(provenance, leaf.found)
            if self.table and leaf.lease:
                self.table.flush()
                self._leases.finish([leaf.lease], ())
            leaf.arrival.answered.set((self._spool.pieces(leaf.answers), provenance))
        if not self._open:
            self._spool.clear()

    def close(self) -> None:
        self._spool.clear()

    def give_up_leases(self) -> None:
        held, claimed, self._claimed = [leaf.lease for leaf in self._open if leaf.lease], self._claimed, []
        self.queue.extendleft(reversed(claimed))
        if self.table:
            self.table.flush()
        self._leases.finish([*held, *self._lease_keys(claimed)], ())
