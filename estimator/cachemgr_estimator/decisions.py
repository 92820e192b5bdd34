"""Whether to reuse an item, to store one, and to start a pool."""

import math

from cachemgr_estimator.figures import in_seconds

RESULT_CHANCE = 0.8
"""The chance that a final or combined output is wanted again: any append or late edit wants it."""
STEP_CHANCE = 0.15
"""The same for a step in the middle, which only an edit of the next step wants."""
EDITED_CHANCE = 1.0
"""The same for the step before the one that was just edited: it is stored if one reuse repays that."""


def should_reuse(
    load_seconds: float | str, remaining_seconds: float | str, recompute_seconds: float | str
) -> bool:
    """Whether loading an item and running the remaining operations beats computing from the input."""
    figures = {"load": load_seconds, "remaining": remaining_seconds, "recompute": recompute_seconds}
    times = {name: in_seconds(f"{name}_seconds", given) for name, given in figures.items()}
    for name, seconds in times.items():
        if not 0 <= seconds < math.inf:
            raise ValueError(f"{name}_seconds must be finite and not negative, not {seconds!r}")
    return times["load"] + times["remaining"] < times["recompute"]


def should_store(chance: float, recompute_seconds: float, load_seconds: float, write_seconds: float) -> bool:
    return chance * (recompute_seconds - load_seconds) > write_seconds


def should_pool(serial_seconds: float, tasks: int, workers: int, start_seconds: float) -> bool:
    """Whether a pool that takes `start_seconds` to start finishes these tasks before this process would."""
    waves = math.ceil(tasks / workers)
    return tasks > 1 and start_seconds + serial_seconds * waves / tasks < serial_seconds
