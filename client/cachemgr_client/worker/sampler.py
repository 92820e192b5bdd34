"""Time steps on a little of a few leaves, in a worker, and store only what is paid for."""

import math
import random
from contextlib import suppress
from dataclasses import replace
from itertools import chain as concatenated
from statistics import StatisticsError, linear_regression
from typing import Any

from cachemgr_client.data.errors import UserError
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.tasks import Reply, SampleTask, TimedRows
from cachemgr_client.worker.calls import Calls
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import blame
from cachemgr_client.worker.leaf import BATCH_RECORDS, LeafRun
from cachemgr_estimator.rates import Growth, Rates, Work, extrapolated

_PAID_RECORDS = 4
_ALLOWED_SECONDS = 1.0
# Slow records may take longer, since a few say little.
_FEW_RECORDS, _MOST_SECONDS = 8, 5.0
_LEAST_RECORDS = 12
_LEAST_SETUP_SECONDS = 0.02
_ENCODED_RECORDS = 16 * BATCH_RECORDS


def run_sample(context: WorkerContext, task: SampleTask) -> Reply:
    sampler = _Sampler(context, task)
    sampler.run()
    for id, rates in sampler.rates.items():
        found = context.job.steps[id].fingerprint
        sampler.rates[id] = replace(rates, changes=found.changed_state() if found and found.digest else None)
    return Reply(sampled=sampler.rates)


def paid_records(step: Step) -> int:
    """How many records a step that costs money is timed on. No limit that it declares is passed."""
    every = (step.options, *step.declared)
    limits = [
        most for each in every for most in (each.max_calls, each.rate and each.rate[0]) if most is not None
    ]
    return min([_PAID_RECORDS, *limits])


def apply_once(context: WorkerContext, step: Step, records: list[Any]) -> list[Any]:
    """A narrow step's output for a few records, whichever way its function wants to be called."""
    operator = operator_class(step)(step, context.tools)
    kept = step.options.keep and context.session.policy.has_table(step)
    if not (kept or step.batch or step.is_async or step.skips_errors):
        return operator.apply(records, True)  # type: ignore[no-any-return]
    calls, subjects = Calls(context, step, in_task=step.is_async), operator.subjects(records)
    keys = context.tools.rows.keys(subjects) if kept else []
    for group in calls.groups(subjects):
        if error := _awaited(calls.call_async(group)) if step.is_async else calls.call(group):
            calls.fail(group, error)
        if calls.filled.error:
            break
    error, calls.filled.error = calls.filled.error, None
    if kept:
        context.outcome.rows.append(TimedRows(step.id, keys, calls.finish()))
    if error:
        raise error
    return operator.assemble(records, calls.values)  # type: ignore[no-any-return]


def _awaited(coroutine: Any) -> Any:
    from cachemgr_client.worker.concurrency import event_loop

    loop = event_loop().acquire()
    try:
        return loop.submit(coroutine).result()
    finally:
        loop.release()


