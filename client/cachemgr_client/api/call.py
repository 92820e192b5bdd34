"""One call of `cached` or `wrap`: look up, claim, run, store, record.

The user's function is called by the caller, between these steps, so recursion costs few frames. All that
is done here is unobserved, or an enclosing step would come to depend on the cache's own files.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

from cachemgr.run_record import RunError
from cachemgr_client.api.arguments import Inputs
from cachemgr_client.api.call_log import CallMetrics
from cachemgr_client.api.call_results import CallResults, Stored
from cachemgr_client.api.enclosing import tell_provenance
from cachemgr_client.api.preparation import Preparation
from cachemgr_client.data import notices
from cachemgr_client.data.answers import Computed, provenance_of_rows
from cachemgr_client.data.notices import Notice, Notices
from cachemgr_client.data.provenance import Cost, Provenance, earliest
from cachemgr_client.fingerprint import Unfingerprintable
from cachemgr_client.graph.keys import item_key
from cachemgr_client.graph.step import Step
from cachemgr_client.latest import set_latest
from cachemgr_client.settings import block_settings, settings_block
from cachemgr_client.side_inputs import SideInputState, unobserved
from cachemgr_client.side_inputs.threads import current
from cachemgr_client.storage.matcher import Finding
from cachemgr_client.storage.written import save_copies
from cachemgr_client.worker.step import Observation, why_unstorable

_enclosing_keys: ContextVar[tuple[str, ...]] = ContextVar("cachemgr_leased", default=())
# A lease costs two writes and a thread, which a quicker call does not repay.
_LEASED_SECONDS = 0.002


class Call:
    value: Any = None
    """The output of the steps before `_done`."""
    _done = 0
    _origin = ""
    _stored: Stored | None = None
    _results: CallResults | None = None
    _notices: Notices | None = None
    _leased: str | None = None
    _always_runs: str | None = None
    _effects: Any = None

    def __init__(self, prepare: Callable[[], Preparation]) -> None:
        self.preparation = preparation = prepare()
        self._timer = preparation.session.clock.timer
        self._began = self._timer()
        self.inputs = Inputs(preparation.session.memo, preparation.settings.dir)
        self._steps = preparation.steps
        self._depth = preparation.cached_depth
        self._metrics = CallMetrics()
        self._provenance = Provenance()

    def __enter__(self) -> Self:
        return self

    @property
    def remaining(self) -> tuple[Step, ...]:
        return self._steps[self._done or 1 :]

    @property
    def resumes(self) -> bool:
        return self._stored is not None

    def look_up(self, identify: Callable[[Inputs], str]) -> None:
        """`identify` gives the origin."""
        with unobserved():
            self.preparation.check()
            for step in self._steps[self._depth : self._depth + 1] if self._depth else ():
                if step.options.volatile:
                    self._note(notice := notices.volatile(step.label))
                    self._always_runs = notice.detail
                else:
                    self._note(notices.uncacheable(step.label, str(step.obstacle), keep=step.options.keep))
            if self._depth > 1:
                self._identify(identify)
            if self._depth > 1:
                step = self._steps[-1]
                if step.table and current.watches():
                    forgetting, key = self.preparation.session.forgetting, bytes.fromhex(self._origin)
                    self.inputs.side_inputs.append(forgetting.side_input(step.table, key))
                self._results = CallResults(self.preparation, self._origin, self.inputs.classes)
                self._resume()

    def _identify(self, identify: Callable[[Inputs], str]) -> None:
        label, keep = self._steps[1].label, any(step.options.keep for step in self._steps)
        try:
            self._origin = identify(self.inputs)
        except Unfingerprintable as error:
            self._give_up(notices.bad_argument(label, " ".join(error.args), keep=keep))
        if self.inputs.declared and any(options.volatile for options in self.inputs.declared):
            self._always_runs = why = f"{label} is given a volatile function, so it always runs"
            self._give_up(Notice("uncacheable", why, "uncacheable", label, warns=False))

    def _note(self, notice: Notice) -> None:
        self._notices = self._notices or Notices(self.preparation.settings, self.preparation.log.warned)
        # Lambdas share a name, and so a log, yet each should hear what is wrong with it.
        self._notices.note(notice._replace(topic=notice.detail) if notice.kind == "uncacheable" else notice)

    def _give_up(self, notice: Notice, depth: int = 0) -> None:
        self._depth = min(self._depth, depth)
        self._note(notice)

    def _resume(self) -> None:
        assert self._results
        if stored := self._results.find(self._depth, self._done):
            self._stored, self._done, self.value = stored, stored.depth, stored.value
            self._provenance = stored.provenance

    def claim(self, *, wait: bool) -> bool:
        """False while someone else computes the same. After True, less or nothing may remain."""
        preparation, session = self.preparation, self.preparation.session
        if max(self._done, 1) >= self._depth or not session.policy.reads:
            return True
        last = self._steps[self._depth - 1]
        quick = preparation.last_seconds is not None and preparation.last_seconds < _LEASED_SECONDS
        if last.options.store is False or (quick and not last.options.keep):
            return True
        key = item_key(self._origin, [step.operation for step in self._steps[: self._depth]])
        if key in _enclosing_keys.get():
            return True
        with unobserved():
            while not session.claim(key):
                if not wait:
                    return False
                session.wait(key)
            self._leased = key
            _enclosing_keys.set((*_enclosing_keys.get(), key))
            self._resume()
        return True

    def begin_work(self, what: str, seconds: float = 0.0) -> None:
        """`what` names the input, and getting its records took `seconds`."""
        preparation, metrics, results = self.preparation, self._metrics, self._results
        with unobserved():
            if max(self._done, 1) < self._depth or not preparation.session.policy.caches:
                finding = results.finding if results else Finding()
                causes, metrics.evicted_seconds = preparation.causes_of(
                    self._origin, finding, self._depth, what
                )
                metrics.reasons = dict.fromkeys(causes, 1)
        self._provenance = Provenance().add(self._provenance)
        if not self._stored:
            metrics.spent[0] = seconds
            self._provenance.spend(0, Cost(seconds))
            if results:
                results.recompute = seconds
        for options in self.inputs.declared:
            if options.ttl is not None:
                expires = preparation.session.clock.now() + options.ttl
                self._provenance.expires = earliest(self._provenance.expires, expires)

    @contextmanager
    def running(self, step: Step, *, in_task: bool = False) -> Iterator[None]:
        """Around the user's function. Calls that it makes follow the settings that this one carries."""
        preparation, options = self.preparation, step.options
        with unobserved():
            world = SideInputState(preparation.session.memo) if options.files or options.env else None
            self._observation = Observation(
                preparation.setups[step.id],
                self._note,
                world.declared(options.files, options.env) if world else (),
                exempt=self.inputs.files,
                given=self.inputs.with_code,
                per_record=bool(step.kind.answer),
                in_task=in_task,
            )
        began = self._timer()
        try:
            with settings_block(preparation.carried | block_settings()), self._observation:
                yield
        finally:
            self._metrics.spent[step.id] = self._timer() - began

    def produced(self, step: Step, value: Any, *, owns_input: bool = False) -> None:
        """Store an output where that is right and pays. Only its owner may change an input in place."""
        self.value, self._done = value, step.id + 1
        results, observation, seconds = self._results, self._observation, self._metrics.spent[step.id]
        self.preparation.last_seconds = sum(self._metrics.spent.values())
        with unobserved():
            reads = observation.end_record() if step.kind.answer else None
            row = (
                Computed(b"", seconds, reads.side_inputs, reads.expires) if reads else Computed(b"", seconds)
            )
            shared = self._provenance.add(observation.provenance())
            if reads and (why := why_unstorable(reads)):
                observation.taint(shared, why)
            self._provenance = provenance_of_rows(step.id, [row]).add(shared)
            self._effects = [*(self._effects or ()), *(observation.effects or ())] or None
            if (
                results is None
                or step.id >= self._depth
                or not self._is_as_before(step, owns_input)
                or shared.tainted
            ):
                return
            results.recompute += seconds
            if step.options.keep:
                save_copies(self.preparation.session, self.preparation.job.name, step.label, self._provenance)
            if self._effects or not results.store_row(value, row, shared):
                results.store_item(
                    step, value, self._provenance, self._effects, last=self._done == self._depth
                )

    def _is_as_before(self, step: Step, owns_input: bool) -> bool:
        if step.fingerprint and (variable := step.fingerprint.changed_state()):
            self._give_up(notices.changes_state(step.label, variable, keep=step.options.keep), step.id)
        elif file := self.inputs.changed_file():
            self._give_up(notices.not_stored(step.label, f"{file} changed while it ran"), step.id)
        elif not owns_input and (name := self.inputs.changed_value()):
            why = f"{name} is changed by the call"
            self._give_up(notices.bad_argument(step.label, why, keep=step.options.keep), step.id)
        return step.id < self._depth

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        preparation = self.preparation
        # An enclosing step may catch an error that a second try would not meet.
        why = self._always_runs if error is None else f"a call of {self._steps[-1].label} raised an exception"
        tell_provenance(preparation.job, self._provenance, self.inputs.side_inputs, why)
        with unobserved():
            try:
                for notice in self._results.metrics.notices if self._results and error is None else ():
                    self._note(notice)
            finally:
                if self._leased:
                    _enclosing_keys.set(tuple(key for key in _enclosing_keys.get() if key != self._leased))
                    preparation.session.release(self._leased)
                self._record(error)

    def _record(self, error: BaseException | None) -> None:
        preparation, metrics, stored = self.preparation, self._metrics, self._stored
        metrics.depths[stored.depth if stored else 0] = 1
        if stored:
            metrics.avoided = {id: cost.seconds for id, cost in stored.provenance.costs.items()}
        if error is not None:
            step = self._steps[min(self._done or 1, len(self._steps) - 1)]
            metrics.error = RunError(type(error).__name__, step.label, "", str(error)[:1000])
        metrics.input_bytes, metrics.advice = self.inputs.size, preparation.advice
        if self._notices:
            metrics.reasons = dict.fromkeys(self._notices.reasons, 0) | metrics.reasons
            metrics.advice = metrics.advice | dict.fromkeys(self._notices.advice)
        now = self._timer()
        metrics.seconds = now - self._began
        if preparation.log.enter(metrics, stored and stored.tier, stored and stored.match, now):
            preparation.log.write()
        set_latest(partial(preparation.log.record, metrics))
        if error is None:
            preparation.remember()
            preparation.session.warn_of_failures()
