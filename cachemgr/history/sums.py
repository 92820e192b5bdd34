"""The figures of any number of runs, in a form that can be added and taken away again.

Times are whole nanoseconds, so taking a run away leaves exactly what was there without it.
"""

import json
from collections.abc import Iterator
from operator import add
from typing import NamedTuple

from cachemgr.run_record import LAST_DATE, RunRecord

SECOND = 10**9
JOB, OPERATION, REASON = "j", "o", "r"
_LARGEST = 1e15

Sums = dict[str, list[int]]
"""By a kind's letter and a name: a job's `Figures`, an operation's runs, avoided time and overhead,
and a reason's runs and splits."""


class Figures(NamedTuple):
    runs: int = 0
    """Those that used the cache, and whose figures are possible. The times and splits are theirs."""
    avoided: int = 0
    overhead: int = 0
    compute: int = 0
    evicted: int = 0
    exact: int = 0
    subset: int = 0
    computed: int = 0
    stopped: int = 0
    """Runs of any kind that failed or were killed."""
    imported: int = 0
    unreadable: int = 0

    @property
    def recorded(self) -> int:
        return self.runs + self.imported + self.unreadable

    @property
    def saved_seconds(self) -> float:
        return (self.avoided - self.overhead) / SECOND

    @property
    def reuse(self) -> tuple[int, int, int]:
        return self.exact, self.subset, self.computed


def sums_of(run: RunRecord) -> Sums:
    stopped = int(run.status != "succeeded")
    if run.kind == "imported":
        return {JOB + run.job: list(Figures(stopped=stopped, imported=1))}
    times = run.avoided_seconds, run.overhead_seconds, run.compute_seconds, run.evicted_seconds
    splits = run.splits_exact, run.splits_subset, run.splits_computed
    figures = *times, *splits, *run.avoided_by_operation.values(), *(each.splits for each in run.reasons)
    if not (0 <= run.started < LAST_DATE and all(0 <= figure <= _LARGEST for figure in figures)):
        # One writer's bad record must not cost everyone the report.
        return {JOB + run.job: list(Figures(stopped=stopped, unreadable=1))}
    avoided, overhead, compute, evicted = (round(seconds * SECOND) for seconds in times)
    sums = {JOB + run.job: list(Figures(1, avoided, overhead, compute, evicted, *run.reuse, stopped))}
    whole = sum(run.avoided_by_operation.values())
    shares = {name: part / whole for name, part in run.avoided_by_operation.items() if part} or {"": 1.0}
    for name, share in shares.items():
        sums[OPERATION + name] = [1, round(share * avoided), round(share * overhead)]
    for reason in run.reasons:
        missed = sums.setdefault(REASON + reason.kind, [1, 0])
        # Two edited functions are two reasons of one kind, for the same splits.
        missed[1] = min(missed[1] + reason.splits, sum(splits))
    return sums


def add_to(total: Sums, part: Sums) -> None:
    for name, figures in part.items():
        known = total.get(name)
        total[name] = figures if known is None else list(map(add, known, figures))


def negated(sums: Sums) -> Sums:
    return {name: [-figure for figure in figures] for name, figures in sums.items()}


def named(sums: Sums, kind: str) -> Iterator[tuple[str, list[int]]]:
    return ((name[1:], figures) for name, figures in sums.items() if name[0] == kind)


def overall(sums: Sums) -> Figures:
    return Figures(
        *map(sum, zip(*(figures for name, figures in sums.items() if name[0] == JOB), strict=True))
    )


encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
"""JSON, since a sum may outgrow msgpack's 64 bits."""
