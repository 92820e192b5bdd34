"""A run's plan as a `Plan`: all that the run would find out before it computes."""

from dataclasses import replace
from typing import Any

from cachemgr.run_record import StepRecord
from cachemgr_client.api.run import Run
from cachemgr_client.data import notices
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.notices import Notice
from cachemgr_client.data.provenance import Result
from cachemgr_client.engines.local.engine import LocalEngine
from cachemgr_client.graph.stages import Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.flows import drive
from cachemgr_client.planning.counts import Counts
from cachemgr_client.planning.forecast import Forecast, forecast_of_hits
from cachemgr_client.planning.model import Model
from cachemgr_client.planning.modes import job_spec, modes_of
from cachemgr_client.planning.parts import plan_ready_feeds
from cachemgr_client.planning.run_log import advice, outcome_of
from cachemgr_client.planning.sample import take_sample
from cachemgr_client.report import Plan
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.results import load_result
from cachemgr_client.tasks import Reply
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.sampler import paid_records
from cachemgr_estimator.local_job import Pool
from cachemgr_estimator.units import format_size

_SCAN_SECONDS_PER_BYTE = 1e-9
_RECALL_SECONDS_PER_FILE = 2e-5


class Planning:
    def __init__(self, run: Run, samples: bool) -> None:
        self._run = run
        self._planner, self._log, self._session = run.planner, run.log, run.session
        self._samples = samples

    def plan(self) -> Plan:
        run, planner, log = self._run, self._planner, self._log
        run.resolve(self._load, own_checks=self._samples, counts_uses=False)
        plan = planner.plan
        lazy = [stage.inner for stage in plan.needed if stage.inner and plan.is_lazy(stage)]
        plan.needed = [stage for stage in run.job.stages if stage in plan.needed or stage in lazy]
        context = WorkerContext(
            job_spec(planner, run.explainer.baseline.chances()), run.job, self._session, notify=log.note
        )
        engine = LocalEngine(context, run.scratch, self._session.settings.worker_count)

        def kernels_here(tasks: list[Any]) -> list[Reply]:
            outputs = (t.kernel(context.tools, run.job.steps[t.step], t.inputs, *t.arguments) for t in tasks)
            return [Reply({0: Result(pieces)}) for pieces in outputs]

        with run.phases("load"):
            plan_ready_feeds(
                planner, run.explainer, modes_of(planner), lambda flow: drive(flow, kernels_here)
            )
        opening = self._opening()
        for step in take_sample(planner, context, engine) if self._samples else ():
            if step.is_paid:
                why = "is keep=True" if step.options.keep else "has limits on its calls"
                log.note(
                    advice(f"{step.label} {why}, so it was timed on {paid_records(step)} records at most")
                )
        self._account()
        modes, pool = modes_of(planner), Pool(engine.workers, engine.start_seconds)
        if run.cluster and plan.needed:
            pool = Pool(max(1, sum(run.cluster.client.nthreads().values())), 0.0, always=True)
        counts, model = Counts(planner, modes), Model(planner, modes, pool, context.spec.chances)
        if plan.needed:
            log.forecast = None if lazy else model.forecast(opening, lambda step, _: counts.computed[step])
        else:
            log.forecast = forecast_of_hits((plan.wholes[stage].matches[0] for stage in plan.stored), opening)
        if log.forecast and plan.needed:
            self._advise(log.forecast)
        return self._as_plan(counts, None if lazy else self._uncached_seconds(model, log.forecast))

    def _load(self, stage: Stage, match: Match) -> Result | None:
        if any(stage in other.inputs for other in self._run.job.stages):
            return load_result(self._session, match, Metrics())
        return Result([], match.provenance)

    def _opening(self) -> dict[str, float]:
        """The phases that the plan has been through itself. The run recalls the scans that have a stamp."""
        plan, phases = self._planner.plan, self._run.phases.so_far()
        files = [splits for scanned in plan.scanned.values() for _, splits in scanned]
        again = sum(split.size for splits in files for split in splits if not split.stamp)
        share = again / (plan.input_bytes or 1) if self._session.memo else 1.0
        recalling = min(phases["scan"], len(files) * _RECALL_SECONDS_PER_FILE)
        return phases | {"scan": max(share * phases["scan"], recalling)}

    def _account(self) -> None:
        """Tell the log what the run will."""
        planner, log = self._planner, self._log
        for step in {
            step: None for stage in planner.plan.needed for chain in stage.chains for step in chain.steps
        }:
            if (own := planner.rates.own(step)) and own.changes and step.id not in planner.uncached:
                planner.uncached |= planner.job.from_on([step])
                log.note(notices.changes_state(step.label, own.changes, keep=step.options.keep))
        counted = set()
        for chain, _, frontier in planner.plan.chains.values():
            for node, finding, causes in frontier if chain.step and not chain.step.kind.aside else ():
                if finding.matches:
                    log.served(chain, finding.matches[0].provenance)
                told = (chain.feed, node.first) in counted
                log.count(chain.feed, node, outcome_of(chain, finding.depth), causes, again=told)
                counted.add((chain.feed, node.first))

    def _advise(self, forecast: Forecast) -> None:
        limit, chains = self._session.settings.max_size, self._planner.plan.chains.values()
        matches = [
            each.finding.matches[0] for plan in chains for each in plan.frontier if each.finding.matches
        ]
        needed = forecast.stored_bytes + sum(match.item.size for match in matches)
        if forecast.stored_bytes and needed > limit:
            detail = (
                f"this job's items, about {format_size(needed)}, do not fit the cache's {format_size(limit)}:"
                " raise max_size, or give a large step cm.op(store=False)"
            )
            self._log.note(Notice("no room", detail))
        # A filter that let nothing of the sample through may yet pass records to what follows it.
        unmeasured = self._untimed() if forecast.basis == "sample" else list(forecast.unmeasured)
        if unmeasured := [step for step in unmeasured if step.function]:
            self._log.note(advice(f"taken to be quick, but {self._never_timed(unmeasured)}"))

    def _uncached_seconds(self, model: Model, forecast: Forecast | None) -> float | None:
        plan, phases = self._planner.plan, self._run.phases.seconds
        scan = max(phases["scan"], plan.input_bytes * _SCAN_SECONDS_PER_BYTE)
        opening = {"start-up": phases["start-up"], "scan": scan}
        if forecast and not self._log.provenance.costs and not self._planner.session.policy.reads:
            return forecast.seconds
        if uncached := model.forecast(opening, lambda _, records: records, cached=False):
            return uncached.seconds
        if forecast is None or not plan.stored:
            return None
        # Computed on another host, so all that is known is what the items say they cost.
        splits = sum(len(leaves) for feed, leaves in plan.leaves.items() if feed.source)
        covered = sum(plan.wholes[stage].matches[0].covered_seconds for stage in plan.stored)
        return forecast.seconds + scan + covered / max(1, min(self._session.settings.worker_count, splits))

    def _as_plan(self, counts: Counts, uncached_seconds: float | None) -> Plan:
        for failure in self._session.tiers.failures:
            self._log.note(failure)
        record, forecast = self._log.record("succeeded"), self._log.forecast
        if forecast and not any(step.reused for step in record.steps) and not counts.reused.total():
            uncached_seconds = forecast.seconds

        def planned(step: Step, covered: StepRecord) -> StepRecord:
            each = self._planner.rates.per_record(step) if step.inputs else None
            computed, reused = counts.computed[step], covered.reused + counts.reused[step]
            return replace(covered, computed=computed, reused=reused, seconds=computed * (each or 0.0))

        job = self._run.job
        after = job.from_on(step for step in job.steps if counts.multiplying.intersection(step.inputs))
        steps = list(map(planned, job.reported, record.steps))
        return Plan(
            estimated=[each.name for step, each in zip(job.reported, steps, strict=True) if step.id in after],
            job=record.job,
            steps=steps,
            splits_exact=record.splits_exact,
            splits_subset=record.splits_subset,
            splits_computed=record.splits_computed,
            input_bytes=self._planner.plan.input_bytes,
            reasons=list(record.reasons),
            advice=list(record.advice),
            predicted_seconds=record.predicted_seconds,
            phases=forecast.phases if forecast else {},
            uncached_seconds=uncached_seconds,
            low=record.low,
            high=record.high,
            basis=record.basis or self._never_timed(self._untimed()),
        )

    def _untimed(self) -> list[Step]:
        """The functions that have no rates or, if all have, the other steps that have none."""
        unknown = [step for step in self._run.job.shown if not self._planner.rates.known(step)]
        return [step for step in unknown if step.function] or unknown

    def _never_timed(self, steps: list[Step]) -> str:
        if not steps:
            return "a limit ends the run at a record that only the run can find"
        names = ", ".join(dict.fromkeys(step.label for step in steps[:5]))
        hopeless = self._samples or any(step.obstacle for step in steps)
        way_out = "only a run can time that" if hopeless else "use plan(sample=True) or --sample"
        return f"never timed on this host: {names}; {way_out}"
