"""Finish a run's plan, predict it, and set it going."""

from collections.abc import Iterator

from cachemgr_client.data.pieces import Piece
from cachemgr_client.operators.flows import Flow
from cachemgr_client.planning.adoption import adopt
from cachemgr_client.planning.model import Model, guessed_misses
from cachemgr_client.planning.parts import plan_ready_feeds
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.scheduler.stages import Scheduler
from cachemgr_estimator.local_job import Pool


def start(scheduler: Scheduler, *, pausing: bool) -> list[Iterator[Piece]]:
    state = scheduler.state
    planner, engine = state.planner, state.dispatcher.engine

    def drive(flow: Flow[list[Subtree]]) -> list[Subtree]:
        driven, state.phase = state.loop.spawn(state.drive(flow)), "reduce"
        state.run_until(lambda: driven.done)
        return driven.value

    with planner.phases("load"):
        plan_ready_feeds(planner, state.explainer, state.modes, drive)
        adopt(planner)
    pool = Pool(engine.workers, engine.start_seconds, engine.remote)
    model = Model(planner, state.modes, pool, state.context.spec.chances)
    state.log.forecast = forecast = model.forecast(
        planner.phases.so_far(), guessed_misses(planner, state.explainer)
    )
    state.progress.predicted_seconds = forecast and forecast.seconds

    def resting(pieces: Iterator[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            scheduler.fillers.rest()
            yield piece

    return list(map(resting, scheduler.outputs())) if pausing else scheduler.outputs()
