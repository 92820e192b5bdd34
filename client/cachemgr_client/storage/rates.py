"""What each step of a job has cost on this host, kept across runs."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.step import Step
from cachemgr_client.storage.hints import Hints, Name
from cachemgr_estimator.rates import Growth, Rates, Work


class StepRates:
    def __init__(self, job: Job, hints: Hints) -> None:
        self._job = job
        self._hints = hints
        self._merged: dict[Step, tuple[int, int]] = {}
        self.changes: dict[int, str] = {}
        """By step: the captured variable that it was seen to change in this run."""
        self.live: set[int] = set()
        """The steps whose output could not be encoded in this run."""

    @cached_property
    def _names(self) -> list[list[Name]]:
        """Best first: after the same steps, in this job or on these paths; after any; its namesake."""
        name = self._job.name
        paths = tuple(path for step in self._job.readers if step.source for path in step.source.paths)
        return [
            [
                ("rates", step.history, name),
                ("rates", step.history, None, paths),
                ("rates", step.operation.name, step.operation.fingerprint, step.function is None and step.id),
                ("rates", name, step.id, step.label),
            ]
            for step in self._job.steps
        ]

    @cached_property
    def _recalled(self) -> list[list[Rates | None]]:
        found = iter(self._hints.recall([name for names in self._names for name in names]))
        return [[rates_of(row) if (row := next(found)) else None for _ in names] for names in self._names]

    def known(self, step: Step) -> Rates | None:
        """What it, or failing that one like it, did on earlier runs or on a sample."""
        return next(filter(None, self._recalled[step.id]), None)

    def own(self, step: Step) -> Rates | None:
        """The rates of this very step, after these very steps."""
        return self._recalled[step.id][0] or self._recalled[step.id][1]

    def of_function(self, step: Step) -> Rates | None:
        """The rates of this very code, wherever it stood."""
        return self.own(step) or self._recalled[step.id][2]

    def per_record(self, step: Step) -> float | None:
        rates = self.of_function(step)
        return rates.work.seconds / rates.work.records_in if rates and rates.work.records_in else None

    def seconds(self, steps: Sequence[Step], records: float) -> tuple[float | None, float]:
        """The time of these steps on so many records (bytes, for a reader), and the records out."""
        seconds = 0.0
        for step in steps:
            if (known := self.known(step)) is None:
                if step.function is None and step.inputs:
                    continue
                return (None if records else seconds), records
            work, share = known.work, records / known.work.records_in
            seconds += share * (work.seconds + work.coding_seconds)
            records = share * work.records_out
        return seconds, records

    def adopt(self, sampled: Mapping[int, Rates]) -> None:
        """A sample fills gaps only, and says nothing of the step in other jobs."""
        new = {id: rates for id, rates in sampled.items() if self.own(self._job.steps[id]) is None}
        for id, rates in new.items():
            self._recalled[id][0] = rates
        self._hints.remember({name: astuple(new[id]) for id in new for name in self._names[id][:2]})

    def borrow(self, rows: Sequence[Any], same: Sequence[bool], scale: float) -> None:
        """Another host's rates for this job's steps, where this one has none."""
        for recalled, row, unedited in zip(self._recalled, rows, same, strict=False):
            if row and not any(recalled) and (rates := rates_of(row)).work.records_in > 0:
                work = replace(rates.work, seconds=rates.work.seconds * scale)
                recalled[0 if unedited else 3] = replace(rates, work=work, changes=None, live=False)

    def lent(self) -> list[Any]:
        return [astuple(rates) if (rates := self.known(step)) else None for step in self._job.steps]

    def saw_merge(self, step: Step, records_in: int, records_out: int) -> None:
        self._merged[step] = (records_in, records_out)

    def save(self, done: Mapping[int, Work]) -> None:
        entries: dict[Name, Any] = {}
        for id, work in sorted(done.items()):
            step = self._job.steps[id]
            if work.records_in:
                rates = (self.own(step) or replace(self.known(step) or Rates(), work=Work())).after(work)
                growth = self._growth(step, rates.work) or rates.growth
                rates = replace(rates, growth=growth, changes=self.changes.get(id), live=id in self.live)
                self._recalled[id][0] = rates
                entries |= dict.fromkeys(self._names[id], astuple(rates))
        self._hints.remember(entries)

    def _growth(self, step: Step, work: Work) -> Growth | None:
        if step not in self._merged or not work.splits:
            return None
        return Growth.through(
            (work.records_in / work.splits, work.records_out / work.splits), self._merged[step]
        )


def rates_of(row: Sequence[Any]) -> Rates:
    work, setup_seconds, growth, *rest = row
    return Rates(Work(*map(float, work)), float(setup_seconds), Growth(*map(float, growth)), *rest)
