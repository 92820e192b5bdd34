"""What holds from one call of `cached` or `wrap` to the next, until the code or the settings change."""

import copy
from functools import cached_property
from typing import Any

from cachemgr.item import Departure
from cachemgr.run_record import Reason
from cachemgr_client.api.shared_session import session_for
from cachemgr_client.codec.rows import RowCodec
from cachemgr_client.graph.checks import raise_faults, rule_faults
from cachemgr_client.graph.compile import Job, job_name
from cachemgr_client.graph.stages import Scope
from cachemgr_client.planning import causes
from cachemgr_client.planning.baseline import Baseline
from cachemgr_client.settings import Settings
from cachemgr_client.side_inputs import hooks
from cachemgr_client.storage.matcher import Finding
from cachemgr_client.storage.rows import RowTable
from cachemgr_client.worker.step import StepSetup


class Preparation:
    def __init__(self, job: Job, settings: Settings, script: str, carried: dict[str, Any]) -> None:
        self.job = job = copy.copy(job)
        self.steps = steps = tuple(job.steps)
        job.name = settings.job or job_name(script, [step.label for step in steps[1:]])
        self.settings = settings
        self.carried = carried
        self.session = session = session_for(settings)
        self.log = session.log(job)
        self.setups = [StepSetup(job, step, session) for step in steps]
        self.cached_depth = (
            next((s.id for s in steps if s.always_runs), len(steps)) if session.policy.caches else 0
        )
        """How many steps come before the first that always runs."""
        self.table = RowTable(session, job.name, steps[-1]) if session.policy.has_table(steps[-1]) else None
        self.last_seconds: float | None = None
        """What the last call that ran took."""
        first = (steps[1].kind.name, steps[1].label, getattr(steps[1].function, "__qualname__", ""))
        # A default job name changes with the steps, so a worker is also known by its first.
        self.baseline = Baseline(
            job, session, [("calls", job.name, *first), ("calls", job_name(script, ()), *first)]
        )
        self._called = self._checked = self._asked_departure = False
        self._checks_the_world = any(each.check or each.files for step in steps for each in step.declared)

    def outdated(self) -> bool:
        for found in self.job.fingerprints:  # noqa: SIM110
            if found.outdated(running=hooks.in_use()):
                return True
        return False

    def row_codec(self, classes: dict[str, type]) -> RowCodec:
        """A result may also hold the classes that the call's input does, which may be edited meanwhile."""
        return RowCodec(classes | self.job.classes) if classes else self._own_row_codec

    @cached_property
    def _own_row_codec(self) -> RowCodec:
        return RowCodec(self.job.classes)

    @cached_property
    def advice(self) -> dict[str, None]:
        return dict.fromkeys(self.baseline.edits_under_a_version() if self.session.policy.caches else ())

    def check(self) -> None:
        """Each call is a job: declared files and the author's own checks are looked at every time."""
        if not self._checked:
            raise_faults(list(rule_faults(self.job)))
            self._checked = not self._checks_the_world

    def causes_of(self, origin: str, finding: Finding, depth: int, what: str) -> tuple[list[Reason], float]:
        """Why a call has work to do, and the seconds that an eviction has cost. `what` names its input."""
        if by_policy := causes.of_policy(self.session):
            return by_policy, 0.0
        scope, table = Scope.of(self.steps[:depth]), self.table
        label = scope.steps[-1].label
        if table and (objections := table.take_objections()):
            return [Reason(objections[0].kind, label, objections[0].detail)], 0.0
        if rejected := causes.of_rejections(scope, [finding])[0]:
            return [rejected], 0.0
        # Asking is a good part of a quick call's time.
        quick = self.last_seconds is not None and self.last_seconds <= self.session.limits.costly_seconds
        departure = None if quick and table else causes.departures(self.session, scope, [origin])[0]
        if departure := departure or self._rows_departure():
            lost = departure.seconds * (departure.reason == "evicted")
            return [causes.of_departure(departure, label)], lost
        if changes := [reason for step, reason in self.baseline.changes if step.id < depth]:
            return changes, 0.0
        if finding.matches:
            return [Reason("not-stored", label, f"the cache holds no output of {label} for {what}")], 0.0
        if self.baseline.before or self._called:
            return [Reason("input-changed", label, f"the cache holds no item for {what}")], 0.0
        return [Reason("first-run", label, f"{label} has not run here before")], 0.0

    def _rows_departure(self) -> Departure | None:
        """It is the whole table's, so it explains one miss. Asking goes through the journal."""
        asked, self._asked_departure = self._asked_departure, True
        return None if asked or self.table is None else self.table.departure()

    def remember(self) -> None:
        if not self._called:
            self._called = True
            if self.baseline.changes or not self.baseline.before:
                self.baseline.remember()
                self.session.remember_speeds()
