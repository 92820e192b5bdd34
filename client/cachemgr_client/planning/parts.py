"""The leaves that a stage's result gives to the steps after it."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from cachemgr_client.data.pieces import Piece
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph import keys
from cachemgr_client.graph.stages import Feed, Stage
from cachemgr_client.limits import Limits
from cachemgr_client.operators.flows import Flow, together
from cachemgr_client.operators.shuffle import Shuffle, flat
from cachemgr_client.planning.explain import Explainer
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.tasks import Modes

# A later segment is a unit of reuse already. It is cut only so that a large one can use several workers.
_LATER_SEGMENTS_TARGET = 4096


def plan_ready_feeds(
    planner: Planner,
    explainer: Explainer,
    modes: Modes,
    drive: Callable[[Flow[list[Subtree]]], list[Subtree]],
) -> None:
    """Plan the feeds whose input is there before anything is computed: files, and stored results."""
    plan = planner.plan
    for feed in plan.feeds():
        if feed.step is None and feed.stages[0] in plan.stored:
            plan.leaves[feed] = drive(parts_of(feed, plan.stored[feed.stages[0]], planner.session.limits))
        if feed in plan.leaves:
            plan.chains |= {
                each.chain: explainer.explained(each) for each in planner.plan_feed(feed, modes.ordered)
            }


def parts_of(feed: Feed, result: Result, limits: Limits) -> Flow[list[Subtree]]:
    """Narrow steps get small parts cut by content, so that the unchanged ones hit."""
    [stage], pieces = feed.stages, result.pieces
    if feed.least:
        assert stage.step
        ends = pairwise(accumulate(result.facts.get("segments", [len(pieces)]), initial=0))
        cutting = [
            Shuffle(stage.step, limits).cut_parts(
                pieces[start:stop], feed.least, _LATER_SEGMENTS_TARGET if start else 1
            )
            for start, stop in ends
        ]
        pieces = flat((yield from together(cutting)))
    leaves = []
    for number, (part, origin) in enumerate(zip(pieces, part_origins(stage, pieces), strict=True)):
        leaf = Subtree(origin, part.weight, origin, number, 1, part.records, is_leaf=True, pieces=[part])
        leaf.digested = not part.unstorable
        leaves.append(leaf)
    return leaves


def part_origins(stage: Stage, pieces: Sequence[Piece]) -> list[str]:
    """A part's origin is its content, and for objects the earlier steps, which cover their classes."""
    earlier = keys.earlier_code([step.operation for step in stage.scope.covers])
    return [keys.part_origin(p.digest, earlier if p.classes or p.pickled else None) for p in pieces]
