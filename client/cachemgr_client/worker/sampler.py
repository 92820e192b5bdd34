"""Time steps on a little of a few leaves, in a worker, and store only what is paid for."""

import math
import random
from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain as concatenated
from statistics import StatisticsError, linear_regression
from typing import Any

from cachemgr_client.data.errors import StoppedError, UserError
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain, Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.tasks import Reply, SampledLeaves, SampleTask, TimedRows
from cachemgr_client.worker.calls import Calls
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import blame
from cachemgr_client.worker.leaf import BATCH_RECORDS, LeafRun
from cachemgr_client.worker.sampled_stages import Sampled, SampledSide, StageSampler, silent_observation
from cachemgr_estimator.rates import Rates, Work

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


def _call_each(context: WorkerContext, step: Step, records: list[Any]) -> list[Any]:
    """A step's output for a few records, by the calls that a fill makes."""
    operator = operator_class(step)(step, context.tools)
    kept = step.options.keep and context.session.policy.has_table(step)
    calls, subjects = Calls(context, step, in_task=step.is_async), operator.subjects(records)
    keys = context.tools.rows.keys(subjects) if kept else []
    for group in calls.groups(subjects):
        if error := _awaited(calls.call_async(group)) if step.is_async else calls.call(group):
            calls.fail(group, error)
        if calls.filled.error:
            break
    error, calls.filled.error = calls.filled.error, None
    filled = calls.finish(check=kept)
    if kept:
        context.outcome.rows.append(TimedRows(step.id, keys, filled))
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
        self._stages = StageSampler(context, self.rates)
        self._sides = defaultdict[Stage, SampledSide](SampledSide)
        self._ended_by = {stage.step: stage for stage in context.job.stages}

    def run(self) -> None:
        for chosen in self._task.chains:
            self._read(chosen)
        for chain in self._context.job.chains:
            if chain.step and chain.feed.stages and not (chain.parent or chain.feed.unmatched):
                self._join(chain)

    def _read(self, chosen: SampledLeaves) -> None:
        chooser, reading, records, stored = random.Random(0), Work(), [], []
        for leaf in chosen.leaves:
            if reading.seconds > _ALLOWED_SECONDS:
                break
            began, run = self._timer(), LeafRun(self._context, leaf, partial=True)
            start, top = run.starts[0], run.starts[0].top.chain
            size = sum(split.size for split in leaf.splits) or sum(piece.records for piece in leaf.inputs)
            if start.given and top.step and top.step.kind.shape is Shape.APART:
                stored.append(start.given)
                reading.add(Work(0.0, size, start.given.records - start.given.pieces[0].records))
                continue
            whole = list(concatenated.from_iterable(run.batches(start)))
            reading.add(Work(self._timer() - began, size, len(whole), splits=1))
            least = _LEAST_RECORDS / len(chosen.leaves)
            count = min(math.ceil(max(chosen.share * len(whole), least)), len(whole))
            offset = chooser.randint(0, len(whole) - count)
            records.append(whole[offset : offset + count])
        if not reading.records_in:
            return
        total = chosen.size * reading.records_out / reading.records_in
        if stored:
            self._sides[self._ended_by[top.step]].add(stored, total, chosen.leaf_count)
            return
        if start.match:  # an item from another host says what its steps took
            each = reading.records_in / reading.splits
            for step in top.steps:
                cost = start.match.provenance.costs[step.id]
                out = reading.records_out / reading.splits
                work = Work(cost.seconds, each if step is top.steps[0] else out or 1, out)
                self.rates.setdefault(step.id, Rates(work, sampled=True))
        elif top.step:
            self.rates[top.step.id] = Rates(reading, sampled=True)
        # Interleaved, so that a step that runs out of time has not seen only one leaf.
        runs = [part[at : at + 4] for at in range(0, max(map(len, records)), 4) for part in records]
        self._follow(top, Sampled(list(concatenated.from_iterable(runs)), total, chosen.leaf_count))

    def _follow(self, chain: Chain, given: Sampled) -> None:
        for child in chain.children if given.records else ():
            step = child.step
            if step is None or step.id not in self._task.wanted or step.id in self.rates:
                continue
            if step.is_paid and not paid_records(step):
                continue
            output = self._step(step, given)
            work = self.rates[step.id].work
            work.seconds += given.decoding * work.records_in
            if output and step.kind.shape is Shape.NARROW:
                self._pass_on(child, output, work)
            elif output:
                # A sample's groups are incomplete, and a function may refuse what no real run would give it.
                with suppress(UserError):
                    for later in self._context.job.chains:
                        if later.step is None and later.feed.stages[0].step is step:
                            self._follow(later, output)

    def _pass_on(self, chain: Chain, output: Sampled, work: Work) -> None:
        """A run frees each batch too, in the time of its steps."""
        self._follow(chain, output)
        began = self._timer()
        output.records.clear()
        work.seconds += self._timer() - began

    def _step(self, step: Step, given: Sampled) -> Sampled | None:
        """The records that it gives, unless it is the side of a join."""
        if step.kind.shape is Shape.NARROW:
            return self._narrow(step, given)
        stage = self._ended_by[step]
        try:
            if step.kind.shape is not Shape.APART:
                most = paid_records(step) if step.is_paid else None
                return self._stages.merge(stage, given._replace(records=given.records[:most]))
            result, _ = self._stages.gather(step, given.records, work := Work())
        except StoppedError:
            raise
        except Exception as error:
            raise blame(error, step, occasion=", on a sample") from None
        work.splits = len(given.records) / given.per_leaf
        self.rates[step.id] = Rates(work, sampled=True)
        self._sides[stage].add([result], given.total, given.leaves)
        return None

    def _join(self, chain: Chain) -> None:
        step, stages = chain.steps[0], chain.feed.stages
        if step.id in self._task.wanted and all(stage in self._sides for stage in stages):
            left, right = (self._sides[stage].over(len(stage.chains)) for stage in stages)
            if joined := self._stages.join(step, left, right):
                # A side that comes from a merge is incomplete, as its groups are.
                before = (self._ended_by.get(each) for each in self._context.job.before(step))
                merged = any(stage and stage.shape is not Shape.APART for stage in before)
                with suppress(UserError) if merged else nullcontext():
                    self._pass_on(chain, joined, self.rates[step.id].work)

    def _narrow(self, step: Step, given: Sampled) -> Sampled:
        """Calls grow from one record, so a slow step is not given hundreds. The first may load a model."""
        records, full = given.records, step.parameters.get("size") or step.batch or BATCH_RECORDS
        context = self._context
        policy, costly = context.session.policy, context.session.limits.costly_seconds
        operator, observation = operator_class(step)(step, context.tools), silent_observation(context, step)
        kept = step.options.keep and policy.has_table(step)
        singly = kept or step.batch or step.is_async or step.skips_errors
        output, calls, seen, spent = list[Any](), list[tuple[int, float]](), 0, 0.0
        most = min(len(records), paid_records(step)) if step.is_paid else len(records)
        while seen < most and spent <= (_ALLOWED_SECONDS if seen > _FEW_RECORDS else _MOST_SECONDS):
            self._context.between_batches()
            chunk, began = records[seen : min(seen + min(max(seen, 1), full), most)], self._timer()
            try:
                if singly or (seen > _FEW_RECORDS and spent > seen * costly and policy.may_be_by_row(step)):
                    output += _call_each(context, step, chunk)
                else:
                    with observation:
                        output += operator.apply(chunk, True)
            except Exception as error:
                raise blame(error, step, occasion=", on a sample") from None
            calls.append((len(chunk), self._timer() - began))
            seen, spent = seen + len(chunk), spent + calls[-1][1] * (len(calls) > 1)
        (_, first), *later = calls
        batched = "size" in step.parameters or bool(step.batch)
        rate = _rate(later or calls, min(full, given.per_leaf) if batched else None)
        # A costly call, as to a service, is not taken to depend on the size of its group.
        rate *= given.swelling if rate < costly else 1.0
        setup = first - later[0][1] if later and first > max(3 * later[0][1], _LEAST_SETUP_SECONDS) else 0.0
        self._context.tools.writer().write(output[:1]).finish()  # the codec prepares for a type once
        began, piece = self._timer(), self._context.tools.writer().write(output[:_ENCODED_RECORDS]).finish()
        scale = len(output) / max(piece.records, 1)
        work = Work(
            rate * seen, seen, len(output), 0.0, (self._timer() - began) * scale, piece.length * scale
        )
        self.rates[step.id] = Rates(work, setup, sampled=True)
        return Sampled(output, given.total * len(output) / seen, given.leaves)


def _rate(calls: list[tuple[int, float]], batch_size: float | None) -> float:
    sizes, times = zip(*calls, strict=True)
    if batch_size:
        # Each call has a cost of its own, which the run's larger batches will spread wider.
        with suppress(StatisticsError):
            slope, fixed = linear_regression(sizes, times)
            if fixed > 0:
                return float(max(slope, 0.0) + min(fixed, *times) / batch_size)
    return float(sum(times) / sum(sizes))
