"""What holds from one call to the next, until the code or the settings change."""

import copy
from typing import Any

from cachemgr.description import prefix_digests
from cachemgr.run_record import Reason
from cachemgr_client.calls.caches import caches_for
from cachemgr_client.calls.recent import Recent
from cachemgr_client.codec import Codec
from cachemgr_client.runner.causes import Causes, reach
from cachemgr_client.runner.checks import raise_faults, rule_faults
from cachemgr_client.runner.job import Job, job_name
from cachemgr_client.runner.matcher import Finding
from cachemgr_client.runner.measurements import Measurements
from cachemgr_client.runner.tally import Tally
from cachemgr_client.runner.tasks import Brief
from cachemgr_client.settings import Settings
from cachemgr_client.side_inputs import hooks

_NO_SOURCE: Any = None
"""Only the tasks of a `Dataset` read one."""


class Preparation:
    def __init__(self, job: Job, settings: Settings, script: str, carried: dict[str, Any]) -> None:
        labels = [op.label for op in job.ops[1:]]
        self.job = job = copy.copy(job)
        job.name = settings.job or job_name(script, labels)
        self.settings = settings
        self.carried = carried
        self.caches = caches = caches_for(settings)
        self.account = caches.account(job.name, [op.label for op in job.ops])
        self.measurements = Measurements(caches.memo, job, caches.tiers, settings)
        self.causes = CallCauses(self, script)
        self.cacheable = 0 if settings.policy == "off" else job.cacheable
        self.prefixes = prefix_digests(job.operations)
        self.untracked: dict[int, Any] = {}
        self.recent = Recent(caches.memo)
        steps, digests = tuple(op.step for op in job.ops), tuple(each.fingerprint for each in job.operations)
        self.brief = Brief(_NO_SOURCE, steps, settings, job.name, digests, {}, {}, self.measurements.pace)
        self._codec = Codec(job.classes)
        self._checked = False
        self._checks_the_world = any(each.check or each.files for op in job.ops for each in op.declared)

    def outdated(self) -> bool:
        for found in self.job.fingerprints:  # noqa: SIM110
            if found.outdated(running=hooks.in_use()):
                return True
        return False

    def codec(self, classes: dict[str, type]) -> Codec:
        """A result may also hold the classes that the call's input does."""
        return Codec(classes | self.job.classes) if classes else self._codec

    def check(self) -> None:
        """Each call is a job: declared files and the author's own checks are looked at every time."""
        if not self._checked:
            raise_faults(list(rule_faults(self.job)))
            self._checked = not self._checks_the_world


class CallCauses(Causes):
    """Why a call has work to do."""

    def __init__(self, preparation: Preparation, script: str) -> None:
        job, caches = preparation.job, preparation.caches
        first = (job.ops[1].step.kind, job.ops[1].label, getattr(job.ops[1].function, "__qualname__", ""))
        # A default job name changes with the steps, so a worker is also known by its first.
        names = (("calls", job.name, *first), ("calls", job_name(script, ()), *first))
        super().__init__(job, preparation.settings, caches.tiers, caches.memo, names)
        self._measurements = preparation.measurements
        self._called = False

    def of_call(self, origin: str, finding: Finding, stop: int, what: str) -> tuple[list[Reason], float]:
        """The reasons, and the seconds that an eviction has cost. `what` names the input."""
        if causes := self._policy_causes() or self._rejected([finding])[0]:
            return causes, 0.0
        if departure := self._departures(0, stop, [origin])[0]:
            return [self._departed(departure, stop)], departure.seconds * (departure.reason == "evicted")
        if changes := [reason for index, reason in self._changes if index < stop]:
            return changes, 0.0
        label = self._job.ops[stop - 1].label
        if reach(finding, 0):
            return [Reason("not-stored", label, f"the cache holds no output of {label} for {what}")], 0.0
        if self._before or self._called:
            return [Reason("input-changed", label, f"the cache holds no item for {what}")], 0.0
        return [Reason("first-run", label, f"{label} has not run here before")], 0.0

    def remember(self) -> None:
        if not self._called:
            self._called = True
            if self._changes or not self._before:
                self._remember()
                self._measurements.save(Tally())
