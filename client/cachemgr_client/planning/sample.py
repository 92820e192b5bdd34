"""Time the steps that were never measured, on a few leaves from all over the input.

It happens in workers, side by side as in a run, and so the state that a function changes is a copy's.
"""

import math
import random
from dataclasses import replace
from statistics import fmean

from cachemgr.errors import CacheError
from cachemgr_client.data.errors import WorkerLostError
from cachemgr_client.engines.local.engine import LocalEngine
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.step import Step
from cachemgr_client.planning.modes import leaf_task
from cachemgr_client.planning.plan import ChainPlan, Wanted
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.storage.matcher import Finding
from cachemgr_client.storage.rows import RowTable
from cachemgr_client.tasks import LeafTask, Modes, Outcome, SampledLeaves, SampleTask
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import unpack_error
from cachemgr_client.worker.unit import run_unit
from cachemgr_estimator.rates import Growth, Rates, Work

_SHARE = 0.08
_MOST_SAMPLERS = 8
_LEAVES_EACH, _MOST_LEAVES_EACH = 4, 200
_BYTES_EACH = 16 * 1024**2
_LOOKUP_BYTES = 4 * 1024**2
"""A join's right side is read whole up to this size, since a share of it would match few records."""


def take_sample(planner: Planner, context: WorkerContext, engine: LocalEngine) -> list[Step]:
    """Returns the steps that it called."""
    job = planner.job
    # What cannot be fingerprinted is a connection or the like, which a worker must not share.
    unusable = job.from_on(step for step in job.steps if step.obstacle)
    ahead = job.from_on(step for chain in planner.plan.chains for step in chain.steps[:1]) - unusable
    unmeasured = [step for step in job.shown if step.id in ahead and planner.rates.own(step) is None]
    leading = {each.id for step in unmeasured for each in (*job.before(step), step)}
    chosen: list[tuple[ChainPlan, list[tuple[LeafTask, float]]]] = []
    wanted: set[int] = set()
    for plan in planner.plan.chains.values():
        steps = plan.chain.steps
        if not steps or steps[-1].kind.aside or not (leaves := _cheapest_leaves(planner, plan)):
            continue
        matches = leaves[0][0].ends[plan.chain.id]
        depth = matches[0].depth if matches else 0
        later = job.from_on(steps[max(depth - 1, 0) :][:1]) - {step.id for step in steps[:depth]}
        # A union's later steps are timed on its first branch.
        if (later & leading) - wanted or (steps[-1].kind.shape is Shape.APART and steps[-1].id in leading):
            chosen.append((plan, leaves))
            wanted |= later & leading
    called = [job.steps[id] for id in sorted(wanted)]
    samplers = 1 if any(step.is_paid for step in called) else min(engine.workers, _MOST_SAMPLERS)
    dealt = [_dealt(job, plan, leaves, samplers) for plan, leaves in chosen]
    tasks = [
        SampleTask(chains=[each[at % len(each)] for each in dealt], wanted=frozenset(wanted))
        for at in range(max(map(len, dealt), default=0))
    ]
    outcomes = _run(context, engine, tasks, harmless=all(step.stateless for step in called))
    samples = [sample for outcome in outcomes for sample in _samples(planner, outcome)]
    ids = sorted({id for sample in samples for id in sample})
    planner.rates.adopt({id: _pooled([sample[id] for sample in samples if id in sample]) for id in ids})
    return [step for step in called if step.id in ids]


