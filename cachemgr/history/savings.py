"""What the cache saved, from the catalog's sums: for the command line, the service and the dashboard."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any, TypeVar

from cachemgr.errors import InputError
from cachemgr.history.catalog import Catalog
from cachemgr.history.selection import RunSelection
from cachemgr.history.sums import JOB, OPERATION, REASON, SECOND, Figures, Sums, named, overall
from cachemgr_estimator.savings import Misses, Net, Savings, Totals, sum_savings

N = TypeVar("N", bound=Net)
T = TypeVar("T", bound=Totals)

NOTHING_REUSED = "(runs that reused nothing)"
"""What people are shown for the operation that `by_operation` calls ""."""


def savings_report(catalog: Catalog, selection: RunSelection, price: float | None) -> dict[str, Any]:
    """`Savings` as plain data, with the number of runs whose figures are `unreadable`."""
    sums, days = catalog.sums_and_days(selection)
    savings = savings_of(sums, price)
    savings.by_day = {
        str(date(1970, 1, 1) + timedelta(seconds=start)): _filled(Totals(), figures, savings.price)
        for start, figures in days.items()
        if figures.runs
    }
    groups = {
        field: {name: vars(row) for name, row in rows.items()}
        for field, rows in vars(savings).items()
        if isinstance(rows, dict)
    }
    return vars(savings) | groups | {"unreadable": overall(sums).unreadable}


def savings_of(sums: Sums, price: float | None = None) -> Savings:
    """What `sum_savings` gives for the same runs, but for `by_day`."""
    try:
        savings = sum_savings([], price)
    except ValueError as error:
        raise InputError(str(error)) from None
    _filled(savings, overall(sums), price)
    jobs = {name: Figures(*figures) for name, figures in named(sums, JOB)}
    savings.by_job = _greatest_first(
        {name: _filled(Totals(), f, price) for name, f in jobs.items() if f.runs}
    )
    operations = {
        name: Net(runs, avoided / SECOND, overhead / SECOND)
        for name, (runs, avoided, overhead) in named(sums, OPERATION)
    }
    for net in operations.values():
        net.settle(price)
    savings.by_operation = _greatest_first(operations)
    misses = sorted(named(sums, REASON), key=lambda kind: (-kind[1][1], -kind[1][0], kind[0]))
    savings.misses = {kind: Misses(*figures) for kind, figures in misses}
    return savings


def _filled(totals: T, figures: Figures, price: float | None) -> T:
    totals.runs = figures.runs
    totals.avoided_seconds, totals.overhead_seconds = figures.avoided / SECOND, figures.overhead / SECOND
    totals.compute_seconds, totals.evicted_seconds = figures.compute / SECOND, figures.evicted / SECOND
    totals.splits_exact, totals.splits_subset, totals.splits_computed = figures.reuse
    totals.settle(price)
    return totals


def _greatest_first(nets: Mapping[str, N]) -> dict[str, N]:
    return dict(sorted(nets.items(), key=lambda net: (-net[1].saved_seconds, net[0])))


def format_share(share: float) -> str:
    """A percentage that reads 0% or 100% only if it is."""
    if 0 < share < 0.01 or 0.99 < share < 1:
        return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
    return f"{share:.0%}"
