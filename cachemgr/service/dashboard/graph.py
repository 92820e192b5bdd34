"""A job's graph, drawn down the side of its table of steps as version control draws branches.

Each step has a row. Its output runs down a lane until the last step that it feeds.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cachemgr.run_record import StepRecord

_LANE_PIXELS, _MOST_PIXELS, _MARGIN = 14, 70, 6


class Row(NamedTuple):
    """Lanes are given by their distance from the left."""

    step: StepRecord
    inputs: list[StepRecord]
    lane: float
    arriving: list[float]
    passing: list[float]
    feeds: bool


def lay_out(steps: Sequence[StepRecord]) -> tuple[list[Row], float]:
    """The rows, and the width that they need."""
    inputs = [[each for each in step.inputs if 0 <= each < at] for at, step in enumerate(steps)]
    last_use = {each: at for at, feeders in enumerate(inputs) for each in feeders}
    open_lanes: dict[int, int] = {}
    lanes = []
    for at, feeders in enumerate(inputs):
        arriving = [open_lanes[each] for each in feeders]
        open_lanes = {each: lane for each, lane in open_lanes.items() if last_use[each] > at}
        passing = list(open_lanes.values())
        lane = min(set(arriving) - set(passing) or set(range(len(passing) + 1)) - set(passing))
        lanes.append((lane, arriving, passing))
        if at in last_use:
            open_lanes[at] = lane
    widest = max((lane for lane, _, _ in lanes), default=0)
    gap = min(_LANE_PIXELS, _MOST_PIXELS / (widest or 1))

    def pixels(lane: int) -> float:
        return round(_MARGIN + lane * gap)

    rows = [
        Row(
            steps[at],
            [steps[each] for each in inputs[at]],
            pixels(lane),
            sorted(set(map(pixels, arriving))),
            sorted(set(map(pixels, passing))),
            at in last_use,
        )
        for at, (lane, arriving, passing) in enumerate(lanes)
    ]
    return rows, pixels(widest) + _MARGIN