def _cheapest_leaves(planner: Planner, plan: ChainPlan) -> list[tuple[LeafTask, float]]:
    """With their sizes, the leaves that items take furthest, so no stored step is paid for again."""
    chain, findings = plan.chain, {each.node: each.finding for each in plan.frontier}
    nodes = [node for node in plan.root.descendants() if node.is_leaf and node.size]
    left = [node for node in nodes if node in findings and findings[node].depth < chain.depth]
    if chain.steps[-1].kind.shape is Shape.APART and not left:  # a join is timed on its sides' items
        whole = [each for each in plan.frontier if each.finding.depth == chain.depth and each.node.size]
        return [(leaf_task(planner, Modes(), {chain: each}), each.node.extent) for each in whole]
    starts = {
        node: Finding(
            [match for match in findings.get(node, Finding()).matches if match.depth < chain.depth][:1]
        )
        for node in left or nodes
    }
    if not starts:
        return []
    unmeasured = [at for at, step in enumerate(chain.steps) if planner.rates.own(step) is None]
    # The unmeasured step that the fewest items cover decides where the sample starts.
    needed = next((at for at in unmeasured if at >= min(each.depth for each in starts.values())), chain.depth)
    furthest = max(each.depth for each in starts.values() if each.depth <= needed)
    chosen = [Wanted(node, finding) for node, finding in starts.items() if finding.depth == furthest]
    return [(leaf_task(planner, Modes(), {chain: each}), each.node.extent) for each in chosen]


def _dealt(
    job: Job, plan: ChainPlan, leaves: list[tuple[LeafTask, float]], samplers: int
) -> list[SampledLeaves]:
    """Each sampler's leaves."""
    root, source = plan.root, plan.chain.feed.source
    total, count = sum(size for _, size in leaves), math.ceil(_SHARE * len(leaves))
    later = job.from_on(plan.chain.steps[-1:])
    rights = (step.inputs[1] for step in job.steps if step.kind.shape is Shape.JOIN)
    if root.size <= _LOOKUP_BYTES and any(side.id in later for side in rights):
        return [SampledLeaves([leaf for leaf, _ in leaves], 1.0, root.extent, root.count)]
    if source and source.whole_files:
        count = max(count, 3)
        samplers = min(samplers, max(count // 2, 1))
    else:
        count = max(min(count, int(samplers * _BYTES_EACH * len(leaves) / total)), samplers * _LEAVES_EACH)
    count = min(count, samplers * _MOST_LEAVES_EACH, len(leaves))
    chosen = [leaves[(2 * at + 1) * len(leaves) // (2 * count)] for at in range(count)]
    # Shuffled, so that a sampler that runs out of time has not seen only the start of the input.
    random.Random(0).shuffle(chosen)
    share = min(1.0, _SHARE * total / sum(size for _, size in chosen))
    return [
        SampledLeaves([leaf for leaf, _ in chosen[at::samplers]], share, root.extent, root.count)
        for at in range(min(samplers, count))
    ]


def _run(
    context: WorkerContext, engine: LocalEngine, tasks: list[SampleTask], *, harmless: bool
) -> list[Outcome]:
    outcomes = []
    try:
        if not (harmless and len(tasks) == 1):
            outcomes = [future.result() for future in [engine.submit([task], Modes()) for task in tasks]]
    except WorkerLostError:
        raise CacheError("a worker died on the sample: an operation crashes or runs out of memory") from None
    finally:
        engine.stop(kill=True)
    if harmless and not any(outcome.replies or outcome.error for outcome in outcomes):
        return [run_unit(context, [task], Modes()) for task in tasks]
    return outcomes


def _samples(planner: Planner, outcome: Outcome) -> list[dict[int, Rates]]:
    for id, keys, filled in outcome.rows:
        table = RowTable(planner.session, planner.job.name, planner.job.steps[id])
        table.add(keys, filled, outcome.metrics)
        table.seal()
    if isinstance(outcome.error, bytes):
        raise unpack_error(outcome.error, planner.job.classes)
    if outcome.error is not None:
        raise outcome.error
    return [reply.sampled for reply in outcome.replies if reply.sampled]


def _pooled(samples: list[Rates]) -> Rates:
    work = Work()
    for rates in samples:
        work.add(rates.work)
    growth = Growth(*map(fmean, zip(*(rates.growth for rates in samples), strict=True)))
    return replace(
        max(samples, key=lambda rates: (bool(rates.changes), rates.work.records_in)),
        growth=growth,
        work=work,
        setup_seconds=fmean(rates.setup_seconds for rates in samples),
        cutting_seconds=fmean(rates.cutting_seconds for rates in samples),
    )
