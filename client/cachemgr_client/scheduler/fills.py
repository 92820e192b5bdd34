"""Answer the records that wait before a step by row: from its table, or by calling it for what is missing.

The driver owns this for the whole run. So a costly split is spread over all workers, equal records are
computed once, batches fill across files, Dask needs no server, and limits on calls have one keeper.
"""

import math
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain as concatenated
from typing import Any, NamedTuple

from cachemgr.errors import CacheError, InputError
from cachemgr.rows.row import FoundRow
from cachemgr.run_record import Reason
from cachemgr_client.codec import Unreadable
from cachemgr_client.data import notices
from cachemgr_client.data.answers import FAILED, Computed, Filled, LiveAnswer, provenance_of_rows
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.pieces import Piece
from cachemgr_client.data.places import located, split_at
from cachemgr_client.data.provenance import Provenance
from cachemgr_client.graph.keys import rows_lease
from cachemgr_client.graph.stages import Chain
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.planning.causes import of_departure
from cachemgr_client.printable import printable
from cachemgr_client.scheduler.dispatch import (
    REMOTE_UNIT_SECONDS,
    UNIT_SECONDS,
    WORK_PER_CHECK,
    Group,
    Ticket,
)
from cachemgr_client.scheduler.loop import Promise
from cachemgr_client.scheduler.state import RunState, changed_too_late
from cachemgr_client.sources import Split
from cachemgr_client.tasks import FillTask, Pause
from cachemgr_client.worker.calls import check_state, decoded
from cachemgr_client.worker.errors import blame
from cachemgr_client.worker.waiting import keys_in, packed_answers, places_in
from cachemgr_estimator.rates import Work

_MOST_OPEN_RECORDS = 200_000
_MOST_FILL_RECORDS = 4096
_MOST_AWAITED = 200


class Arrival(NamedTuple):
    chain: Chain
    splits: Sequence[Split]
    pause: Pause
    answered: Promise[tuple[Piece, Provenance]]

    @property
    def records(self) -> int:
        return sum(piece.records for piece in self.pause.records)


@dataclass(eq=False)
class _Open:
    """A leaf whose answers are being gathered."""

    arrival: Arrival
    number: int
    lease: str | None
    answers: list[Any]
    missing: int = 0
    subjects: list[Any] = field(default_factory=list)
    found: list[FoundRow] = field(default_factory=list)
    computed: list[Computed] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)


@dataclass(eq=False, slots=True)
class _Call:
    key: bytes | None
    waiters: list[tuple[_Open, int]]
    """The first is the record that the function is given. The others are equal to it."""


class Fillers:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._by_step: dict[Step, Filler] = {}

    async def fill(self, step: Step, arrivals: list[Arrival]) -> None:
        if step not in self._by_step:
            self._by_step[step] = Filler(self._state, step)
        await self._by_step[step].fill(arrivals)

    def rest(self) -> None:
        """Before the caller gets control for who knows how long: store what is in flight, and hold no lease."""
        if self._by_step:
            self._state.dispatcher.settle_calls(wait=True)
            for filler in self._by_step.values():
                filler.release_leases()

    def stop_calling(self) -> None:
        for filler in self._by_step.values():
            filler.stop_calling()

    def close(self) -> None:
        for filler in self._by_step.values():
            filler.close()


