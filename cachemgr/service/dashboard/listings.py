"""The lists of jobs and of runs: searched, filtered, sorted and paged."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from cachemgr.errors import InputError
from cachemgr.history.catalog import Catalog, LastRun
from cachemgr.history.sums import JOB, Figures, named
from cachemgr.service.dashboard.filters import Filters

_PAGE = 50
# The first of each is its default. A minus sorts from the greatest down.
_SAVINGS_ORDERS = {"-saved": "Most saved", "saved": "Most lost"}
_NAME_ORDERS = {"job": "Job, A to Z", "-job": "Job, Z to A"}
_RUN_ORDERS = {
    "-started": "Newest",
    "started": "Oldest",
    **_SAVINGS_ORDERS,
    "-seconds": "Longest",
    "seconds": "Shortest",
    **_NAME_ORDERS,
}
_JOB_ORDERS = {
    **_SAVINGS_ORDERS,
    "-started": "Ran last",
    "started": "Idle longest",
    "-runs": "Most runs",
    "runs": "Fewest runs",
    "-failed": "Most failures",
    "failed": "Fewest failures",
    "reuse": "Least reuse",
    "-reuse": "Most reuse",
    **_NAME_ORDERS,
}


class Job(NamedTuple):
    name: str
    figures: Figures
    last: LastRun


_JOB_KEYS: dict[str, Callable[[Job], Any]] = {
    "saved": lambda job: job.figures.saved_seconds,
    "started": lambda job: job.last.started,
    "runs": lambda job: job.figures.recorded,
    "failed": lambda job: job.figures.stopped,
    "reuse": lambda job: (job.figures.exact + job.figures.subset) / (sum(job.figures.reuse) or 1),
    "job": lambda job: job.name.casefold(),
}


def run_list(catalog: Catalog, filters: Filters) -> dict[str, Any]:
    order = _order(filters, _RUN_ORDERS)
    runs, count = catalog.search(
        filters.selection(), filters.words, filters.status or None, order, _rows(filters)
    )
    return {"runs": runs} | _paging(count, order, _RUN_ORDERS)


def job_list(catalog: Catalog, filters: Filters) -> dict[str, Any]:
    """A job's status is that of its latest run in the period."""
    order, selection = _order(filters, _JOB_ORDERS), replace(filters.selection(), job=None)
    words = filters.q.casefold().split()
    found = {
        name: Figures(*figures)
        for name, figures in sorted(named(catalog.sums(selection), JOB))
        if all(word in name.casefold() for word in words)
    }
    last_runs = catalog.last_runs(found, selection).items()
    jobs = [Job(name, found[name], last) for name, last in last_runs if filters.status in ("", last.status)]
    jobs.sort(key=_JOB_KEYS[order.removeprefix("-")], reverse=order.startswith("-"))
    return {"jobs": jobs[_rows(filters)]} | _paging(len(jobs), order, _JOB_ORDERS)


def _order(filters: Filters, orders: dict[str, str]) -> str:
    if filters.sort not in ("", *orders):
        raise InputError(f"The order must be one of {', '.join(orders)}.")
    return filters.sort or next(iter(orders))


def _rows(filters: Filters) -> slice:
    return slice((filters.page - 1) * _PAGE, filters.page * _PAGE)


def _paging(count: int, order: str, orders: dict[str, str]) -> dict[str, Any]:
    return {"count": count, "pages": math.ceil(count / _PAGE), "order": order, "orders": orders}
