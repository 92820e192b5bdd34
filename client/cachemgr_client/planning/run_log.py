"""What a run did, gathered into its record."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from cachemgr.run_record import FileOutcomes, Reason, RunError, RunRecord, StepRecord
from cachemgr_client.data import notices
from cachemgr_client.data.metrics import Metrics, spent_seconds
from cachemgr_client.data.notices import Notice
from cachemgr_client.data.provenance import Cost, Provenance, greatest
from cachemgr_client.graph.stages import Chain, Feed, Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.planning.forecast import Forecast
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.side_inputs.threads import current
from cachemgr_estimator.rates import Work

UNFINISHED, EXACT, SUBSET, COMPUTED = range(4)
_OUTCOMES = ("unfinished", "exact", "subset", "computed")
_MOST_REASONS = 40
_MOST_OUTCOME_RUNS = 2000
_MOST_FILES = 200
_WHOLESALE = frozenset({"side-input-changed", "expired", "evicted", "damaged", "undeclared"})
"""Said of a stage's whole result, these also explain splits that had no item of their own."""


def across(chains: Iterable[tuple[Chain, Provenance]]) -> Provenance:
    """Of several chains. A step counts once for the chains that share it, and for each that has its own."""
    chains = list(chains)
    provenance = Provenance.overlaid(each for _, each in chains)
    links = greatest(
        {
            link.id: each.costs[link.step.id]
            for link in end.upward()
            if link.step and link.step.id in each.costs
        }
        for end, each in chains
    )
    summed = Provenance()
    for link in {link for end, _ in chains for link in end.upward() if link.id in links}:
        summed.spend(link.steps[-1].id, links[link.id])
    provenance.costs = greatest([provenance.costs, summed.costs])
    return provenance


def outcome_of(chain: Chain, depth: int) -> int:
    """Of a leaf whose item covers so many of the chain's steps."""
    return EXACT if depth == chain.depth else SUBSET if depth else COMPUTED