class Filler:
    def __init__(self, state: RunState, step: Step) -> None:
        self._state = state
        self._step = step
        self._table = state.table(step)
        self._leases = state.session.leases
        self._operator = operator_class(step)(step, state.context.tools)
        self._group = Group()
        self._concurrent: Any = None
        self._arrivals: deque[Arrival] = deque()
        self._refused: list[tuple[str, Arrival]] = []
        self._open: deque[_Open] = deque()
        self._opened = self._admitted = self._open_records = 0
        self._queue: deque[_Call] = deque()
        self._claimed: list[_Call] = []
        self._deferred: list[_Call] = []
        self._pending: dict[bytes, _Call] = {}
        self._in_flight = 0
        self._errors: list[tuple[tuple[int, int], BaseException, _Open]] = []
        self._pumping = self._proven = self._announced = self._used_rows = False
        self._in_driver = step.id in state.modes.ordered or state.in_driver([step])
        self._paid = step.options.keep or step.options.paces
        held = state.context.setups[step.id].facts.untracked and not step.accepts_untracked
        self._merges_equals = self._table is not None and not held
        self._leases_rows = self._table is not None and step.options.keep and state.session.policy.reads
        self._work = Work()
        self._check_seconds = 0.0
        self._total = self._reused = self._failed = 0
        self._to_call: int | None = None

    async def fill(self, arrivals: list[Arrival]) -> None:
        for arrival in arrivals:
            self._total += arrival.records
            if head := arrival.pause.head:
                self._enter(keys_in(arrival.pause.index), head)
        if self._paid:
            self._announce(arrivals)
        self._arrivals += arrivals
        if self._pumping:
            return
        self._pumping = True
        while self._arrivals or self._refused or self._open:
            stopping = bool(self._errors) or self._state.dispatcher.failing
            admitted = not stopping and self._admit()
            if not stopping:
                self._send()
            self._release()
            if self._errors and not self._in_flight:
                self._raise_earliest()
            self._show_progress()
            await self._state.tick(hurry=admitted)
        self._pumping = False
        self._explain()

    def _announce(self, arrivals: list[Arrival]) -> None:
        """Say what the step will cost before it costs anything."""
        missing, unkeyed = set[bytes](), 0
        for arrival in arrivals:
            keys = keys_in(arrival.pause.index)[len(arrival.pause.head.rows) if arrival.pause.head else 0 :]
            absent = [key for key, row in zip(keys, self._find(keys), strict=True) if row is None]
            unkeyed += absent.count(None) if self._merges_equals else len(absent)
            missing.update(filter(None, absent) if self._merges_equals else ())
            if self._table and self._step.options.keep and None in absent:
                why = "some of its records cannot be digested. Give it plain data"
                self._state.log.note(notices.cannot_be_kept(self._step.label, why))
        self._to_call = (self._to_call or 0) + len(missing) + unkeyed
        calls = math.ceil((len(missing) + unkeyed) / (self._step.batch or 1))
        if calls and not self._announced and sys.stderr:
            self._announced = True
            most = self._step.options.max_calls
            limit = f", but stops at max_calls={most:,}" if most is not None and most < calls else ""
            noun, total = "call" if calls == 1 else "calls", sum(arrival.records for arrival in arrivals)
            line = f"{self._step.label}: at most {calls:,} {noun} to make, for {total:,} records{limit}"
            print(printable(line), file=sys.stderr, flush=True)

    def _find(self, keys: list[bytes | None]) -> list[FoundRow | None]:
        state, table = self._state, self._table
        if table is None or self._step.id in state.planner.rates.changes:
            return [None] * len(keys)
        distinct = list(dict.fromkeys(filter(None, keys)))
        rows = table.find(distinct, state.planner.validity, state.log.metrics)
        if state.job.classes:  # under a `version`, a class may have changed since
            rows = [row if row and self._is_readable(row) else None for row in rows]
        return (
            rows
            if len(distinct) == len(keys)
            else list(map(dict(zip(distinct, rows, strict=True)).get, keys))
        )  # type: ignore[arg-type]

    def _is_readable(self, row: FoundRow) -> bool:
        try:
            decoded(row.value, self._state.context.tools)
        except Unreadable:
            return False
        return True

    def _admit(self) -> bool:
        """Open the next leaf, if more calls are wanted."""
        if len(self._queue) >= 2 * self._slots * self._fill_size or self._is_full:
            return False
        if not self._arrivals and self._refused:
            free = set(self._leases.wait([key for key, _ in self._refused[:_MOST_AWAITED]], 0.0))
            self._arrivals += (arrival for key, arrival in self._refused if key in free)
            self._refused = [(key, arrival) for key, arrival in self._refused if key not in free]
        if not self._arrivals:
            return False
        arrival = self._arrivals.popleft()
        keys, head = keys_in(arrival.pause.index), arrival.pause.head
        lease = None
        if self._merges_equals and self._table and not self._leases_rows and self._state.session.policy.reads:
            lease = rows_lease(self._table.name, b"".join(filter(None, keys)))
            if not self._leases.claim([lease])[0]:
                self._refused.append((lease, arrival))
                return True
        self._opened, self._admitted = self._opened + 1, self._admitted + len(keys)
        self._open_records += len(keys)
        self._open.append(leaf := _Open(arrival, self._opened, lease, [None] * len(keys)))
        done = len(head.rows) if head else 0
        if head:
            leaf.answers[:done], leaf.computed = [row.answer for row in head.rows], list(head.rows)
            leaf.provenance.add(head.shared)
        for at, row in enumerate(self._find(keys[done:]), done):
            if row:
                leaf.answers[at] = row.value
                leaf.found.append(row)
            else:
                leaf.missing += 1
                self._want(keys[at], leaf, at)
        self._reused += len(leaf.found)
        self._used_rows |= bool(leaf.found)
        return True

    @property
    def _is_full(self) -> bool:
        return len(self._open) > 1 and self._open_records > _MOST_OPEN_RECORDS

    def _want(self, key: bytes | None, leaf: _Open, at: int) -> None:
        if key and self._merges_equals and key in self._pending:
            self._pending[key].waiters.append((leaf, at))
            return
        self._queue.append(call := _Call(key, [(leaf, at)]))
        if key and self._merges_equals:
            self._pending[key] = call

    @property
    def _slots(self) -> int:
        """The first call is made alone. It may show that the step cannot be cached."""
        dispatcher = self._state.dispatcher
        if not self._proven and (self._step.options.keep or not self._step.stateless):
            return 1
        if self._step.is_paced:
            return self._step.options.concurrency or 1
        if self._in_driver or not dispatcher.pooled:
            return 1
        # What waits in a worker's queue would be paid for after an error.
        return dispatcher.engine.workers * (1 if self._paid else 2)

    @property
    def _seconds_each(self) -> float | None:
        work = self._work
        return (
            work.seconds / work.records_in
            if work.records_in
            else self._state.planner.rates.per_record(self._step)
        )

    @property
    def _fill_size(self) -> int:
        """A paid call is stored as soon as it returns. Other fills are sized by time."""
        batch = self._step.batch or 1
        if self._paid or self._step.is_paced or not self._proven:
            return batch
        seconds = REMOTE_UNIT_SECONDS if self._state.dispatcher.engine.remote else UNIT_SECONDS
        size = max(seconds, WORK_PER_CHECK * self._check_seconds) / max(self._seconds_each or 1.0, 1e-6)
        if not self._arrivals:
            size = min(size, len(self._queue) / self._slots)
        return batch * max(1, int(min(size, _MOST_FILL_RECORDS) / batch))

    def _send(self) -> None:
        if self._deferred and not self._queue:
            free = set(
                self._leases.wait([self._lease_of(call) for call in self._deferred[:_MOST_AWAITED]], 0.0)
            )
            self._queue += (call for call in self._deferred if self._lease_of(call) in free)
            self._deferred = [call for call in self._deferred if self._lease_of(call) not in free]
        while (free_slots := self._slots - self._in_flight) > 0:
            size = self._fill_size
            while self._queue and len(self._claimed) < size:
                wanted = min(
                    len(self._queue), size * (free_slots if self._leases_rows else 1) - len(self._claimed)
                )
                self._claimed += self._claim([self._queue.popleft() for _ in range(wanted)])
            more_to_come = self._arrivals and not self._is_full
            if not self._claimed or (len(self._claimed) < size and more_to_come):
                return
            calls, self._claimed = self._claimed[:size], self._claimed[size:]
            self._start(calls)

    def _lease_of(self, call: _Call) -> str:
        assert self._table and call.key
        return rows_lease(self._table.name, call.key)

    def _claim(self, calls: list[_Call]) -> list[_Call]:
        """Those that this run is to pay for. Another may be making the call, or have just made it."""
        if not self._leases_rows:
            return calls
        granted = self._leases.claim(list(map(self._lease_of, calls)))
        self._deferred += (call for call, ours in zip(calls, granted, strict=True) if not ours)
        calls = [call for call, ours in zip(calls, granted, strict=True) if ours]
        rows = self._find([call.key for call in calls])
        for call, row in zip(calls, rows, strict=True):
            if row:
                self._pending.pop(call.key or b"", None)
                for leaf, at in call.waiters:
                    leaf.answers[at], leaf.missing = row.value, leaf.missing - 1
                    leaf.found.append(row)
                self._reused += len(call.waiters)
        self._leases.finish([self._lease_of(call) for call, row in zip(calls, rows, strict=True) if row], ())
        return [call for call, row in zip(calls, rows, strict=True) if not row]

    def _subject(self, call: _Call) -> Any:
        leaf, at = call.waiters[0]
        if not leaf.subjects:
            batches = self._state.context.tools.batches(leaf.arrival.pause.records)
            leaf.subjects = list(concatenated.from_iterable(map(self._operator.subjects, batches)))
        return leaf.subjects[at]

    def _start(self, calls: list[_Call]) -> None:
        state, subjects = self._state, list(map(self._subject, calls))
        self._in_flight += 1
        if self._step.is_paced:
            from cachemgr_client.worker.concurrency import ConcurrentCalls

            self._concurrent = self._concurrent or ConcurrentCalls(state.context, self._step)
            state.dispatcher.watch(self._concurrent.submit(subjects), partial(self._take_concurrent, calls))
            return
        each = self._seconds_each or 0.0
        # The leaves that are yet to be looked up are taken to miss as often as those so far.
        missed = len(self._queue) + len(calls) + self._work.records_in
        left = missed * self._total / self._admitted - self._work.records_in
        task = FillTask(step=self._step.id, inputs=[state.context.tools.writer().write(subjects).finish()])
        task.seconds, task.backlog = each * len(calls), each * left
        task.in_driver = self._in_driver or (
            not self._proven
            and self._slots == 1
            and not self._step.stateless
            and not state.dispatcher.engine.remote
        )
        state.dispatcher.submit(
            Ticket(task, self._group, lambda reply: self._take(calls, reply.filled or Filled()))
        )

    def _take_concurrent(self, calls: list[_Call], filled: Filled) -> None:
        check_state(self._state.context, self._step, filled)
        self._take(calls, filled)

    def _enter(self, keys: Sequence[bytes | None], filled: Filled) -> None:
        """Account for calls that were made, and store their answers."""
        state, step, metrics = self._state, self._step, Metrics()
        work = Work(filled.seconds, len(filled.rows), filled.outputs)
        if filled.rows and not self._work.records_in and step.fingerprint and step.fingerprint.memos:
            work.mark_first()
        self._work.add(work)
        metrics.work[step.id].add(work)
        self._proven |= bool(filled.rows)
        self._check_seconds = filled.check_seconds
        self._failed += sum(row.answer[0] & FAILED for row in filled.rows) if step.skips_errors else 0
        if filled.shared.untracked and not step.accepts_untracked:
            self._merges_equals = False
        if filled.shared.untracked and self._seconds_each and self._seconds_each > UNIT_SECONDS / 10:
            self._paid = True
        if self._table and step.id not in state.planner.rates.changes:
            self._table.add(keys, filled, metrics)
        state.log.absorb(metrics)
        if filled.unstorable:
            self._in_driver, self._merges_equals = True, False
            if self._table:
                state.log.note(
                    notices.unstorable(
                        step.label, filled.unstorable, wanted=step.always_stored, keep=step.options.keep
                    )
                )
        if filled.changed:
            self._in_driver, self._merges_equals = True, False
            state.changed(step, filled.changed, in_driver=True)
            if self._used_rows and not step.is_paced:
                raise changed_too_late(state, step)

    def _take(self, calls: list[_Call], filled: Filled) -> None:
        self._in_flight -= 1
        self._enter([call.key for call in calls], filled)
        if self._leases_rows and self._table:
            self._table.flush()
            self._leases.finish(list(map(self._lease_of, calls)), ())
        for call, row in zip(calls, filled.rows, strict=False):
            self._pending.pop(call.key or b"", None)
            served = (
                call.waiters
                if self._merges_equals and not isinstance(row.answer, LiveAnswer)
                else call.waiters[:1]
            )
            for leaf, at in served:
                leaf.answers[at], leaf.missing = row.answer, leaf.missing - 1
                leaf.computed.append(row)
            self._reused += len(served) - 1
            self._queue.extendleft(
                _Call(call.key, [waiter]) for waiter in reversed(call.waiters[len(served) :])
            )
        for leaf in {leaf for call in calls[: len(filled.rows)] for leaf, _ in call.waiters}:
            leaf.provenance.add(filled.shared)
        if rest := calls[len(filled.rows) :]:
            if filled.error is None:  # a worker left them to the driver
                self._in_driver = True
                self._queue.extendleft(reversed(rest))
            elif isinstance(filled.error, Exception):
                leaf, at = rest[0].waiters[0]
                self._errors.append(((leaf.number, at), filled.error, leaf))
                self.stop_calling()
            else:
                raise filled.error

    def _raise_earliest(self) -> None:
        real = [each for each in self._errors if type(each[1]).__name__ != "StoppedPacing"] or self._errors
        (_, at), error, leaf = min(real, key=lambda each: each[0])
        assert isinstance(error, Exception)
        if isinstance(error, CacheError) and not isinstance(error, InputError):
            raise error
        source, splits, pause = leaf.arrival.chain.feed.source, leaf.arrival.splits, leaf.arrival.pause
        place = (
            located(source, *split_at(splits, pause.starts, places_in(pause.index)[at]))
            if source and splits
            else ""
        )
        raise blame(error, self._step, place)

    def _release(self) -> None:
        """In order, so that later steps see their leaves in order."""
        while self._open and not self._open[0].missing:
            leaf = self._open.popleft()
            self._open_records -= len(leaf.answers)
            provenance = leaf.provenance.add(provenance_of_rows(self._step.id, leaf.computed))
            if self._table:
                self._table.inherit(provenance, leaf.found)
            if leaf.lease and self._table:
                self._table.flush()
                self._leases.finish([leaf.lease], ())
            provenance.side_inputs |= frozenset(self._state.context.spec.declared[self._step.id])
            answers = packed_answers(leaf.answers)
            answers.data = self._state.scratch.hold(answers.data)
            leaf.arrival.answered.set((answers, provenance))

    def _show_progress(self) -> None:
        done, each = int(self._work.records_in), self._seconds_each
        left = self._total - done - self._reused if self._to_call is None else self._to_call - done
        seconds = (
            None
            if each is None
            else max(left, 0)
            * each
            / max(self._slots if self._step.is_paced or self._paid else self._slots // 2, 1)
        )
        self._state.progress.rows(self._step.label, done, self._reused, self._failed, self._total, seconds)

    def _explain(self) -> None:
        table, label = self._table, self._step.label
        if table and self._work.records_in:
            causes = [Reason(kind, label, detail) for kind, detail in list(table.objections)[:5]]
            causes += [of_departure(departure, label)] if (departure := table.departure()) else []
            if causes:
                self._state.log.explain(causes)

    def release_leases(self) -> None:
        self._queue.extendleft(reversed(self._claimed))
        held = list(map(self._lease_of, self._claimed)) if self._leases_rows else []
        self._claimed = []
        if self._table:
            self._table.flush()
        self._leases.finish([*held, *(leaf.lease for leaf in self._open if leaf.lease)], ())

    def stop_calling(self) -> None:
        if self._concurrent:
            self._concurrent.pacing.stopped.set()

    def close(self) -> None:
        if self._concurrent:
            self._concurrent.close()
