"""One step's pass over the batches of one leaf."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from cachemgr_client.data.answers import CHANGED, FAILED, Answer, provenance_of_rows
from cachemgr_client.data.pieces import PiecesWriter
from cachemgr_client.data.provenance import MOST_FAILURES, Cost, Provenance
from cachemgr_client.graph.stages import Chain
from cachemgr_client.operators import operator_class
from cachemgr_client.operators.copies import unshared
from cachemgr_client.operators.narrow import SKIPPED
from cachemgr_client.tasks import TimedRows
from cachemgr_client.worker.calls import Calls, decoded, error_text, is_passing, is_skipped
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.recording import Recording
from cachemgr_client.worker.timing import context_switches
from cachemgr_client.worker.waiting import Waiting
from cachemgr_estimator.rates import Work

# Rows that a leaf makes itself stay in memory until it ends. Past this, only its item has their answers.
_MOST_TIMED_BYTES = 64 * 1024**2


class Pass:
    """The top of a leaf's tree of passes is one of these. It is fed its chain's records from outside."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.children: list[StepPass] = []
        self.wanted = False
        self.output: PiecesWriter | None = None
        self.records_out = 0
        self.coding_seconds = 0.0
        self.recording: Recording | None = None
        self.fed = 0
        """The records before the batch just given out."""
        self.places: Sequence[int] | None = None
        """For a resumed leaf: where each record that it is fed came from."""

    def place_of_output(self, output: int) -> int:
        """The place in the leaf behind a record of the batch just given out, or `~n` for at or after n."""
        return self.fed + output if self.places is None else self.places[self.fed + output]


