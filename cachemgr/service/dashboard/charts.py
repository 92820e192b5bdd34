"""The values that the charts draw. Each bar has a label and a link."""

import time
from dataclasses import replace
from typing import Any

from cachemgr.history.buckets import DAY, HOUR, WEEK, narrowest_step
from cachemgr.history.catalog import Catalog
from cachemgr.history.selection import RunSelection
from cachemgr.history.sums import Figures
from cachemgr.run_record import RunRecord
from cachemgr.service.dashboard.filters import Filters
from cachemgr.service.dashboard.rendering import CLOCK_SKEW_SECONDS, moment

_STEPS = {"minute": 60, "10 minutes": 600, "hour": HOUR, "6 hours": 6 * HOUR, "day": DAY, "week": WEEK}
_MOST_BARS = 60
_MOST_READ_SINGLY = 2000
_MOST_RUNS_OF_A_JOB = 100


def timeline(catalog: Catalog, selection: RunSelection, runs: int, filters: Filters) -> dict[str, Any] | None:
    """Savings and splits: a bar for each run while they are few, and then for each step of time."""
    selection = _until_now(selection)
    if not (span := catalog.span(selection)):
        return None
    if runs <= _MOST_BARS:
        records = catalog.latest(selection, _MOST_BARS, counted=True)[::-1]
        return {"unit": "run", "runs": len(records)} | _run_bars(records, filters) | _series(records)
    first, last = span
    weeks = int((last - first) / WEEK / _MOST_BARS) + 1
    least = 0 if runs <= _MOST_READ_SINGLY else narrowest_step(selection)
    steps = _STEPS | {f"{weeks} weeks": weeks * WEEK}
    unit, step = next((u, s) for u, s in steps.items() if s >= least and last - first < s * _MOST_BARS)
    filled = catalog.timeline(selection, step)
    starts = range(int(first // step) * step, int(last) + 1, step)
    bars = [filled.get(start, Figures()) for start in starts]
    return _series(bars) | {
        "unit": unit,
        "runs": sum(bar.runs for bar in bars),
        "labels": [moment(start, "%Y-%m-%d" if step >= DAY else "%b %d %H:%M") for start in starts],
        "links": [_to_runs(filters, selection, start, start + step) for start in starts],
    }


def job_times(catalog: Catalog, selection: RunSelection, filters: Filters) -> dict[str, Any] | None:
    """What a job's latest runs took, and what had been predicted."""
    if not (runs := catalog.latest(_until_now(selection), _MOST_RUNS_OF_A_JOB)[::-1]):
        return None
    errors = [prediction_error(run) for run in runs]
    scored = [abs(error) for error in errors if error is not None]
    return _run_bars(runs, filters) | {
        "seconds": [run.seconds for run in runs],
        "stopped": [run.status != "succeeded" for run in runs],
        "predicted": [run.predicted_seconds for run in runs],
        "errors": errors,
        "mean_error": sum(scored) / len(scored) if scored else None,
    }


def prediction_error(run: RunRecord) -> float | None:
    """As a share of the actual time, and positive if the prediction was too high."""
    if run.predicted_seconds is None or run.seconds <= 0 or run.status != "succeeded":
        return None
    return run.predicted_seconds / run.seconds - 1


def _until_now(selection: RunSelection) -> RunSelection:
    """One run from a wrong clock would otherwise squeeze all the others into a single bar."""
    now = time.time() + CLOCK_SKEW_SECONDS
    return replace(selection, until=now if selection.until is None else min(selection.until, now))


def _run_bars(runs: list[RunRecord], filters: Filters) -> dict[str, Any]:
    form = "%H:%M:%S" if runs and runs[-1].started - runs[0].started < HOUR else "%b %d %H:%M"
    return {"labels": [moment(run.started, form) for run in runs], "links": list(map(filters.to_run, runs))}


def _series(bars: list[RunRecord] | list[Figures]) -> dict[str, Any]:
    splits = {
        name: [bar.reuse[at] for bar in bars] for at, name in enumerate(("exact", "subset", "computed"))
    }
    return {"saved": [bar.saved_seconds for bar in bars], "splits": splits}


def _to_runs(filters: Filters, selection: RunSelection, start: float, end: float) -> str:
    """The runs of one bar. The first and the last may cover only a part of their steps."""
    ends = max(start, selection.since or 0), min(end, selection.until or end)
    since, until = (moment(at, "%Y-%m-%dT%H:%M:%S").removesuffix(":00") for at in ends)
    return filters.to("runs", since=since, until=until)
