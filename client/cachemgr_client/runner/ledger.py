"""What a run did, gathered into its record and its report."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from cachemgr.run_record import Reason, RunRecord
from cachemgr_client.latest import set_latest
from cachemgr_client.runner import notices
from cachemgr_client.runner.enclosing import tell_lineage
from cachemgr_client.runner.forecast import Forecast, learn
from cachemgr_client.runner.job import Op
from cachemgr_client.runner.lineage import Lineage
from cachemgr_client.runner.survey import Survey
from cachemgr_client.runner.tally import Notice, Tally
from cachemgr_estimator.units import format_size

_MOST_REASONS = 40
_MOST_OUTCOME_RUNS = 2000
_SLOW_MAP_SECONDS = 2.0


class Ledger:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._notices = notices.Notices(survey.settings)
        self.tally = Tally()
        self.forecast: Forecast | None = None
        self.stateful = any(op.obstacle for op in survey.job.ops)
        self._reset()

    def _reset(self) -> None:
        self.job_causes: list[Reason] = []
        self.skipped = 0
        self._outcomes: list[tuple[str, int]] = []
        self._causes = Counter[Reason]()
        self._unexplained: int | None = None

    def begin(self) -> None:
        """Start an attempt. What earlier ones cost stays in the tally."""
        self._reset()
        self.tally.avoided.clear()
        for notice in notices.always_runs(self._survey.job):
            self.note(notice)

    def note(self, notice: Notice) -> None:
        self._notices.note(notice)

    def absorb(self, tally: Tally) -> None:
        self.tally.add(tally)
        for notice in tally.notices:
            self.note(notice)

    def changes_state(self, op: Op, variable: str) -> None:
        self.stateful = True
        self._survey.measurements.changes[op.index] = variable
        self.note(notices.changes_state(op, variable))

    def used(self, lineage: Lineage) -> None:
        tell_lineage(lineage)
        for notice in notices.untracked(self._survey.job, lineage, self._survey.cacheable):
            self.note(notice)

    def count(self, outcome: str, splits: int, lineage: Lineage) -> None:
        """How the next splits in input order were served."""
        self.skipped += lineage.skipped
        if self._outcomes and self._outcomes[-1][0] == outcome:
            splits += self._outcomes.pop()[1]
        if splits:
            self._outcomes.append((outcome, splits))

    def explain(self, causes: Iterable[Reason], splits: int) -> None:
        self._causes.update(dict.fromkeys(causes, splits))
        if not causes:
            self._unexplained = (self._unexplained or 0) + splits

    def reasons(self) -> tuple[Reason, ...]:
        told = {cause.kind for cause in self._causes} & _WHOLESALE
        untold = [cause for cause in self.job_causes if cause.kind not in told]
        causes = dict.fromkeys(untold, 0) | dict(self._causes)
        reasons = [*self._notices.reasons, *(replace(cause, splits=n) for cause, n in causes.items())]
        covered = self._notices.reasons or any(cause.kind in _WHOLESALE for cause in self.job_causes)
        if (self._unexplained and not covered) or (self._unexplained is not None and not reasons):
            why = "the cache holds no item: it was not worth storing, or was removed"
            if (last := self._survey.job.ops[-1]).options.store is False:
                why = f"{last.label} is declared store=False"
            reasons.append(Reason("not-stored", self._survey.job.ops[-1].label, why, self._unexplained or 0))
        return tuple(reasons[:_MOST_REASONS])

    def splits(self, outcome: str) -> int:
        return sum(count for each, count in self._outcomes if each == outcome)

    def close(self, status: str, evicted_seconds: float) -> None:
        survey = self._survey
        # `take` reads a split only in part, which would pass for a split of few records.
        if self.tally.work and survey.request.limit is None:
            survey.measurements.save(self.tally)
        if status == "succeeded":
            learn(self.forecast, self.tally)
        record = self.record(status, evicted_seconds)
        for tier in survey.tiers.by_name.values():
            tier.writing(lambda cache: cache.record_runs([record]), 0)
        set_latest(lambda: record)
        for failure in survey.tiers.failures:
            self.note(failure)

    def record(self, status: str, evicted_seconds: float) -> RunRecord:
        survey, tally = self._survey, self.tally
        forecast = self.forecast if status == "succeeded" else None
        avoided = Counter[str]()
        for index, seconds in tally.avoided.items():
            avoided[survey.job.ops[index].label] += seconds  # type: ignore[assignment]
        overhead = (
            survey.phases["start-up"] + survey.phases["scan"] + tally.load_seconds + tally.write_seconds
        )
        return RunRecord(
            id=os.urandom(8).hex(),
            job=survey.job.name,
            started=survey.started,
            seconds=time.perf_counter() - survey.began,
            status=status,
            workers=survey.settings.workers,
            input_bytes=survey.root.size,
            splits_exact=self.splits("exact"),
            splits_subset=self.splits("subset"),
            splits_computed=self.splits("computed"),
            outcomes=tuple(self._outcomes) if len(self._outcomes) <= _MOST_OUTCOME_RUNS else (),
            reasons=self.reasons(),
            advice=(*self._notices.advice, *self._advice()),
            skipped_records=self.skipped,
            phases={name: seconds for name, seconds in survey.phases.items() if seconds},
            predicted_seconds=forecast.seconds if forecast else None,
            low=forecast.low if forecast else None,
            high=forecast.high if forecast else None,
            basis=forecast.basis if forecast else "",
            compute_seconds=tally.compute_seconds,
            avoided_seconds=sum(tally.avoided.values()),
            overhead_seconds=0.0 if survey.settings.policy == "off" else overhead + survey.matcher.seconds,
            avoided_by_operation=dict(avoided),
            evicted_seconds=evicted_seconds,
            details={"local_reads": tally.local_reads, "server_reads": tally.server_reads},
        )

    def _advice(self) -> list[str]:
        survey = self._survey
        splits, workers = survey.root.count, survey.settings.workers
        if not (0 < splits < workers and survey.phases["map"] > _SLOW_MAP_SECONDS and not self.stateful):
            return []
        if survey.request.source.name == "read_files":
            return []
        size = format_size(max(survey.root.size // (8 * workers), 1000)).replace(" ", "")
        return [
            f'the input has fewer splits than the {workers} workers: split_size="{size}" would use them all'
        ]


_WHOLESALE = frozenset({"side-input-changed", "expired", "evicted", "damaged"})
"""Said of the job's whole result, these also explain splits that had no item of their own."""