class RunLog:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._notices = notices.Notices(planner.session.settings)
        self.note = self._notices.note
        self.metrics = Metrics()
        self._is_enclosed = bool(current.watches())
        self.forecast: Forecast | None = None
        self.begin()

    def begin(self) -> None:
        """Start an attempt. What earlier ones cost stays in the metrics."""
        self.job_causes: list[Reason] = []
        self._outcomes: dict[Step, bytearray] = {}
        self._causes = Counter[Reason]()
        self._unexplained: int | None = None
        self._served: dict[Chain, Provenance] = {}
        self._used: list[Provenance] = []

    def note_what_always_runs(self) -> None:
        job = self._planner.job
        for step in job.steps:
            if step.options.volatile:
                self.note(notices.volatile(step.label))
            elif step.obstacle:
                self.note(notices.uncacheable(step.label, step.obstacle, keep=step.options.keep))
            elif self._planner.session.policy.keeps_items(step) and step.id in self._planner.uncached:
                self.note(notices.cannot_be_kept(step.label, "a step before it runs uncached"))

    def absorb(self, metrics: Metrics) -> None:
        self.metrics.add(metrics)
        for notice in metrics.notices:
            self.note(notice)

    def used(self, provenance: Provenance) -> None:
        """Of a stage's whole result."""
        self._used.append(provenance)

    def stored(self, stage: Stage, provenance: Provenance) -> None:
        if stage.step or stage in self._planner.job.outputs:  # a limit wants only part of any other
            self.used(provenance)
        for reader in (step for step in stage.scope.covers if step.source):
            splits = self._splits(reader)
            self._count(reader, 0, len(splits), EXACT if stage in self._planner.job.outputs else SUBSET)

    def served(self, chain: Chain, provenance: Provenance) -> None:
        """Of a leaf, or of a node of its tree.

        Side inputs are left to the stage's whole result, unless an enclosing step may stop before that.
        """
        self._served.setdefault(chain, Provenance()).add(provenance, side_inputs=self._is_enclosed)

    def count(
        self, feed: Feed, node: Subtree, outcome: int, causes: Iterable[Reason] = (), *, again: bool = False
    ) -> None:
        """With `again`, another chain has given the reasons for these splits."""
        splits = node.count if feed.source else 0
        if feed.source and feed.step:
            self._count(feed.step, node.first, splits, outcome)
        if outcome != EXACT and not again:
            self.explain(causes, splits)

    def explain(self, causes: Iterable[Reason], splits: int = 0) -> None:
        causes = dict.fromkeys(causes, splits)
        self._causes.update(causes)
        if not causes:
            self._unexplained = (self._unexplained or 0) + splits

    def _splits(self, reader: Step) -> bytearray:
        if reader not in self._outcomes:
            files = self._planner.plan.scanned.get(reader, ())
            self._outcomes[reader] = bytearray(sum(len(splits) for _, splits in files))
        return self._outcomes[reader]

    def _count(self, reader: Step, first: int, count: int, outcome: int) -> None:
        """A split that several chains want counts by the one that had most to do."""
        splits = self._splits(reader)
        raised = bytes(max(outcome, known) for known in range(4)).ljust(256, b"\0")
        splits[first : first + count] = splits[first : first + count].translate(raised)

    @property
    def provenance(self) -> Provenance:
        """Of all that the run has delivered."""
        return Provenance.overlaid([*self._used, across(self._served.items())])

    def reasons(self) -> tuple[Reason, ...]:
        told = {cause.kind for cause in self._causes} & _WHOLESALE
        untold = [cause for cause in self.job_causes if cause.kind not in told]
        reasons: dict[str, Reason] = {}
        for cause, splits in [
            *((cause, 0) for cause in (*self._notices.reasons, *untold)),
            *self._causes.items(),
        ]:
            known = reasons.setdefault(str(cause), cause)
            reasons[str(cause)] = replace(known, splits=known.splits + splits)
        covered = self._notices.reasons or any(cause.kind in _WHOLESALE for cause in self.job_causes)
        if (self._unexplained and not covered) or (self._unexplained is not None and not reasons):
            why = "no item holds some of the work: it was too cheap to store, unfinished, or removed"
            if (last := self._planner.job.shown[-1]).options.store is False:
                why = f"{last.label} is declared store=False"
            reasons[why] = Reason("not-stored", last.label, why, self._unexplained or 0)
        return tuple(reasons.values())[:_MOST_REASONS]

    def steps(self, costs: dict[int, Cost]) -> tuple[StepRecord, ...]:
        """What a result has cost in all, less what this run did, is what it reused."""
        job, records = self._planner.job, []
        places = {step: place for place, step in enumerate(job.reported)}
        # A join's sides come before it, and a reader's converters after it.
        parts = {step: [each for each in step.inputs if each.kind.hidden] for step in places}
        for step in job.steps:
            if step not in places and step.inputs and step.inputs[0] in places:
                places[step] = places[step.inputs[0]]
                if not step.kind.hidden:
                    parts[step.inputs[0]].append(step)
        for step in job.reported:
            work, cost = self.metrics.work.get(step.id, Work()), costs.get(step.id, Cost())
            computed = round(work.records_out if step.source else work.records_in)
            others = [self.metrics.work.get(each.id, Work()) for each in parts[step]]
            seconds = sum(map(spent_seconds, [work, *others]))
            reused = max(0, cost.records - computed)
            feeding = tuple(places[each] for each in step.inputs if each in places)
            records.append(
                StepRecord(step.label, computed, reused, seconds, step.kind.name, feeding, cost.failed)
            )
        return tuple(records)

    def _avoided(self, costs: dict[int, Cost]) -> dict[str, float]:
        avoided: dict[str, float] = {}
        for id, cost in costs.items():
            step = self._planner.job.steps[id]
            label = step.kind.part_of or step.label
            seconds = cost.seconds - spent_seconds(self.metrics.work.get(id, Work()))
            if seconds > 1e-9 and (step.kind.part_of or not step.kind.hidden):
                avoided[label] = avoided.get(label, 0.0) + seconds
        return avoided

    def _files(self) -> tuple[FileOutcomes, ...]:
        files = []
        for reader, scanned in self._planner.plan.scanned.items():
            outcomes, at = self._splits(reader), 0
            for file, splits in scanned:
                files.append((file.path, outcomes[at : at + len(splits)]))
                at += len(splits)
        if len(files) > _MOST_FILES:
            files = [(path, own) for path, own in files if own.count(EXACT) < len(own)][:_MOST_FILES]
        runs = [FileOutcomes(path, _runs(own)) for path, own in files]
        return tuple(runs) if sum(len(each.outcomes) for each in runs) <= _MOST_OUTCOME_RUNS else ()

    def record(self, status: str, error: RunError | None = None, evicted_seconds: float = 0.0) -> RunRecord:
        planner, metrics, session = self._planner, self.metrics, self._planner.session
        forecast = self.forecast if status == "succeeded" else None
        costs, phases = self.provenance.costs, planner.phases.seconds
        outcomes = b"".join(self._splits(reader) for reader in planner.job.readers)
        avoided = self._avoided(costs) if session.policy.reads else {}
        overhead = phases["start-up"] + phases["scan"] + metrics.load_seconds + metrics.write_seconds
        return RunRecord(
            id=os.urandom(8).hex(),
            job=planner.job.name,
            started=planner.phases.started,
            seconds=planner.phases.elapsed,
            status=status,
            workers=session.settings.worker_count,
            input_bytes=planner.plan.input_bytes,
            splits_exact=outcomes.count(EXACT),
            splits_subset=outcomes.count(SUBSET),
            splits_computed=outcomes.count(COMPUTED),
            outcomes=runs if len(runs := _runs(outcomes)) <= _MOST_OUTCOME_RUNS else (),
            reasons=self.reasons(),
            advice=tuple(self._notices.advice),
            skipped_records=sum(costs[step.id].failed for step in planner.job.readers if step.id in costs),
            phases={name: seconds for name, seconds in phases.items() if seconds},
            predicted_seconds=forecast.seconds if forecast else None,
            low=forecast.low if forecast else None,
            high=forecast.high if forecast else None,
            basis=forecast.basis if forecast else "",
            compute_seconds=metrics.compute_seconds,
            avoided_seconds=sum(avoided.values()),
            overhead_seconds=overhead + planner.matcher.seconds if session.policy.caches else 0.0,
            avoided_by_operation=avoided,
            evicted_seconds=evicted_seconds,
            steps=self.steps(costs),
            files=self._files(),
            error=error,
            details={"local_reads": metrics.local_reads, "server_reads": metrics.server_reads},
        )


def advice(text: str) -> Notice:
    return Notice(text, text, warns=False)


def _runs(outcomes: bytes | bytearray) -> tuple[tuple[str, int], ...]:
    return tuple((_OUTCOMES[outcome], len(list(run))) for outcome, run in groupby(outcomes))
