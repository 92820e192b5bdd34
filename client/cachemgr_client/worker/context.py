"""What one process needs to run a job's tasks."""

from collections.abc import Callable
from typing import Any

from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.notices import Notice
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.stages import Scope
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Tools
from cachemgr_client.storage.notes import Notes
from cachemgr_client.storage.results import Publisher, entries_for
from cachemgr_client.storage.session import Session
from cachemgr_client.tasks import JobSpec, Modes, Outcome
from cachemgr_client.worker.recording import Recording
from cachemgr_client.worker.step import Notify, Observation, StepSetup
from cachemgr_client.worker.timing import Timing


class WorkerContext:
    def __init__(
        self,
        spec: JobSpec,
        job: Job,
        session: Session,
        put_away: Callable[[bytes], Any] = lambda data: data,
        notify: Notify | None = None,
    ) -> None:
        """Only the driver's has `notify`. A worker's notices wait for the end of its unit."""
        self.spec = spec
        self.job = job
        self.session = session
        self.clock = session.clock
        self.tools = Tools(job.classes, session.limits, put_away)
        self.publisher = Publisher(session)
        self.in_driver = notify is not None
        self.notify = notify or self._keep_notice
        self.modes = Modes()
        self.outcome = Outcome()
        """Of the unit that is running."""
        self.differing = {s.id for s in job.steps if s.operation.fingerprint != spec.digests[s.id]}
        self.setups = [StepSetup(job, step, session, step.id in self.differing) for step in job.steps]
        self.timings = [Timing(session.limits.costly_seconds) for _ in job.steps]
        self.feed_rates: dict[int, float] = {}
        """By chain: the seconds that getting one of its records took on the last leaf."""
        self.unloaded = {step.id for step in job.steps if step.fingerprint and step.fingerprint.memos}
        """The steps that have a memo, which they have yet to fill in this process."""
        self.changed: dict[int, str] = {}
        """Once a step's state has changed, all that it computes later in this process rests on the change."""
        self.unchecked: set[Step] = set()
        """The steps that have run since their large values were looked through."""
        self.between_batches: Callable[[], None] = lambda: None
        """In a worker it raises once the run has ended."""
        self._declined: dict[int, tuple[float | None, int]] = {}

    @property
    def metrics(self) -> Metrics:
        return self.outcome.metrics

    def begin(self, modes: Modes) -> Outcome:
        """Start a unit. What this process has found out may not have reached the driver's modes yet."""
        changed = self.job.from_on(self.job.steps[id] for id in self.changed)
        self.modes = modes._replace(uncached=modes.uncached | changed) if changed else modes
        self.outcome = Outcome()
        return self.outcome

    def end(self) -> None:
        outcome, tiers = self.outcome, self.session.tiers
        self.check_state()
        self.publisher.flush(outcome.metrics)
        outcome.unshared, self.publisher.unshared = self.publisher.unshared, []
        outcome.tiers = tiers.state
        for failure in tiers.failures:
            outcome.metrics.notice(failure)

    def _keep_notice(self, notice: Notice) -> None:
        notice.raise_if_fatal(self.session.settings)
        self.metrics.notice(notice)

    def observation(self, step: Step, **options: Any) -> Observation:
        return Observation(self.setups[step.id], self.notify, self.spec.declared.get(step.id, ()), **options)

    def ran(self, step: Step, observation: Observation) -> None:
        """See whether it has changed its state. Large values wait for `check_state`."""
        if observation.changed:
            self.note_change(step, observation.changed)
        elif (found := step.fingerprint) and found.digest and step.id not in self.changed:
            self.note_change(step, found.changed_state(skim=found.large))
            if found.large:
                self.unchecked.add(step)

    def check_state(self) -> None:
        """It comes before anything is published. Any of the waiting items may rest on a change."""
        began = self.clock.timer()
        while self.unchecked:
            step = self.unchecked.pop()
            if step.fingerprint and (variable := step.fingerprint.changed_state()):
                self.note_change(step, variable)
                self.publisher.discard()
        self.outcome.check_seconds += self.clock.timer() - began

    def note_change(self, step: Step, variable: str | None) -> None:
        if variable and step.id not in self.changed:
            self.changed[step.id] = self.outcome.changed[step.id] = variable
            self.modes = self.modes._replace(uncached=self.modes.uncached | self.job.from_on([step]))

    def recording(self, step: Step, *, forks: bool) -> Recording | None:
        """For a step in the middle of a chain."""
        if self.session.policy.stores(step) is False or step.id in self.modes.uncached:
            return None
        chance = self.session.policy.chance(step, self.spec.chances, forks=forks)
        rate, times = self._declined.get(step.id, (None, 0))
        # A trial is short, and so may mislead. It is repeated, ever more seldom.
        known = None if times.bit_count() == 1 else rate
        return Recording(self.tools.codec, self.clock, chance, known)

    def note_recording(self, step: Step, recording: Recording) -> None:
        times = self._declined.pop(step.id, (None, 0))[1]
        if not recording.alive:
            self._declined[step.id] = (recording.rate, times + 1)

    def publish(self, origin: str, scope: Scope, result: Result, coding_seconds: float) -> None:
        notes = Notes(coding=coding_seconds)
        self.publisher.add(entries_for(self.session, self.job.name, origin, scope, result, notes))
