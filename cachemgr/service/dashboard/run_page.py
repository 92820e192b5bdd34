"""What a run's page shows."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from cachemgr.run_record import RunRecord
from cachemgr.service.dashboard.charts import prediction_error
from cachemgr.service.dashboard.graph import lay_out

_OUTCOMES = ("exact", "subset", "computed", "unfinished")
_MOST_CELLS = 400
_MOST_STEPS, _MOST_FILES = 1000, 200


class Splits(NamedTuple):
    stretches: list[tuple[str, int, int]]
    """Each an outcome, its first split and how many."""
    counts: Counter[str]

    @property
    def total(self) -> int:
        return self.counts.total()


def run_page(run: RunRecord) -> dict[str, Any]:
    counted = zip(_OUTCOMES, (run.splits_exact, run.splits_subset, run.splits_computed), strict=False)
    splits = _splits(run.outcomes or counted)
    files = [(file.path, _splits(file.outcomes)) for file in run.files[:_MOST_FILES]]
    listed = sum((each.counts for _, each in files), Counter[str]())
    steps, graph_width = lay_out(run.steps[:_MOST_STEPS])
    named = [step for step in run.steps if run.error and step.name == run.error.step]
    return {
        "run": run.shareable(),
        # A function's other calls go on after one has raised.
        "stopped": run.status != "succeeded" and run.kind != "calls",
        "splits": splits,
        "counts": splits.counts | listed,
        "files": files,
        "unlisted": (splits.counts - listed).total() if files else 0,
        "as_cells": max(listed.total(), splits.total) <= _MOST_CELLS,
        "steps": steps,
        "graph_width": graph_width,
        # Lambdas share their operator's name, and a wrong mark is worse than none.
        "failed_step": named[0] if len(named) == 1 else None,
        "error": prediction_error(run),
    }


def _splits(outcomes: Iterable[tuple[str, int]]) -> Splits:
    splits, first = Splits([], Counter()), 0
    for outcome, count in outcomes:
        if count > 0 and outcome in _OUTCOMES:
            splits.stretches.append((outcome, first, count))
            splits.counts[outcome] += count
            first += count
    return splits
