"""How each step will be run, and what workers are told."""

from collections.abc import Collection
from dataclasses import replace

from cachemgr_client.graph.node import flattened
from cachemgr_client.graph.stages import Chain
from cachemgr_client.graph.step import Step
from cachemgr_client.planning.plan import Wanted
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.planning.variation import may_change
from cachemgr_client.side_inputs.ambient import generators
from cachemgr_client.side_inputs.memos import refresh_memos
from cachemgr_client.storage.rows import with_rows
from cachemgr_client.tasks import TASK_SECONDS, JobSpec, LeafTask, Modes

_GUESSED_SECONDS_PER_BYTE = 25e-9


def modes_of(planner: Planner, changing: Collection[int] = ()) -> Modes:
    """`changing` are the steps that an earlier attempt saw change their state."""
    policy, rates, costly = planner.session.policy, planner.rates, planner.session.limits.costly_seconds
    steps = [step for step in planner.job.steps if step.function is not None]
    ordered = {step.id for step in steps if step.id in changing or may_change(step, rates)}
    free = [step for step in steps if policy.may_be_by_row(step) and step.id not in ordered]
    cheap = {step.id for step in free if (rates.per_record(step) or costly) < costly / 2}
    # A table that exists is read, so that a teammate with no measurements hits.
    by_row = with_rows(planner.session, [s for s in free if s.id not in cheap and policy.has_table(s)])
    by_row.update(step for step in steps if step.kind.answer and policy.always_by_row(step))
    return Modes(
        planner.uncached, frozenset(ordered), frozenset(step.id for step in by_row), frozenset(cheap)
    )


def is_costly(planner: Planner, step: Step) -> bool:
    return (planner.rates.per_record(step) or 0.0) >= planner.session.limits.costly_seconds


def job_spec(planner: Planner, chances: dict[int, float]) -> JobSpec:
    job, world = planner.job, planner.validity.world
    refresh_memos([memo for found in job.fingerprints for memo in found.memos])
    return JobSpec(
        flattened(job.nodes),
        replace(planner.session.settings, engine="local", workers=1, progress=False),
        job.name,
        tuple(step.operation.fingerprint for step in job.steps),
        {step.id: world.declared(step.options.files, step.options.env) for step in job.steps},
        chances,
        planner.session.pace,
        generators.states(),
    )


def leaf_task(planner: Planner, modes: Modes, wanted: dict[Chain, Wanted]) -> LeafTask:
    """One leaf, for all the chains that want it."""
    node = next(iter(wanted.values())).node
    task = LeafTask(
        origin=node.origin if node.digested else None,
        ends={chain.id: each.finding.matches for chain, each in wanted.items()},
        splits=list(node.splits),
        inputs=list(node.pieces),
        arguments=node.arguments,
    )
    estimate(planner, modes, task, node.extent, node.size)
    return task


def estimate(planner: Planner, modes: Modes, task: LeafTask, extent: float, size: int) -> None:
    task.light, task.guessed, task.seconds = True, False, TASK_SECONDS
    for id, matches in task.ends.items():
        steps, start = planner.job.chains[id].steps, matches[0].depth if matches else 0
        task.seconds += matches[0].load_seconds if matches else 0.0
        if start < len(steps):
            # A leaf pauses before a step by row, whose calls are tasks of their own.
            stop = next((at for at in range(start, len(steps)) if steps[at].id in modes.by_row), len(steps))
            seconds, _ = planner.rates.seconds(
                steps[start:stop], planner.rates.seconds(steps[:start], extent)[1]
            )
            task.light, task.guessed = False, task.guessed or seconds is None
            task.seconds = max(task.seconds, size * _GUESSED_SECONDS_PER_BYTE if seconds is None else seconds)
