"""What the overview shows. Narrowed to one job, it is that job's page."""

import difflib
import time
from collections import Counter
from typing import Any

from cachemgr.history.savings import NOTHING_REUSED, savings_of
from cachemgr.history.selection import RunSelection
from cachemgr.history.sums import JOB, named, overall
from cachemgr.manager import Manager
from cachemgr.service.dashboard import charts
from cachemgr.service.dashboard.filters import Filters
from cachemgr.service.throttle import Throttle

_RECENT_RUNS = 10
_LISTED = 8

_spaces = Throttle[tuple[Counter[str], float]]()


def overview(manager: Manager, filters: Filters) -> dict[str, Any] | None:
    """None for a job that has neither runs nor items."""
    catalog, selection, job = manager.history.catalog, filters.selection(), filters.job
    stats, asked = manager.stats(), time.time()
    space, counted_at = _spaces.get(manager, lambda: (Counter(manager.space_by_job()), time.time()))
    runs = catalog.latest(selection, _RECENT_RUNS)
    ever_used = bool(runs or manager.runs(job=job, limit=1))
    if job is not None and not ever_used and job not in space:
        return None
    sums = catalog.sums(selection)
    savings, largest = savings_of(sums), space.most_common(_LISTED)
    return {
        "stats": stats,
        "savings": savings,
        "figures": overall(sums),
        "timeline": charts.timeline(catalog, selection, savings.runs, filters),
        "times": None if job is None else charts.job_times(catalog, selection, filters),
        "jobs": _greatest(savings.by_job),
        "operations": _greatest(savings.by_operation),
        "nothing_reused": NOTHING_REUSED,
        "space": largest,
        "job_space": None if job is None else space[job],
        "other_space": space.total() - sum(size for _, size in largest),
        "space_age": max(asked - counted_at, 0),
        "runs": runs,
        "ever_used": ever_used,
    }


def similar_jobs(manager: Manager, name: str) -> list[str]:
    known = {job.casefold(): job for job, _ in named(manager.history.catalog.sums(RunSelection()), JOB)}
    wanted = name.casefold()[:200]
    near = [*difflib.get_close_matches(wanted, known), *(job for job in known if wanted in job)]
    return [known[job] for job in dict.fromkeys(near)][:_LISTED]


def _greatest(nets: dict[str, Any]) -> list[tuple[str, Any]]:
    """The greatest gains and losses, in the order given."""
    kept = sorted(nets, key=lambda name: -abs(nets[name].saved_seconds))[:_LISTED]
    return [(name, net) for name, net in nets.items() if name in kept]
