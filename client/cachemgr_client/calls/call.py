"""One call: look up, claim, run, publish, account.

The user's function is called by the caller, between these steps, so recursion costs few frames. All that
is done here is unobserved, or an enclosing operation would come to depend on the cache's own files.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from typing import Any, Self

from cachemgr.description import description_key
from cachemgr_client.calls.account import Spending
from cachemgr_client.calls.inputs import Inputs
from cachemgr_client.calls.preparation import Preparation
from cachemgr_client.calls.results import Results, decoded
from cachemgr_client.fingerprint import Unfingerprintable
from cachemgr_client.latest import set_latest
from cachemgr_client.runner import notices
from cachemgr_client.runner.job import Op
from cachemgr_client.runner.lineage import Lineage
from cachemgr_client.runner.matcher import Finding, Match
from cachemgr_client.runner.notices import Notices
from cachemgr_client.runner.tally import Notice
from cachemgr_client.settings import block_settings, settings_block
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.side_inputs.observer import Observer
from cachemgr_client.side_inputs.process import apply_effects, pass_outward
from cachemgr_client.side_inputs.recording import report
from cachemgr_client.side_inputs.threads import current

_enclosing_keys: ContextVar[tuple[str, ...]] = ContextVar("cachemgr_leased", default=())


class Call:
    value: Any = None
    """The output of the operations before `_done`."""
    _done = 0
    _origin = ""
    _match: Match | None = None
    _finding = Finding()
    _lineage = Lineage()
    _results: Results
    _has_results = False
    _notices: Notices | None = None
    _leased: str | None = None
    _always_runs: str | None = None

    def __init__(self, prepare: Callable[[], Preparation]) -> None:
        self._began = perf_counter()
        self.preparation = preparation = prepare()
        self.inputs = Inputs(preparation.caches.memo, preparation.settings.dir)
        self._ops = preparation.job.ops
        self._cacheable = preparation.cacheable
        self._spent = Spending()

    def __enter__(self) -> Self:
        return self

    @property
    def remaining(self) -> list[Op]:
        return self._ops[self._done or 1 :]

    @property
    def resumes(self) -> bool:
        return self._match is not None

    def look_up(self, identify: Callable[[Inputs], str]) -> None:
        """`identify` gives the origin."""
        preparation = self.preparation
        with unobserved():
            preparation.check()
            if self._cacheable < len(self._ops):
                for notice in notices.always_runs(preparation.job):
                    self._note(notice)
                    if self._ops[preparation.job.cacheable].options.volatile:
                        self._always_runs = notice.detail
            if self._cacheable > 1:
                self._identify(identify)
            if self._cacheable <= 1:
                return
            if recent := preparation.recent.get(self._origin):
                self._take(recent[0], decoded(*recent, preparation.codec(self.inputs.classes)))
            else:
                self._resume()

    def _identify(self, identify: Callable[[Inputs], str]) -> None:
        try:
            self._origin = identify(self.inputs)
        except Unfingerprintable as error:
            self._give_up(notices.bad_argument(self._ops[1], " ".join(error.args)))
        if self.inputs.declared and any(options.volatile for options in self.inputs.declared):
            label = self._ops[1].label
            self._always_runs = why = f"{label} is given a volatile function, so it always runs"
            self._give_up(Notice("uncacheable", why, "uncacheable", label, warns=False))

    def _note(self, notice: Notice) -> None:
        self._notices = self._notices or Notices(self.preparation.settings, self.preparation.account.warned)
        # Lambdas share a name, and so an account, yet each should hear what is wrong with it.
        self._notices.note(notice._replace(topic=notice.detail) if notice.kind == "uncacheable" else notice)

    def _give_up(self, notice: Notice, cacheable: int = 0) -> None:
        self._cacheable = min(self._cacheable, cacheable)
        self._note(notice)

    def _open_results(self) -> Results:
        if not self._has_results:
            self._results, self._has_results = Results(self.preparation, self.inputs, self._origin), True
        return self._results

    def _resume(self) -> None:
        results = self._open_results()
        self._finding = results.find(self._cacheable)
        for match in self._finding.matches:
            if match.stop > self._done and (loaded := results.load(match)):
                return self._take(match, loaded[0])

    def _take(self, match: Match, value: Any) -> None:
        if effects := match.item.notes.get("effects"):
            apply_effects(effects)
        self._match, self._done, self._lineage, self.value = match, match.stop, match.lineage, value

    def claim(self, *, wait: bool) -> bool:
        """False while someone else computes the same. After True, less or nothing may remain."""
        preparation = self.preparation
        if max(self._done, 1) >= self._cacheable or preparation.settings.policy == "refresh":
            return True
        key = description_key(self._origin, preparation.prefixes[self._cacheable])
        if key in _enclosing_keys.get() or self._ops[self._cacheable - 1].options.store is False:
            return True
        with unobserved():
            while not preparation.caches.claim(key):
                if not wait:
                    return False
                preparation.caches.wait(key)
            self._leased = key
            _enclosing_keys.set((*_enclosing_keys.get(), key))
            self._resume()
        return True

    def begin_work(self, what: str, seconds: float = 0.0) -> None:
        """`what` names the input, and getting its records took `seconds`."""
        preparation, spent = self.preparation, self._spent
        spent.compute_seconds += seconds
        with unobserved():
            if max(self._done, 1) < self._cacheable or preparation.settings.policy == "off":
                causes, lost = preparation.causes.of_call(self._origin, self._finding, self._cacheable, what)
                spent.reasons, spent.evicted_seconds = dict.fromkeys(causes, 1), lost
            if preparation.settings.policy != "off":
                self._lineage = self._open_results().begin(self._match, seconds)

    @contextmanager
    def running(self, op: Op, kind: type[Observer] = Observer) -> Iterator[None]:
        """Around the user's function. Calls that it makes follow the settings that this one carries."""
        with unobserved():
            self._observer = self._results.observer(op, kind) if self._has_results else None
        began = perf_counter()
        try:
            with settings_block(self.preparation.carried | block_settings()), self._observer or nullcontext():
                yield
        finally:
            self._seconds = perf_counter() - began
            self._spent.compute_seconds += self._seconds

    def produced(self, op: Op, value: Any, *, owns_input: bool = False) -> None:
        """Store an output where that is right and pays. Only its owner may change an input in place."""
        self.value, self._done = value, op.index + 1
        if self._observer is None or op.fingerprint is None:
            return
        with unobserved():
            self._results.extend(self._lineage, op, self._observer, self._seconds)
            if op.index >= self._cacheable:
                return
            if variable := op.fingerprint.changed_state():
                self._give_up(notices.changes_state(op, variable), op.index)
            elif file := self.inputs.changed_file():
                self._give_up(notices.changed_meanwhile(op, file), op.index)
            elif not owns_input and (name := self.inputs.changed_value()):
                self._give_up(notices.bad_argument(op, f"{name} is changed by the call"), op.index)
            elif not self._lineage.tainted:
                self._results.store(op, value, self._lineage, last=self._done == self._cacheable)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if current.watches():
            self._tell_enclosing(error)
        with unobserved():
            try:
                if error is None:
                    self._warn()
            finally:
                if self._leased:
                    _enclosing_keys.set(tuple(key for key in _enclosing_keys.get() if key != self._leased))
                    self.preparation.caches.release(self._leased)
                self._account(error)

    def _tell_enclosing(self, error: BaseException | None) -> None:
        """On a hit it has seen nothing. And it may catch an error that a second try would not meet."""
        lineage = self._lineage
        raised = f"a call of {self._ops[-1].label} raised an exception"
        report(
            (*pass_outward(lineage.side_inputs), *self.inputs.side_inputs),
            (what for at, what in lineage.untracked if not self._ops[at].accepted),
            expires=lineage.expires,
            unstorable=self._always_runs if error is None else raised,
        )

    def _warn(self) -> None:
        for notice in self._results.notices if self._has_results else ():
            self._note(notice)
        if self._lineage.untracked:
            for notice in notices.untracked(self.preparation.job, self._lineage, self._cacheable):
                self._note(notice)

    def _account(self, error: BaseException | None) -> None:
        preparation, spent, match = self.preparation, self._spent, self._match
        if match is None:
            spent.computed = 1
        elif match.stop == len(self._ops):
            spent.exact = 1
        else:
            spent.subset = 1
        spent.avoided = match.lineage.seconds if match else {}
        spent.failed, spent.input_bytes = int(error is not None), self.inputs.size
        if self._notices:
            spent.reasons = dict.fromkeys(self._notices.reasons, 0) | spent.reasons
            spent.advice = dict.fromkeys(self._notices.advice)
        now = perf_counter()
        spent.seconds = now - self._began
        if preparation.account.enter(spent, match, now):
            preparation.account.write()
        set_latest(partial(preparation.account.record, spent))
        if error is None:
            preparation.causes.remember()
            preparation.caches.warn_of_failures()
