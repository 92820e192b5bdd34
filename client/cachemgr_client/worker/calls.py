"""Call a step's function record by record, and encode each answer before anything else sees it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cachemgr.errors import CacheError, InputError
from cachemgr_client.codec import Unsendable
from cachemgr_client.data import notices
from cachemgr_client.data.answers import CHANGED, FAILED, PICKLED, Answer, Computed, Filled, LiveAnswer
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.operators.batches import records_of
from cachemgr_client.operators.context import Tools
from cachemgr_client.operators.copies import is_immutable
from cachemgr_client.operators.narrow import SKIPPED, PerRecord, awaited
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.step import why_unstorable

_MOST_ERROR_CHARACTERS = 300
_PASSING = (ConnectionError, TimeoutError, MemoryError)


class Calls:
    """It touches nothing that is shared, so each thread or task may have one."""

    def __init__(self, context: WorkerContext, step: Step, *, in_task: bool = False) -> None:
        self._context = context
        self._step = step
        self._operator: PerRecord = operator_class(step)(step, context.tools)
        self._observation = context.observation(step, per_record=True, in_task=in_task)
        self.filled = Filled()
        self.encoding_seconds = 0.0
        """Of the latest answer."""
        self.values: list[Any] = []
        """The settled value of each record that did not raise."""

    def groups(self, subjects: Sequence[Any]) -> Iterator[list[Any]]:
        size = self._step.batch or 1
        return (list(subjects[at : at + size]) for at in range(0, len(subjects), size))

    def call(self, group: list[Any]) -> Exception | None:
        """One call. Returns what it raised, and then has entered nothing."""
        before, timer = self._keys(group), self._context.clock.timer
        began = timer()
        try:
            with self._observation:
                began = timer()
                values = self._settled(self._step.function(*self._arguments(group)), group)
                seconds = timer() - began
        except Exception as error:
            return self._raised(error, began)
        self._returned(group, before, values, seconds)
        return None

    async def call_async(self, group: list[Any]) -> Exception | None:
        before, began = self._keys(group), self._context.clock.timer()
        try:
            with self._observation:
                values = self._settled(await self._step.function(*self._arguments(group)), group)
        except Exception as error:
            return self._raised(error, began)
        self._returned(group, before, values, self._context.clock.timer() - began)
        return None

    def call_all(self, subjects: Sequence[Any]) -> None:
        """In order, up to the first exception that is not skipped."""
        for group in self.groups(subjects):
            self._context.between_batches()
            if error := self.call(group):
                if self.should_divide(group, error):
                    self.call_each(group)
                else:
                    self.fail(group, error)
            if self.filled.error:
                return

    def call_each(self, group: list[Any]) -> None:
        for subject in group:
            if not self.filled.error and (error := self.call([subject])):
                self.fail([subject], error)

    def should_divide(self, group: list[Any], error: Exception) -> bool:
        """One bad record must not take its batch with it, or the answer would depend on the batching."""
        return len(group) > 1 and is_skipped(self._step, error) and not is_passing(error)

    def fail(self, group: list[Any], error: Exception) -> None:
        if not is_skipped(self._step, error):
            self.filled.error = error
            return
        answer = self._encoded(FAILED, error_text(error))
        row = self._row(answer, self._failed_seconds / len(group), self._failed_reads)
        self.filled.rows += [row._replace(storable=row.storable and not isinstance(error, _PASSING))] * len(
            group
        )
        self.values += [SKIPPED] * len(group)

    _failed_seconds = 0.0
    _failed_reads: Any = None

    def finish(self, *, check: bool = True) -> Filled:
        step, filled = self._step, self.filled
        filled.shared, filled.options_set = self._observation.provenance(), self._observation.options_set
        if filled.shared.untracked or step.options.keep or step.is_paced:
            # A service may answer next time.
            filled.rows = [
                row._replace(storable=False) if row.answer[0] & FAILED else row for row in filled.rows
            ]
        if self._observation.changed:
            filled.changed = self._observation.changed
        elif check:
            check_state(self._context, step, filled)
        return filled

    def _arguments(self, group: list[Any]) -> Any:
        return (list(group),) if self._step.batch else group[0] if self._step.spreads_arguments else group

    def _settled(self, returned: Any, group: list[Any]) -> list[Any]:
        if not self._step.batch:
            return [self._operator.settled(returned)]
        awaited(returned)
        is_many = hasattr(returned, "__iter__") and not isinstance(returned, str | bytes | Mapping | set)
        results = list(records_of(returned)) if is_many else None
        if results is None or len(results) != len(group):
            gave = f"a {type(returned).__name__}" if results is None else f"{len(results)} results"
            raise InputError(
                f"{self._step.label} has batch=..., so it must return a result for each of {len(group)}"
                f" records, not {gave}"
            )
        return list(map(self._operator.settled, results))

    def _keys(self, group: list[Any]) -> list[bytes | None] | None:
        # Whichever operator makes a row, one that restores may read it.
        if (self._operator.restores or self._step.kind.answer == "value") and not is_immutable(group):
            return self._context.tools.rows.keys(group)
        return None

    def _raised(self, error: Exception, began: float) -> Exception:
        self._failed_seconds = self._context.clock.timer() - began
        self._failed_reads = self._observation.end_record()
        return error

    def _returned(
        self, group: list[Any], before: list[bytes | None] | None, values: list[Any], seconds: float
    ) -> None:
        seconds, reads = seconds / len(group), self._observation.end_record()
        after = before and self._context.tools.rows.keys(group)
        for at, value in enumerate(values):
            changed = before and after and (before[at] != after[at] if after[at] else self._operator.restores)
            answer = self._encoded(CHANGED, (group[at], value)) if changed else self._encoded(0, value)
            self.filled.rows.append(self._row(answer, seconds, reads))
            self.filled.outputs += self._operator.outputs(value)
        self.values += values

    def _row(self, answer: Answer, seconds: float, reads: Any) -> Computed:
        if reads is None:
            return Computed(answer, seconds)
        if why := why_unstorable(reads):
            self._context.notify(notices.not_stored(self._step.label, why, warns=self._step.options.keep))
        return Computed(answer, seconds, reads.side_inputs, reads.expires, not why)

    def _encoded(self, flags: int, value: Any) -> Answer:
        began = self._context.clock.timer()
        try:
            data, pickled = self._context.tools.rows.encode(value)
            self.encoding_seconds = self._context.clock.timer() - began
        except Unsendable as error:
            self.filled.unstorable = str(error)
            return LiveAnswer(flags, value)
        return bytes([flags | PICKLED * pickled]) + data


def check_state(context: WorkerContext, step: Step, filled: Filled, *, skim: bool = False) -> None:
    if step.fingerprint and step.fingerprint.digest and not filled.changed:
        began = context.clock.timer()
        filled.changed = context.changed.get(step.id) or step.fingerprint.changed_state(skim=skim)
        filled.check_seconds = context.clock.timer() - began


def decoded(answer: Answer, tools: Tools) -> Any:
    """A fresh copy. Whoever accepted the answer has seen to it that a pickle may be read."""
    if isinstance(answer, LiveAnswer):
        return answer.value
    return tools.rows.decode(answer[1:], allow_pickle=bool(answer[0] & PICKLED))


def is_skipped(step: Step, error: Exception) -> bool:
    return step.skips_errors and not isinstance(error, CacheError)


def is_passing(error: Exception) -> bool:
    return isinstance(error, _PASSING)


def error_text(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:_MOST_ERROR_CHARACTERS]
