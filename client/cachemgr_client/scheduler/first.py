"""The first records of a narrow stage, for a limit: a few at a time, until there are enough."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cachemgr_client.data.provenance import Provenance, Result
from cachemgr_client.graph.stages import Chain
from cachemgr_client.planning.modes import leaf_task
from cachemgr_client.planning.plan import Wanted
from cachemgr_client.planning.run_log import outcome_of
from cachemgr_client.scheduler.fills import Fillers
from cachemgr_client.scheduler.open_leaves import Arrival
from cachemgr_client.scheduler.state import RunState
from cachemgr_client.worker.leaf import LeafRun, Start
from cachemgr_client.worker.passes import StepPass
from cachemgr_client.worker.waiting import Waiting, answers_in


async def first_of_leaf(
    state: RunState, fillers: Fillers, chain: Chain, wanted: Wanted, limit: int
) -> Result:
    """At least `limit` records, if the leaf has them. What a costly step answers is stored as rows."""
    context, task = state.context, leaf_task(state.planner, state.modes, {chain: wanted})
    task.inputs = list(map(state.dispatcher.engine.fetch, task.inputs))
    state.changed_here |= any(step.obstacle for step in chain.steps)
    outcome = context.begin(state.modes)
    run = LeafRun(context, task, partial=True)
    [start], end = run.starts, run.passes[chain]
    spreads = any(step.kind.outputs[1] != 1 for step in chain.steps[start.top.chain.depth :])
    drops = any(step.kind.outputs[0] == 0 or step.skips_errors for step in chain.steps if step.inputs)

    def sparingly() -> Iterator[list[Any]]:
        for batch in run.batches(start):
            while batch:
                size = 1 if spreads else limit - end.records_out
                yield batch[:size]
                batch = batch[size:]
        yield []

    for batch in sparingly():
        run.push(start, batch, last=not batch)
        while held := next((at for at in run.passes.values() if isinstance(at, StepPass) and at.held), None):
            await _answer(state, fillers, run, start, held, more_may_come=drops)
            context.outcome = outcome  # fills may have run here meanwhile
        if end.records_out >= limit:
            break
    if given := start.given:
        share = start.top.records_out / max(given.records, 1)
        start.given = replace(given, provenance=given.provenance.in_part(share, given.provenance.costs))
    reply = run.finish()
    context.end()
    state.absorb(outcome, in_driver=True)
    depth = reply.loaded[chain.id]
    state.log.count(chain.feed, wanted.node, outcome_of(chain, depth), wanted.causes)
    return reply.results[chain.id]


async def _answer(
    state: RunState, fillers: Fillers, run: LeafRun, start: Start, at: StepPass, *, more_may_come: bool
) -> None:
    assert at.held
    (batch, last), at.held = at.held, None
    answers = []
    if batch:
        pause = run.pause(start, at, Provenance())
        arrival = Arrival(at.chain, run.task.splits, pause, state.loop.promise(), more_may_come)
        state.by_row(at.step)
        await fillers.fill(at.step, [arrival])
        packed, provenance = await arrival.answered
        answers = list(answers_in(packed))
        at.inherited.add(provenance)
    at.answers, at.answered = iter(answers), True
    run.push(start, batch, last=last, at=at)
    at.answers, at.waiting = None, Waiting(state.context.tools)
