"""Observing a step's function while it runs. `Dataset`, `wrap` and `cached` all go through here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from cachemgr.errors import CacheError
from cachemgr.item import SideInput
from cachemgr_client.data import notices
from cachemgr_client.data.notices import Notice
from cachemgr_client.data.provenance import Cost, Provenance, earliest
from cachemgr_client.fingerprint import Fingerprint, fingerprint
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.step import Step
from cachemgr_client.side_inputs.ambient import is_variation
from cachemgr_client.side_inputs.findings import Observed
from cachemgr_client.side_inputs.threads import current
from cachemgr_client.storage.session import Session

if TYPE_CHECKING:
    from cachemgr_client.side_inputs.ambient.generators import State
    from cachemgr_client.side_inputs.observer import Observer
    from cachemgr_client.side_inputs.process import CodeFacts, ProcessWatch

Notify = Callable[[Notice], None]


class StepSetup:
    """What observing one step needs, worked out once in each process."""

    def __init__(self, job: Job, step: Step, session: Session, differs: bool = False) -> None:
        """A worker's step `differs` if its fingerprint is not the driver's."""
        self.step = step
        self.session = session
        self.differs = differs
        self.always_observes = False
        """Even with no cache."""
        self.in_script: Mapping[str, State] | None = None
        """In a worker: the script's shared generators. Its process is then watched under any policy."""
        self.vet: Callable[[], None] = lambda: None
        """Raises if this process cannot give the answer that the script's would."""
        self._job = job
        self._given: dict[str | None, CodeFacts] = {}

    @property
    def may_reach_out(self) -> bool:
        return self.step.function is not None and self.step.id not in self._job.inert

    @property
    def observes(self) -> bool:
        return (self.session.policy.caches or self.always_observes) and self.may_reach_out

    @cached_property
    def facts(self) -> "CodeFacts":
        """A record's methods may read the clock as well as the function can."""
        from cachemgr_client.side_inputs.process import scan_code

        classes = [kind for found in self.reached[:-1] for kind in found.classes.values()]
        return scan_code(self.step.function, accepted=self.step.accepts_untracked, given=classes)

    def facts_given(self, given: Sequence[Any], found: Fingerprint) -> "CodeFacts":
        """With the code among a call's arguments. A method is given its `self` on every miss."""
        if (facts := self._given.get(found.digest)) is None:
            from cachemgr_client.side_inputs.process import scan_code

            facts = scan_code(self.step.function, accepted=self.step.accepts_untracked, given=given)
            self._given = {found.digest: facts} if found.digest else {}
        return facts

    @cached_property
    def reached(self) -> list[Fingerprint]:
        """A record may be an earlier step's object, whose methods reach what that step does."""
        earlier = (each.fingerprint for each in self._job.before(self.step))
        own = [self.step.fingerprint] if self.step.fingerprint else []
        return [*(found for found in earlier if found and found.defines_methods), *own]

    @cached_property
    def needs_own_records(self) -> bool:
        """Whether it may change a record in place, after a step that may have given one object twice."""
        found, before = self.step.fingerprint, self._job.before(self.step)
        multiplied = any(each.kind.shape is Shape.NARROW and each.kind.outputs[1] is None for each in before)
        return bool(multiplied and found and found.may_alter_records)

    @cached_property
    def captured(self) -> set[int]:
        found = (each.fingerprint for each in self._job.before(self.step))
        return {identity for each in found if each for identity in each.instances}

    @cached_property
    def kept_later(self) -> Step | None:
        """A later step whose paid results lie in items, which would be held along with this step's."""
        ends = (chain.steps[-1] for chain in self._job.chains if self.step in chain.steps[:-1])
        return next(filter(self.session.policy.keeps_items, ends), None) if self.step.kind.operator else None

    @cached_property
    def vouched_for(self) -> bool:
        """Whether a plain function that it calls has a `version`. Nobody can tell whose call goes out."""
        return any(options.version is not None for options in self.step.declared)


@contextmanager
def ready_to_observe(setups: Iterable[StepSetup]) -> Iterator[None]:
    """Makes it quicker to enter these steps' observations, which a leaf does for every batch."""
    if not (facts := [setup.facts for setup in setups if setup.observes]):
        yield
        return
    from cachemgr_client.side_inputs import hooks
    from cachemgr_client.side_inputs.process.watch import taps_in_place

    with hooks.in_place(), taps_in_place(facts):
        yield


