"""What a run will take. `model.py` works it out for a run that computes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cachemgr_client.data.metrics import Metrics
from cachemgr_client.graph.step import Step
from cachemgr_client.storage.matcher import Match
from cachemgr_estimator.calibration import interval

CLOSING_SECONDS = 0.002
_DECODING_SECONDS_PER_BYTE = 30e-9
# The mean absolute log error of each kind of forecast, until this host has errors of its own.
ASSUMED_ERRORS = {"history": 0.07, "sample": 0.12, "edited": 0.2, "guess": 0.6, "stored result": 0.15}


class Forecast(NamedTuple):
    seconds: float
    low: float
    high: float
    phases: dict[str, float]
    basis: str
    stored_bytes: float = 0.0
    unmeasured: Sequence[Step] = ()
    """The functions that were taken to be quick."""
    learn: Callable[[Metrics], None] | None = None
    """Takes in how the run went."""


def forecast_of_hits(matches: Iterable[Match], so_far: dict[str, float]) -> Forecast:
    """An unchanged run must stay almost free, so this reads nothing and learns nothing."""
    load = write = 0.0
    for match in matches:
        load += match.load_seconds
        write += sum(item.size for item in (match.item, *match.more)) * _DECODING_SECONDS_PER_BYTE
    phases = added(so_far, {"load": load, "write": write + CLOSING_SECONDS})
    seconds, kind = sum(phases.values()), "stored result"
    return Forecast(seconds, *interval(seconds, ASSUMED_ERRORS[kind], (), ()), phases, kind)


def added(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    names = ("start-up", "scan", "load", "map", "reduce", "write")
    return {name: first.get(name, 0.0) + second.get(name, 0.0) for name in names}