class _Sampler:
    def __init__(self, context: WorkerContext, task: SampleTask) -> None:
        self._context = context
        self._task = task
        self._timer = context.clock.timer
        self.rates: dict[int, Rates] = {}

    def run(self) -> None:
        task, chooser, reading, records = self._task, random.Random(0), Work(), []
        for leaf in task.leaves:
            if reading.seconds > _ALLOWED_SECONDS:
                break
            began, run = self._timer(), LeafRun(self._context, leaf, partial=True)
            start = run.starts[0]
            whole = list(concatenated.from_iterable(run.batches(start)))
            size = sum(split.size for split in leaf.splits) or sum(piece.records for piece in leaf.inputs)
            reading.add(Work(self._timer() - began, size, len(whole), splits=1))
            count = min(
                math.ceil(max(task.share * len(whole), _LEAST_RECORDS / len(task.leaves))), len(whole)
            )
            offset = chooser.randint(0, len(whole) - count)
            records.append(whole[offset : offset + count])
        if not reading.records_in:
            return
        top = start.top.chain
        if start.match:  # an item from another host says what its steps took
            each = reading.records_in / reading.splits
            for step in top.steps:
                cost = start.match.provenance.costs[step.id]
                out = reading.records_out / reading.splits
                self.rates[step.id] = Rates(
                    Work(cost.seconds, each if step is top.steps[0] else out or 1, out), sampled=True
                )
        elif top.step:
            self.rates[top.step.id] = Rates(reading, sampled=True)
        # Interleaved, so that a step that runs out of time has not seen only one leaf.
        runs = [part[at : at + 4] for at in range(0, max(map(len, records)), 4) for part in records]
        total = task.size * reading.records_out / reading.records_in
        self._follow(top, list(concatenated.from_iterable(runs)), total, task.count)

    def _follow(self, chain: Chain, records: list[Any], total: float, leaves: int) -> None:
        """`total` is how many records the real run has where the sample has these."""
        for child in chain.children if records else ():
            step = child.step
            if step is None or step.id not in self._task.wanted or step.id in self.rates:
                continue
            if step.is_paid and not paid_records(step):
                continue
            if step.kind.shape is Shape.NARROW:
                output, seen = self._narrow(step, list(records), total / leaves)
                self._follow(child, output, total * len(output) / seen, leaves)
            elif step.kind.shape is not Shape.APART:
                output = self._wide(step, records, total, leaves)
                # A sample's groups are incomplete, and a function may refuse what no real run would give it.
                with suppress(UserError):
                    for later in self._context.job.chains:
                        if later.step is None and later.feed.stages[0].step is step:
                            self._follow(later, output, self.rates[step.id].growth.at(total), 1)

    def _narrow(self, step: Step, records: list[Any], per_leaf: float) -> tuple[list[Any], int]:
        """Calls grow from one record, so a slow step is not given hundreds. The first may load a model."""
        full = step.parameters.get("size") or step.batch or BATCH_RECORDS
        output, calls, seen, spent = list[Any](), list[tuple[int, float]](), 0, 0.0
        most = min(len(records), paid_records(step)) if step.is_paid else len(records)
        while seen < most and spent <= (_ALLOWED_SECONDS if seen > _FEW_RECORDS else _MOST_SECONDS):
            self._context.between_batches()
            chunk, began = records[seen : min(seen + min(max(seen, 1), full), most)], self._timer()
            try:
                output += apply_once(self._context, step, chunk)
            except Exception as error:
                raise blame(error, step, occasion=", on a sample") from None
            calls.append((len(chunk), self._timer() - began))
            seen, spent = seen + len(chunk), spent + calls[-1][1] * (len(calls) > 1)
        (_, first), *later = calls
        batched = "size" in step.parameters or bool(step.batch)
        rate = _rate(later or calls, min(full, max(per_leaf, 1.0)) if batched else None)
        setup = first - later[0][1] if later and first > max(3 * later[0][1], _LEAST_SETUP_SECONDS) else 0.0
        self._context.tools.writer().write(output[:1]).finish()  # the codec prepares for a type once
        began, piece = self._timer(), self._context.tools.writer().write(output[:_ENCODED_RECORDS]).finish()
        scale = len(output) / max(piece.records, 1)
        work = Work(
            rate * seen, seen, len(output), 0.0, (self._timer() - began) * scale, piece.length * scale
        )
        self.rates[step.id] = Rates(work, setup, sampled=True)
        return output, seen

    def _wide(self, step: Step, records: list[Any], total: float, leaves: int) -> list[Any]:
        """Its output after a quarter, a half and all of the sample shows how keys repeat."""
        combiner, sizes, seconds = operator_class(step)(step, self._context.tools), [], 0.0
        records = records[: paid_records(step)] if step.is_paid else records
        count, per_leaf = len(records), max(total / leaves, 1.0)
        try:
            for start, stop in ((0, count // 4), (count // 4, count // 2), (count // 2, count)):
                began = self._timer()
                combiner.apply(records[start:stop], False)
                seconds, began = seconds + self._timer() - began, self._timer()
                sizes.append(combiner.result())
            coding, output = self._timer() - began, combiner.records()
        except Exception as error:
            raise blame(error, step, occasion=", on a sample") from None

        def grown(measure: str, records_in: float) -> float:
            quarter, half, whole = (getattr(result, measure) for result in sizes)
            return extrapolated(quarter, half, whole, max(records_in, 1.0) / count)

        splits = count / per_leaf
        length = splits * grown("length", per_leaf)
        work = Work(seconds, count, splits * grown("records", per_leaf), bytes_out=length, splits=splits)
        work.coding_seconds = coding * length / max(sizes[-1].length, 1)
        growth = Growth.through((per_leaf, grown("records", per_leaf)), (total, grown("records", total)))
        self.rates[step.id] = Rates(work, growth=growth, sampled=True)
        return output  # type: ignore[no-any-return]


def _rate(calls: list[tuple[int, float]], batch_size: float | None) -> float:
    sizes, times = zip(*calls, strict=True)
    if batch_size:
        # Each call has a cost of its own, which the run's larger batches will spread wider.
        with suppress(StatisticsError):
            slope, fixed = linear_regression(sizes, times)
            if fixed > 0:
                return float(max(slope, 0.0) + min(fixed, *times) / batch_size)
    return float(sum(times) / sum(sizes))