class Observation:
    """Entered around each stretch of a step's function, for one task or one call."""

    def __init__(
        self,
        setup: StepSetup,
        notify: Notify,
        declared: Iterable[SideInput] = (),
        *,
        exempt: Iterable[str] = (),
        given: Sequence[Any] = (),
        per_record: bool = False,
        in_task: bool = False,
    ) -> None:
        """`exempt` are paths whose content is in the key, and `given` are arguments that hold code."""
        self._setup = setup
        self._step = step = setup.step
        self._notify = notify
        self._declared = frozenset(declared)
        self._born = setup.session.clock.now()
        self._entered = False
        self._refusal: CacheError | None = None
        self.effects: Any = None
        """What it did to the process, which a hit of a call must do as well."""
        self.options_set = frozenset[str]()
        self.changed: str | None = None
        """A shared generator or an option, through which each leaf depends on those before it."""
        self._observer: Observer | None = None
        self._process: ProcessWatch | None = None
        if not (setup.observes or (setup.in_script is not None and setup.may_reach_out)):
            return
        # A job of inert steps never loads these, which are a tenth of a short run.
        from cachemgr_client.side_inputs import observer, process

        if setup.observes:
            reached = [*setup.reached, *([fingerprint(partial(tuple, given))] if given else [])]
            self._facts = setup.facts_given(given, reached[-1]) if given else setup.facts
            self._observer = (observer.TaskObserver if in_task else observer.Observer)(
                {id(memo): memo for found in reached for memo in found.memos}.values(),
                exempt,
                setup.session.memo,
                {code: keeps for found in reached for code, keeps in found.holders.items()},
                on_untracked=None if setup.vouched_for else self._untracked,
                ignore=[name for options in step.declared for name in options.ignore],
                accepts=step.accepts_untracked,
                per_record=per_record,
            )
        else:
            self._facts = setup.facts
        self._process = process.ProcessWatch(self._facts, setup.in_script)

    def __enter__(self) -> Self:
        if self._process:
            self._setup.vet()
            if not self._entered:
                self._entered = True
                for what in self._facts.untracked:
                    self._untracked(what)
            if self._observer:
                self._observer.__enter__()
            else:
                self._was_muted = current.mute(False)
            self._process.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        if self._process:
            try:
                self._process.__exit__(*error)
            finally:
                if self._observer:
                    self._observer.__exit__(*error)
                else:
                    current.mute(self._was_muted)
            self._setup.vet()
            if self._refusal:  # a client library wraps it, and the function may have caught that
                raise self._refusal from None

    def _untracked(self, what: str) -> None:
        step = self._step
        if not (step.accepts_untracked or step.always_runs):
            try:
                if later := self._setup.kept_later:
                    why = f"{step.label}, before it, uses {what}. Give {step.label} keep=True or a ttl"
                    self._notify(notices.cannot_be_kept(later.label, why))
                self._notify(
                    notices.held(step.label, what, "cm.op" if step.kind.name != "cached" else "cm.cached")
                )
            except CacheError as refusal:
                self._refusal = refusal
                raise

    def end_record(self) -> Observed | None:
        """What the call that has just ended read for itself alone."""
        return self._observer.end_record() if self._observer else None

    def provenance(self, cost: Cost | None = None) -> Provenance:
        """What running the step has added to a result's provenance."""
        step, provenance = self._step, Provenance(side_inputs=self._declared, born=self._born)
        if cost is not None:
            provenance.costs[step.id] = cost
        if step.options.ttl is not None:
            provenance.expires = self._born + step.options.ttl
        if self._setup.differs:
            self.taint(provenance, "a worker's Python, packages or code differ from the driver's", warns=True)
        if self._process and self._entered:
            observed = self._observer.finish() if self._observer else Observed()
            used = self._process.finish()
            provenance.side_inputs |= frozenset((*observed.side_inputs, *used.side_inputs))
            provenance.expires = earliest(provenance.expires, observed.expires)
            self.effects, self.options_set = used.effects, used.options_set
            if used.options_set and self._facts.sets_sometimes:
                self.changed = notices.OPTION
            elif used.draws and used.effects:
                self.changed = notices.GENERATOR
            vouched = self._setup.vouched_for and not step.accepts_untracked
            untracked = {*(() if vouched else observed.untracked), *used.untracked, *self._facts.untracked}
            untracked = untracked if self._setup.session.policy.caches else set()
            provenance.untracked = frozenset((step.id, what) for what in untracked)
            if untracked:  # or a `keep` that is added tomorrow would not find it
                provenance.side_inputs = frozenset(s for s in provenance.side_inputs if not is_variation(s))
            for what in sorted(untracked):
                self._untracked(what)
            if why := why_unstorable(observed) or (used.unstable and f"{used.unstable} changed while it ran"):
                self.taint(provenance, why)
        return provenance

    def taint(self, provenance: Provenance, why: str, *, warns: bool = False) -> None:
        provenance.tainted = True
        self._notify(notices.not_stored(self._step.label, why, warns=warns or self._step.options.keep))


def why_unstorable(observed: Observed) -> str | None:
    return f"{observed.unstable} changed while it ran" if observed.unstable else observed.unstorable
