"""Take a leaf's records through a tree of passes: each batch goes through all before the next is read."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from cachemgr_client.codec import Unreadable
from cachemgr_client.data.errors import StoppedError
from cachemgr_client.operators.copies import copied
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.passes import Pass, StepPass


class PassError(Exception):
    """A pass raised `error` on the record at this place in the leaf."""

    def __init__(self, error: Exception, failed: StepPass, place: int, record: list[Any]) -> None:
        """`record` is empty where it is not known."""
        self.error = error
        self.failed = failed
        self.place = place
        self.record = record


class LiveOutputError(Exception):
    """A step gave records that cannot leave this worker, so the driver must run its task."""


class Pipeline:
    def __init__(self, context: WorkerContext, top: Pass) -> None:
        self.top = top
        self.feed_seconds = 0.0
        """What getting the input records has cost."""
        self._context = context
        self._latest = 0
        # A reader's first batch takes most of its time. The last leaf's rate spreads that over the records.
        self._feed_rate = context.feed_rates.get(top.chain.id, math.inf)

    def timed(self, batches: Iterable[list[Any]]) -> Iterator[list[Any]]:
        timer, batches = self._context.clock.timer, iter(batches)
        while True:
            self._context.between_batches()
            began = timer()
            batch = next(batches, None)
            self.feed_seconds += timer() - began
            if batch is None:
                return
            yield batch

    def push(self, batch: list[Any], *, last: bool = False) -> None:
        count = len(batch)
        recompute = min(self.feed_seconds, self._feed_rate * (self.top.records_out + count + 1))
        self.top.fed += self._latest
        self._latest = count
        self.descend(self.top, batch, last, recompute)
        if last and self.top.records_out:
            self._context.feed_rates[self.top.chain.id] = self.feed_seconds / self.top.records_out

    def descend(self, start: Pass, batch: list[Any], last: bool, recompute: float = 0.0) -> None:
        holding, pending = [], [(start, batch, recompute)]
        while pending:
            at, batch, recompute = pending.pop()
            if isinstance(at, StepPass):
                given, batch = batch, self._apply(at, batch, last)
                if at.waiting and at.answers is None:
                    at.held = given, last
                    self._check_sendable(at.parent, at.waiting.writer.current.live)
                    continue
                if at.operator.takes_lists and at.operator.first_waiting >= 0:
                    holding.append((at.operator, ~at.place(at.operator.first_waiting)))
                recompute += at.work.seconds + (at.inherited.seconds if at.answered else 0.0)
            if batch:
                self._give_out(at, batch, recompute)
            if at.recording:
                recompute = at.recording.cost_again(recompute)
            if at.children and (batch or last):
                *earlier, final = at.children
                pending.append((final, batch, recompute))
                pending += [
                    (child, copied(batch, self._context.tools), recompute) for child in reversed(earlier)
                ]
        for operator, place in holding:
            operator.waiting_since = place

    def _apply(self, at: StepPass, batch: list[Any], last: bool) -> list[Any]:
        try:
            output = at.apply(batch, last)
            # The codes of a combiner's keys are taken from its table.
            return at.operator.pairs() if last and at.children and hasattr(at.operator, "pairs") else output
        except Exception as error:
            if isinstance(error, StoppedError) or (at.answered and isinstance(error, Unreadable)):
                raise
            position = at.operator.position if at.position is None else at.position
            place = at.place(position) if batch or position < 0 else ~0
            record = [] if at.operator.takes_lists else batch[position : position + 1]
            raise PassError(error, at, place, record) from None

    def _give_out(self, at: Pass, batch: list[Any], recompute: float) -> None:
        at.records_out += len(batch)
        if at.output:
            began = self._context.clock.timer()
            at.output.current.add(batch)
            at.coding_seconds += self._context.clock.timer() - began
            self._check_sendable(at, at.output.current.live)
        elif at.recording and at.recording.alive:
            at.recording.add(batch, recompute)

    def _check_sendable(self, at: Pass, live: bool) -> None:
        if live:
            self._context.outcome.live.add(at.chain.steps[-1].id if at.chain.steps else -1)
            if not self._context.in_driver:
                raise LiveOutputError
