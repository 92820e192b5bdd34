"""Call a step by row for the records that its table lacks. Each task of such calls is a *fill*.

The driver owns this for the whole run. So a costly split is spread over all workers, equal records are
computed once, batches fill across files, Dask needs no server, and limits on calls have one keeper.
"""

import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from cachemgr.errors import CacheError, InputError
from cachemgr.run_record import Reason
from cachemgr_client.data import notices
from cachemgr_client.data.answers import FAILED, Filled
from cachemgr_client.data.errors import StoppedError
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.graph.step import Step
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
from cachemgr_client.scheduler.open_leaves import Arrival, MissingRow, OpenLeaves
from cachemgr_client.scheduler.state import RunState, changed_too_late
from cachemgr_client.tasks import FillTask
from cachemgr_client.worker.calls import check_state
from cachemgr_client.worker.errors import blame
from cachemgr_client.worker.waiting import keys_in
from cachemgr_estimator.rates import Work

if TYPE_CHECKING:
    from concurrent.futures import Future

    from cachemgr_client.worker.concurrency import ConcurrentCalls

_MOST_FILL_RECORDS = 4096
_MOST_OBJECTIONS = 5


class Filler:
    def __init__(self, state: RunState, step: Step) -> None:
        self._state = state
        self._step = step
        self.leaves = OpenLeaves(state, step)
        self._group = Group()
        self._concurrent: ConcurrentCalls | None = None
        self._unchecked: set[Future[Filled]] = set()
        self._in_flight = 0
        self._errors: list[tuple[MissingRow, Exception]] = []
        self._announced = False
        self._in_driver = step.id in state.modes.ordered or state.in_driver([step])
        self._paid = step.is_paid
        self._work = Work()
        self._check_seconds = self._next_full_check = 0.0
        self._skimmed: list[bytes] = []
        """The rows stored since large values were looked through. They may rest on a change."""
        self._total = self._failed = 0
        self._to_call: int | None = None

    async def fill(self, arrivals: list[Arrival]) -> None:
        leaves = self.leaves
        self._state.planner.validity.world.look_again()
        for arrival in arrivals:
            self._total += arrival.records
            if head := arrival.pause.head:
                self._store(keys_in(arrival.pause.index), head)
        if self._paid:
            self._announce(arrivals)
        leaves.arrivals += arrivals
        while not leaves.done:
            admitted = False
            if not (self._errors or self._state.dispatcher.failing):
                admitted = len(leaves.queue) < 2 * self._slots * self._fill_size and leaves.admit()
                while (free := self._slots - self._in_flight) > 0 and (
                    rows := leaves.take(self._fill_size, free)
                ):
                    self._start(rows)
            if not (self._in_flight or leaves.queue):
                self._check_large_values()
            leaves.release()
            if self._errors and not self._in_flight:
                self._raise_earliest()
            self._show_progress()
            await self._state.tick(hurry=admitted or leaves.done)
        self._explain()

    def _announce(self, arrivals: list[Arrival]) -> None:
        """Say what the step will cost before it costs anything."""
        step, leaves, missing, others = self._step, self.leaves, set[bytes | None](), 0
        for arrival in arrivals:
            keys = keys_in(arrival.pause.index)[len(arrival.pause.head.rows) if arrival.pause.head else 0 :]
            absent = [key for key, row in zip(keys, leaves.find_each(keys), strict=True) if not row]
            others += absent.count(None) if leaves.merges_equals else len(absent)
            missing.update(absent if leaves.merges_equals else ())
        if leaves.table and step.options.keep and None in missing:
            why = "some of its records cannot be digested. Give it plain data"
            self._state.log.note(notices.cannot_be_kept(step.label, why))
        records = len(missing - {None}) + others
        self._to_call = (self._to_call or 0) + records
        if records and not self._announced and sys.stderr:
            self._announced = True
            most, calls = step.options.max_calls, math.ceil(records / (step.batch or 1))
            limit = f", but stops at max_calls={most:,}" if most is not None and most < calls else ""
            line = f"{step.label}: at most {calls:,} {'call' if calls == 1 else 'calls'} to make"
            of = "1 record" if self._total == 1 else f"{self._total:,} records"
            more = ", and more until the limit has its records" if arrivals[0].more_may_come else ""
            print(printable(f"{line}, for {of}{limit}{more}"), file=sys.stderr, flush=True)

    @property
    def _is_on_trial(self) -> bool:
        """The first call is made alone. It may show that the step cannot be cached."""
        return not self._work.records_in and (self._step.options.keep or not self._step.stateless)

    @property
    def _slots(self) -> int:
        dispatcher = self._state.dispatcher
        if self._step.is_paced and not self._is_on_trial:
            return self._step.concurrency
        if self._is_on_trial or self._in_driver or not dispatcher.pooled:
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
        if self._paid or self._step.is_paced or not self._work.records_in:
            return batch
        seconds = REMOTE_UNIT_SECONDS if self._state.dispatcher.engine.remote else UNIT_SECONDS
        size = max(seconds, WORK_PER_CHECK * self._check_seconds) / max(self._seconds_each or 1.0, 1e-6)
        if not self.leaves.arrivals:
            size = min(size, len(self.leaves.queue) / self._slots)
        return batch * max(1, int(min(size, _MOST_FILL_RECORDS) / batch))

    def _start(self, rows: list[MissingRow]) -> None:
        state, step, subjects = self._state, self._step, list(map(self.leaves.subject_of, rows))
        self._in_flight += 1
        if step.is_paced:
            from cachemgr_client.worker.concurrency import ConcurrentCalls

            self._concurrent = self._concurrent or ConcurrentCalls(state.context, step, state.pacings)
            self._unchecked.add(call := self._concurrent.submit(subjects))
            state.dispatcher.watch(call, partial(self._take_call, call, rows))
            return
        # The leaves that are yet to be looked up are taken to miss as often as those so far.
        missed = len(self.leaves.queue) + len(rows) + self._work.records_in
        each, left = (
            self._seconds_each or 0.0,
            missed * self._total / self.leaves.admitted - self._work.records_in,
        )
        task = FillTask(step=step.id, inputs=[state.context.tools.writer().write(subjects).finish()])
        task.seconds, task.backlog = each * len(rows), each * left
        tries_state = self._is_on_trial and not step.stateless and not state.dispatcher.engine.remote
        task.in_driver = self._in_driver or tries_state
        state.dispatcher.submit(
            Ticket(task, self._group, lambda reply: self._take(rows, reply.filled or Filled()))
        )

    def _take_call(self, call: "Future[Filled]", rows: list[MissingRow], filled: Filled) -> None:
        """One look at the step's state does for all the calls that had ended before it."""
        keys = [row.key for row in rows if row.key]
        if call in self._unchecked:
            self._unchecked = {each for each in self._unchecked if not each.done()}
            self._check(filled, keys)
        elif self._skimmed:
            self._skimmed += keys
        self._take(rows, filled)

    def _take(self, rows: list[MissingRow], filled: Filled) -> None:
        self._in_flight -= 1
        self._store([row.key for row in rows], filled)
        self.leaves.answer(rows, filled)
        if not (rest := rows[len(filled.rows) :]):
            return
        if filled.error is None:  # a worker left them to the driver
            self._in_driver = True
            self.leaves.queue.extendleft(reversed(rest))
        elif isinstance(filled.error, Exception):
            self._errors.append((rest[0], filled.error))
            self._state.pacings.stop()
        else:
            raise filled.error

    def _check(self, filled: Filled, keys: list[bytes]) -> None:
        """Large values are looked through after the first calls, and then as often as the time repays."""
        context = self._state.context
        now = context.clock.timer()
        large = self._step.fingerprint is not None and self._step.fingerprint.large
        skim = large and self._work.records_in > 1 and now < self._next_full_check
        check_state(context, self._step, filled, skim=skim)
        if filled.changed and self._skimmed and self.leaves.table:
            self.leaves.table.forget(self._skimmed)
        if skim:
            self._skimmed += keys
        else:
            self._skimmed, self._next_full_check = [], now + (1 + WORK_PER_CHECK) * filled.check_seconds

    def _check_large_values(self) -> None:
        if self._skimmed:
            self._next_full_check = 0.0
            self._check(filled := Filled(), [])
            self._store([], filled)

    def _store(self, keys: Sequence[bytes | None], filled: Filled) -> None:
        """Account for calls that were made, and store their answers."""
        state, step, leaves, metrics = self._state, self._step, self.leaves, Metrics()
        work = metrics.work[step.id] = Work(filled.seconds, len(filled.rows), filled.outputs)
        if filled.rows and not self._work.records_in and step.fingerprint and step.fingerprint.memos:
            work.mark_first()
        self._work.add(work)
        self._check_seconds = filled.check_seconds
        self._failed += sum(row.answer[0] & FAILED for row in filled.rows) if step.skips_errors else 0
        if filled.shared.untracked:
            if not step.accepts_untracked:
                leaves.stop_merging()
            self._paid |= (self._seconds_each or 0.0) > UNIT_SECONDS / 10
        if leaves.table and step.id not in state.planner.rates.changes:
            leaves.table.add(keys, filled, metrics)
        state.log.absorb(metrics)
        if filled.unstorable or filled.changed:
            self._in_driver = True
            leaves.stop_merging()
        if (why := filled.unstorable) and leaves.table:
            state.log.note(
                notices.unstorable(step.label, why, wanted=step.always_stored, keep=step.options.keep)
            )
        if filled.changed:
            state.changed(step, filled.changed, in_driver=True)
            if leaves.used_rows and not step.is_paced:
                raise changed_too_late(state, step)

    def _raise_earliest(self) -> None:
        def order(failure: tuple[MissingRow, Exception]) -> tuple[bool, int, int]:
            leaf, at = failure[0].waiters[0]
            return isinstance(failure[1], StoppedError), leaf.number, at

        row, error = min(self._errors, key=order)
        if isinstance(error, CacheError) and not isinstance(error, InputError):
            raise error
        leaf, at = row.waiters[0]
        raise blame(error, self._step, leaf.arrival.place_of(at), record=[self.leaves.subject_of(row)])

    def _show_progress(self) -> None:
        done, reused, each = int(self._work.records_in), self.leaves.reused, self._seconds_each
        left = self._total - done - reused if self._to_call is None else self._to_call - done
        busy = self._slots if self._step.is_paced or self._paid else max(self._slots // 2, 1)
        seconds = None if each is None else max(left, 0) * each / busy
        self._state.progress.rows(self._step.label, done, reused, self._failed, self._total, seconds)

    def _explain(self) -> None:
        table, label = self.leaves.table, self._step.label
        if table and self._work.records_in:
            causes = [
                Reason(kind, label, detail) for kind, detail in table.take_objections()[:_MOST_OBJECTIONS]
            ]
            causes += [of_departure(departure, label)] if (departure := table.departure()) else []
            if causes:
                self._state.log.explain(causes)

    def close(self) -> None:
        self.leaves.close()
        if self._concurrent:
            self._concurrent.close()


class Fillers:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.by_step: dict[Step, Filler] = {}
        self._latest: Promise[None] | None = None

    async def fill(self, step: Step, arrivals: list[Arrival]) -> None:
        """Steps take turns, so that of two with one table, the second finds what the first has paid for."""
        if step not in self.by_step:
            self.by_step[step] = Filler(self._state, step)
        earlier = self._latest
        self._latest = ended = self._state.loop.promise()
        if earlier:
            await earlier
        await self.by_step[step].fill(arrivals)
        ended.set(None)

    def rest(self) -> None:
        """Before the caller takes over for any time: store what is in flight, and hold no lease."""
        if self.by_step:
            self._state.dispatcher.settle_calls(wait=True)
            for filler in self.by_step.values():
                filler.leaves.give_up_leases()