class StepPass(Pass):
    def __init__(self, context: WorkerContext, chain: Chain, parent: Pass, exempt: list[str]) -> None:
        super().__init__(chain)
        assert chain.step
        self.step = step = chain.step
        self.parent = parent
        self.operator = operator_class(step)(step, context.tools)
        self.work = Work()
        self.waiting: Waiting | None = None
        self.held: tuple[list[Any], bool] | None = None
        """The batch that last came to wait, and whether it was the leaf's last."""
        self.answers: Iterator[Answer] | None = None
        self.answered = False
        """The driver has accounted for the step's calls."""
        self.inherited = Provenance()
        self.failures: list[tuple[int, str]] = []
        self.failed = 0
        self.position: int | None = None
        """Of the record that raised, where the operator did not make the call."""
        self.may_pause = False
        self._context = context
        self._observation = context.observation(step, exempt=exempt)
        self._timing = context.timings[step.id]
        self._timed: tuple[Calls, list[bytes | None]] | None = None
        self._timed_bytes = 0
        self._passing_failure = False
        parent.children.append(self)

    def apply(self, batch: list[Any], last: bool) -> list[Any]:
        if (setup := self._context.setups[self.step.id]).needs_own_records:
            batch = unshared(batch, setup.captured)
        if self.answers is not None:
            return self._answer(batch, list(islice(self.answers, len(batch))))
        if self.waiting:
            return self._wait(batch, [])
        timer, operator = self._context.clock.timer, self.operator
        self.position, began = None, timer()
        if batch and self.may_pause and not self._timing.cheap:
            output = self._singly(batch)
            if self.waiting:
                return output
        elif self.step.skips_errors:
            output = operator.assemble(batch, self._plainly(operator.subjects(batch), 0))
        else:
            with self._observation:
                output = operator.apply(batch, last)
        seconds = timer() - began
        if self._timed is None:
            self._timing.batch(seconds, len(batch))
        self.work.seconds += seconds
        self.work.records_in += len(batch)
        return output

    def place(self, position: int) -> int:
        """As `place_of_output`, for a record of the batch that it was given."""
        at, exact = self, True
        while True:
            if at.operator.takes_lists:
                exact = False
                if position < 0:
                    return ~int(at.operator.waiting_since)
            parent = at.parent
            if not isinstance(parent, StepPass):
                place = parent.place_of_output(position)
                return place if exact or place < 0 else ~place
            at, position = parent, parent.operator.source(position)

    def _wait(self, batch: list[Any], known_keys: list[bytes | None]) -> list[Any]:
        assert self.waiting
        if batch:
            keys = known_keys
            if self.step.kind.answer and self._context.session.policy.caches:
                keys = keys + self._context.tools.rows.keys(self.operator.subjects(batch)[len(keys) :])
            elif self.step.kind.answer:
                keys = [None] * len(self.operator.subjects(batch))
            self.waiting.add(batch, keys, map(self.place, range(len(batch))))
        return []

    def _answer(self, batch: list[Any], answers: list[Answer]) -> list[Any]:
        values = [decoded(answer, self._context.tools) for answer in answers]
        for at, answer in enumerate(answers):
            if answer[0] & FAILED:
                values[at] = self._skip(at, values[at])
            elif answer[0] & CHANGED:
                subject, values[at] = values[at]
                batch[at] = self.operator.restored(batch[at], subject)
        return self.operator.assemble(batch, values)  # type: ignore[no-any-return]

    def _skip(self, position: int, error: str) -> object:
        self.failed += 1
        if len(self.failures) < MOST_FAILURES:
            self.failures.append((self.place(position), error))
        return SKIPPED

    def _plainly(self, subjects: list[Any], first: int) -> list[Any]:
        step, settled, values = self.step, self.operator.settled, []
        function = step.function
        with self._observation:
            for self.position, subject in enumerate(subjects[first:], first):
                try:
                    values.append(
                        settled(function(*subject) if step.spreads_arguments else function(subject))
                    )
                except Exception as error:
                    if not is_skipped(step, error):
                        raise
                    self._passing_failure |= is_passing(error)
                    values.append(self._skip(self.position, error_text(error)))
        return values

    def _singly(self, batch: list[Any]) -> list[Any]:
        """Time calls one by one, and keep their answers in case the step turns out costly.

        A leaf can pause only while later steps have seen nothing. After that it makes the rows itself.
        """
        timing, timer, rows = self._timing, self._context.clock.timer, self._context.tools.rows
        subjects, can_pause = self.operator.subjects(batch), not self.work.records_in
        calls, keys = self._timed = self._timed or (Calls(self._context, self.step), [])
        start, done = len(keys), calls.filled.rows
        for self.position, subject in enumerate(subjects):
            if timing.cheap or (timing.costly and can_pause):
                break
            began, switches = timer(), context_switches()
            keys += rows.keys([subject])
            keying = timer() - began
            if can_pause and keys[-1] and keys[-1] in keys[:-1] and timing.seems_costly:
                keys.pop()
                break
            calls.call_all([subject])
            if calls.filled.error:
                raise calls.filled.error
            timing.hopeless |= keys[-1] is None or calls.filled.unstorable is not None
            timing.call(done[-1].seconds, keying + calls.encoding_seconds, switches)
        if can_pause and timing.seems_costly:
            if (head := calls.finish()).changed is None:
                self.waiting, self._timed = Waiting(self._context.tools, head), None
                return self._wait(batch, keys)
            timing.hopeless = True
        values = calls.values[:]
        calls.values.clear()
        for at, row in enumerate(done[start:]):
            if row.answer[0] & FAILED:
                self._skip(at, decoded(row.answer, self._context.tools))
        self._timed_bytes += sum(len(row.answer) for row in done[start:])
        self.may_pause = self._timed_bytes < _MOST_TIMED_BYTES
        if timing.cheap or not self.may_pause:
            self.end_timing()
        return self.operator.assemble(batch, values + self._plainly(subjects, len(values)))  # type: ignore[no-any-return]

    def end_timing(self) -> None:
        if self._timed:
            (calls, keys), self._timed = self._timed, None
            filled = calls.finish(check=self._timing.costly)
            filled.error = None
            timed = provenance_of_rows(self.step.id, filled.rows).add(filled.shared)
            timed.costs = {}
            self.inherited.add(timed)
            if filled.changed:
                self._context.note_change(self.step, filled.changed)
            elif self._timing.costly:
                self._context.outcome.rows.append(TimedRows(self.step.id, keys, filled))

    def provenance(self) -> Provenance:
        """What this pass adds to its parent's. It also finds out whether the step changed its state."""
        self.end_timing()
        if self.answered:
            return self.inherited.add(Provenance({self.step.id: Cost(failed=self.failed)}))
        cost = Cost(self.work.seconds, int(self.work.records_in), self.failed)
        provenance = self._observation.provenance(cost).add(self.inherited)
        if self.failed and (provenance.untracked or self._passing_failure):
            self._observation.taint(provenance, "a call failed that may succeed next time")
        self._context.ran(self.step, self._observation)
        return provenance
