"""A job's phases on this host's measured rates, corrected by the errors of its earlier runs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import cache, partial
from typing import Any

from cachemgr.digests import digest_of
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain, Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.planning.explain import Explainer
from cachemgr_client.planning.forecast import ASSUMED_ERRORS, CLOSING_SECONDS, Forecast, added
from cachemgr_client.planning.modes import is_costly
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.planning.workload import changed_share, expected_workload, workload
from cachemgr_client.storage.rows import with_rows
from cachemgr_client.tasks import Modes
from cachemgr_estimator import local_job
from cachemgr_estimator.calibration import corrected, interval
from cachemgr_estimator.decisions import RESULT_CHANCE, STEP_CHANCE
from cachemgr_estimator.local_job import Pool, Workload, records_reaching, stage_cost
from cachemgr_estimator.rates import Rates, Work

_REMEMBERED_PHASES, _REMEMBERED_ERRORS = 8, 60
_QUICK = Rates(Work(seconds=5e-7, records_in=1, records_out=1))
_ROW_SECONDS = 15e-6
"""What the driver spends on each record of a step by row, hit or miss."""

Misses = Callable[[Step, float], float]
"""Of so many records that reach a step by row, how many it will be called for."""


def guessed_misses(planner: Planner, explainer: Explainer) -> Misses:
    """For a run, which does not look its rows up twice: with a table, it goes by how the input has grown."""

    @cache
    def share(step: Step) -> float:
        has_rows = planner.session.policy.reads and with_rows(planner.session, [step] if step.table else [])
        return explainer.new_share() if has_rows else 1.0

    return lambda step, records: records * share(step)


@quick_dataclass()
class _Costs:
    phases: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    ran: list[Step] = field(default_factory=list)
    stored_bytes: float = 0.0


class Model:
    """The phase model, with this job's steps, workers and storing decisions."""

    def __init__(self, planner: Planner, modes: Modes, pool: Pool, chances: Mapping[int, float]) -> None:
        self._planner = planner
        self._modes = modes
        self._pool = pool
        self._chances = chances
        name = planner.job.name
        self._phases_name = ("phases", name, pool.workers, pool.always, planner.session.policy.name)
        self._job_key = digest_of("job", name)[:12]

    def forecast(self, so_far: dict[str, float], misses: Misses, *, cached: bool = True) -> Forecast | None:
        """None where too little has been measured. Unless `cached`, of a run with an empty cache."""
        planner, known = self._planner, self._planner.rates
        if not planner.session.policy.caches or any(map(planner.plan.is_lazy, planner.plan.needed)):
            return None
        # A run goes on to plan later feeds, and its hindsight must rest on what was known now.
        planned = dict(planner.plan.chains) if cached else None
        costs = self._costs(known.known, misses, planned)
        unmeasured = [step for step in costs.ran if step.function and not known.known(step)]
        familiar = any(known.own(step) for step in planner.job.steps if step.function)
        if (unmeasured and not familiar) or any(step.source and not known.known(step) for step in costs.ran):
            return None
        own = [known.own(step) for step in costs.ran if not step.kind.hidden]
        basis = "sample" if any(rates and rates.sampled for rates in own) else "history"
        kind = "guess" if unmeasured else basis if all(own) else "edited"
        past, errors = planner.session.hints.recall([self._phases_name, ("errors", kind)])
        ahead = {name: corrected(time, (past or {}).get(name, ())) for name, time in costs.phases.items()}
        phases = added(so_far, ahead)
        seconds = sum(phases.values())
        mine, others = (
            [r[1:] for r in errors or () if (r[0] == self._job_key) is own] for own in (True, False)
        )
        learn = partial(self._learn, seconds, kind, so_far, planned)
        low, high = interval(seconds, ASSUMED_ERRORS[kind], mine, others)
        return Forecast(seconds, low, high, phases, basis, costs.stored_bytes, unmeasured, learn)

    def _costs(self, rates: Callable[[Step], Rates | None], misses: Misses, planned: Any) -> _Costs:
        planner, costs, pool = self._planner, _Costs(), replace(self._pool)
        pool.partition_weight = planner.session.limits.partition_weight
        outputs: dict[Stage, tuple[float, float, int]] = {}  # records, the share that is new, and leaves
        counted: set[Chain] = set()
        for stage in planner.job.stages if planned is None else planner.plan.needed:
            records = changed = 0.0
            leaves = 0
            for chain in stage.chains:
                left = self._workload(stage, chain, outputs, planned)
                made = self._add_chain(costs, stage, chain, left, pool, rates, misses, counted)
                records, leaves = records + made, leaves + len(left.leaves)
                changed += made * changed_share(stage, chain, left)
            if stage.inner and stage.step:
                records = changed = stage.step.parameters["n"]
            outputs[stage] = records, changed / (records or 1), leaves
        costs.phases["write"] += CLOSING_SECONDS
        return costs

    def _workload(
        self, stage: Stage, chain: Chain, outputs: dict[Stage, tuple[float, float, int]], planned: Any
    ) -> Workload:
        feed = chain.feed
        if planned and chain in planned:
            return workload(stage, planned[chain].root, planned[chain].frontier)
        if feed.source:
            return workload(stage, self._planner.tree(feed, stage), [])
        sides = [outputs.get(each, (0.0, 0.0, 1)) for each in feed.stages]
        records, changed, leaves = sides[feed.unmatched]
        changed = max(changed, *(float(side[1] > 0) for side in sides[1:]), float(planned is None))
        count = leaves if feed.step else None if feed.least else 1
        return expected_workload(stage, count, records, changed, self._covered(chain))

    def _covered(self, chain: Chain) -> int:
        """How many of a chain's steps lie behind the last output that earlier runs stored."""
        planner = self._planner
        steps = planner.cached_scope(chain).steps if planner.matcher.enabled else ()
        if not any(r and not r.sampled for r in map(planner.rates.own, planner.job.steps)):
            return len(steps)  # whoever stored the earlier items is taken to have run this job
        own = map(planner.rates.own, steps)
        return max((at for at, r in enumerate(own, 1) if r and not r.sampled and r.work.bytes_out), default=0)

    def _add_chain(
        self,
        costs: _Costs,
        stage: Stage,
        chain: Chain,
        left: Workload,
        pool: Pool,
        rates_of: Callable[[Step], Rates | None],
        misses: Misses,
        counted: set[Chain],
    ) -> float:
        """Returns the records of its result."""
        if not chain.steps:
            return left.size
        session, phase = self._planner.session, "map" if chain.feed.source else "reduce"
        rates = [rates_of(step) or _QUICK for step in chain.steps]
        reaching, modelled = records_reaching(rates, left.size), []
        for at, link in enumerate([link for link in reversed(list(chain.upward())) if link.step]):
            step, known = chain.steps[at], rates[at]
            by_row = step.id in self._modes.by_row or self._will_be_by_row(step)
            if by_row and link not in counted:
                share = sum(leaf.size for leaf in left.leaves if leaf.start <= at) / (left.size or 1)
                costs.phases[phase] += self._fill_seconds(step, known, reaching[at] * share, misses, pool)
            if by_row or link in counted:
                known = replace(known, work=replace(known.work, seconds=0.0), setup_seconds=0.0)
            counted.add(link)
            if link is chain and stage.codes and (codes := rates_of(stage.codes[0].steps[-1])):
                aside = codes.work.scaled_to(known.work.records_out)
                seconds = known.work.seconds + aside.seconds + aside.coding_seconds
                known = replace(known, work=replace(known.work, seconds=seconds))
            stores = step.id not in self._modes.uncached and (step.source is None or link is chain)
            chance = RESULT_CHANCE if link is chain else self._chances.get(step.id, STEP_CHANCE)
            modelled.append(local_job.Step(known, stores and session.policy.stores(step), chance))
        in_order = any(step.id in self._modes.ordered for step in chain.steps)
        cost = stage_cost(modelled, left, Pool(1, 0.0) if in_order else pool, session.tiers.local.write_link)
        costs.phases["load"] += cost.load_seconds
        costs.phases[phase] += cost.leaf_seconds
        costs.phases["reduce"] += cost.merge_seconds
        costs.ran += (chain.steps[at] for at in cost.ran)
        costs.stored_bytes += cost.stored_bytes
        if stage in self._planner.job.outputs:
            costs.phases["write"] += cost.decode_seconds
            if stage.step is None:
                # The driver decodes a narrow end's records meanwhile, and takes a share of a core.
                costs.phases[phase] -= min(cost.decode_seconds * (1 - 1 / pool.workers), cost.leaf_seconds)
        return reaching[-2] if stage.shape is Shape.APART else cost.records

    def _will_be_by_row(self, step: Step) -> bool:
        free = step.id not in self._modes.ordered and self._planner.session.policy.may_be_by_row(step)
        return free and is_costly(self._planner, step)

    def _fill_seconds(self, step: Step, rates: Rates, records: float, misses: Misses, pool: Pool) -> float:
        missing = min(misses(step, records), records)
        serial, options = missing * rates.work.seconds / rates.work.records_in, step.options
        if step.is_paced or step.id in self._modes.ordered:
            calls = missing / (step.batch or 1)
            limited = max(0.0, calls / options.rate[0] - 1) * options.rate[1] if options.rate else 0.0
            seconds = max(serial / min(options.concurrency or 1, max(calls, 1)), limited)
        else:
            fills = min(round(missing), 16 * pool.workers)
            seconds = pool.seconds([serial / (fills or 1)] * fills, rates.setup_seconds)
        return seconds + records * _ROW_SECONDS

    def _learn(
        self, predicted: float, kind: str, spent: dict[str, float], planned: Any, metrics: Metrics
    ) -> None:
        """Rates are learnt apart. What a phase took beyond the model on this run's own rates is kept here."""
        planner = self._planner

        def rates(step: Step) -> Rates | None:
            known, work = planner.rates.known(step), metrics.work.get(step.id)
            if not (known and work and work.records_in):
                return known
            steady, setup_seconds = work.without_setup(known.setup_seconds)
            return replace(known, work=steady, setup_seconds=setup_seconds)

        hindsight = self._costs(rates, lambda step, _: metrics.work[step.id].records_in, planned).phases
        seconds, phases = planner.phases.elapsed, planner.phases.seconds
        actual = {name: phases[name] - spent.get(name, 0.0) for name in ("reduce", "write")}
        # Loads run between the tasks of the first stage, and are clocked with them.
        first = "map" if hindsight["map"] else "reduce"
        rest = seconds - sum(spent.values()) - sum(actual.values()) - hindsight["load"]
        actual[first] = actual.get(first, 0.0) + rest
        past, errors = planner.session.hints.recall([self._phases_name, ("errors", kind)])
        pairs = {
            name: [*(past or {}).get(name, ()), (hindsight[name], time)] for name, time in actual.items()
        }
        planner.session.hints.remember(
            {
                self._phases_name: {name: each[-_REMEMBERED_PHASES:] for name, each in pairs.items()},
                ("errors", kind): [*(errors or ()), (self._job_key, predicted, seconds)][
                    -_REMEMBERED_ERRORS:
                ],
            }
        )
