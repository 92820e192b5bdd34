"""Time a merge or a join on a sample, with the kernels of a real run, and scale it to that run's size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, pairwise, repeat
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from cachemgr_client.data.pieces import Piece, weight
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.operators.combiners import ByKey
from cachemgr_client.operators.flows import Flow, drive
from cachemgr_client.operators.join import WHOLE_SIDE_PARTITIONS, Merging
from cachemgr_client.operators.join_sides import canonical
from cachemgr_client.operators.shuffle import Shuffle
from cachemgr_client.operators.slices import Slicer, slice_digests
from cachemgr_client.tasks import Reply
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.leaf import BATCH_RECORDS
from cachemgr_client.worker.step import Observation
from cachemgr_estimator.local_job import PARTS, dividing_passes
from cachemgr_estimator.rates import Growth, Rates, Work, extrapolated

T = TypeVar("T")
_DIVIDED_PARTITIONS = 5
"""A sample that fills this many partitions is divided once, as a large merge is at each pass."""


class Sampled(NamedTuple):
    """Some of the records that reach a step."""

    records: list[Any]
    total: float
    """How many the real run has, in so many `leaves`."""
    leaves: int
    decoding: float = 0.0
    """For the records of parts: the seconds that getting each one takes."""
    swelling: float = 1.0
    """How much larger the real records are, as groups are when they have all their values."""

    @property
    def per_leaf(self) -> float:
        return max(self.total / self.leaves, 1.0)


class _Size(NamedTuple):
    """Of a merge's result, by the records that go in."""

    sampled: int
    seen: tuple[float, float, float]
    """The keys of a quarter, a half and all of the sample."""
    by_key: float
    power: float
    """With `by_key`, the weight of a key in a quarter of the sample, and how that grows."""
    by_record: float

    def keys(self, records: float) -> float:
        return extrapolated(*self.seen, max(records, 1.0) / self.sampled)

    def weight(self, records: float) -> float:
        each = self.by_key * math.pow(max(4 * records / self.sampled, 1.0), self.power)
        return self.keys(records) * each + records * self.by_record


@dataclass
class SampledSide:
    """One side of a join."""

    results: list[Result] = field(default_factory=list)
    total: float = 0.0
    leaves: int = 0
    chains: int = 0

    def add(self, results: list[Result], total: float, leaves: int) -> None:
        self.results += results
        self.total, self.leaves, self.chains = self.total + total, self.leaves + leaves, self.chains + 1

    def over(self, chains: int) -> "SampledSide":
        """The branches of a union that the sample did not follow are taken to be like the others."""
        return SampledSide(self.results, self.total * max(1, chains / self.chains), self.leaves, chains)

    @property
    def rows(self) -> list[Piece]:
        return [piece for result in self.results for piece in result.pieces[1:] if piece.records]


def silent_observation(context: WorkerContext, step: Step) -> Observation:
    """A sample needs only what observing costs. What it finds is for the run to tell."""
    return Observation(context.setups[step.id], lambda notice: None)


class StageSampler:
    def __init__(self, context: WorkerContext, rates: dict[int, Rates]) -> None:
        self._context = context
        self._tools = context.tools
        self._limits = context.session.limits
        self._rates = rates

    def _timed(self, work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
        self._context.between_batches()
        began = self._context.clock.timer()
        return work(*arguments), self._context.clock.timer() - began

    def _driven(self, step: Step, flow: Flow[T]) -> tuple[T, float]:
        def run(tasks: list[Any]) -> list[Reply]:
            return [Reply({0: Result(t.kernel(self._tools, step, t.inputs, *t.arguments))}) for t in tasks]

        return self._timed(drive, flow, run)

    def _decoded(self, pieces: list[Piece]) -> list[Any]:
        return list(chain.from_iterable(self._tools.batches(pieces)))

    def gather(self, step: Step, records: list[Any], work: Work) -> tuple[Result, Any]:
        """Give the records to a step that ends a stage, as one leaf. Returns its result and its operator."""
        operator, observation = (
            operator_class(step)(step, self._tools),
            silent_observation(self._context, step),
        )

        def apply(batch: list[Any]) -> None:
            with observation:
                operator.apply(batch, len(batch) < BATCH_RECORDS)

        for at in range(0, len(records) + 1, BATCH_RECORDS):
            work.seconds += self._timed(apply, records[at : at + BATCH_RECORDS])[1]
        result, coding = self._timed(operator.result)
        work.add(Work(0.0, len(records), result.records, coding, bytes_out=result.length))
        work.weight_out += weight(result.pieces)
        return result, operator

    def merge(self, stage: Stage, given: Sampled) -> Sampled:
        """The sample's quarters stand for leaves. Merging calls the function again, so a paid one has one."""
        step, records, count, seen = stage.step, given.records, len(given.records), Work()
        assert step
        ends = [0, count] if step.is_paid or count < 4 else [count * n // 4 for n in range(5)]
        results, operators = zip(
            *(self.gather(step, records[a:b], seen) for a, b in pairwise(ends)), strict=True
        )
        pieces = [result.pieces[0] for result in results]
        merged, merging = self._merged(step, pieces, math.inf) if pieces[1:] else ([], 0.0)
        merged = merged or [self._tools.writer().write(operators[0].records()).finish()]
        size = self._size(stage, count, pieces, operators, merged)
        splits, per_leaf, keys = count / given.per_leaf, given.per_leaf, size.keys(given.total)

        work = Work(seen.seconds * given.swelling, count, splits * size.keys(per_leaf), splits=splits)
        work.weight_out = splits * size.weight(per_leaf)
        scale = work.weight_out / seen.weight_out if seen.weight_out else 0.0
        work.bytes_out, work.coding_seconds = seen.bytes_out * scale, seen.coding_seconds * scale
        # A tree merges a few results at a time, so it holds about as much as it gives.
        held = size.weight(given.total) if stage.shape is Shape.TREE else given.leaves * size.weight(per_leaf)
        kept = keys * size.weight(per_leaf) / size.keys(per_leaf)
        if merging and (passes := dividing_passes(held, kept, self._limits.partition_weight)):
            merged, divided = self._merged(step, pieces, weight(pieces) / _DIVIDED_PARTITIONS)
            merging += passes * max(divided - merging, 0.0)
        work.merge_seconds, work.merged_bytes = merging, seen.bytes_out if merging else 0.0

        parts, cutting = self._parts(stage, merged, keys)
        output, decoding = self._timed(self._decoded, parts)
        swelling = max(1.0, size.weight(given.total) / keys / (size.weight(count) / size.keys(count)))
        each = swelling / max(len(output), 1)
        growth = Growth.through((per_leaf, size.keys(per_leaf)), (given.total, keys))
        self._rates[step.id] = Rates(work, growth=growth, sampled=True, cutting_seconds=cutting * each)
        if stage.codes:
            codes, work = stage.codes[0].steps[-1], Work()
            self.gather(codes, operators[0].pairs(), work)
            self._rates[codes.id] = Rates(work, sampled=True)
        return Sampled(output, keys, max(1, min(PARTS, round(keys))), decoding * each, swelling)

    def _size(
        self, stage: Stage, count: int, pieces: list[Piece], operators: Sequence[Any], merged: list[Piece]
    ) -> _Size:
        whole = max(1, sum(piece.records for piece in merged))
        quarter = max(1.0, fmean(piece.records for piece in pieces))
        half = min(whole, 2 * quarter)
        if pieces[1:] and isinstance(operators[0], ByKey):  # every pair, since chance would be magnified
            half = fmean(len(a.table.keys() | b.table.keys()) for a, b in combinations(operators, 2))
        first, values = pieces[0], 0
        if stage.step and stage.step.kind.gathers:
            keys = [key for keys, _ in self._tools.columns([first]) for key in keys]
            values = max(0, first.size - self._tools.writer().write_columns(keys, repeat(None)).finish().size)
        by_key = max(first.weight - values, 1) / max(first.records, 1)
        # A reducer's values may grow, as lists do.
        rise = weight(merged) / whole / by_key if stage.shape is Shape.TREE and pieces[1:] else 1.0
        power = min(math.log(max(rise, 1.0), 4), 1.0)
        return _Size(count, (quarter, half, whole), by_key, power, values * len(pieces) / count)

    def _merged(self, step: Step, pieces: list[Piece], most_weight: float) -> tuple[list[Piece], float]:
        limits = self._limits._replace(partition_weight=int(min(most_weight, weight(pieces))) + 1)
        return self._driven(step, Shuffle(step, limits).merge(pieces))

    def _parts(self, stage: Stage, merged: list[Piece], total: float) -> tuple[list[Piece], float]:
        """Cut as the steps after the stage need them, in parts as large as the real ones where it can be."""
        assert stage.step
        if not any(each.feed.least and stage in each.feed.stages for each in self._context.job.chains):
            return merged, 0.0
        target = max(1, int(min(total / PARTS, min(piece.records for piece in merged) / 2)))
        return self._driven(stage.step, Shuffle(stage.step, self._limits).cut_parts(merged, 1, target))

    def join(self, step: Step, left: SampledSide, right: SampledSide) -> Sampled | None:
        """Where only some of the right side was read, a left record with no match may have one in the run."""
        tools, lefts, rows = self._tools, left.rows, right.rows
        count, rights = (sum(piece.records for piece in pieces) for pieces in (lefts, rows))
        if not (count and rights):
            return None
        merging = Merging.of(step, right.results)

        def probe(lefts: list[Piece], rows: list[Piece]) -> tuple[list[Any], float]:
            batches = operator_class(step)(step, tools, [*lefts, *rows], len(lefts), merging)
            return self._timed(lambda: list(chain.from_iterable(batches)))

        # Each process holds the right side once.
        _, holding = probe([], rows)
        if (factor := right.total / rights) < 1.01:
            output, seconds = probe(lefts, rows)
            work = Work(seconds, count, len(output))
        else:
            keys = [key for keys, _ in tools.columns(rows) for key in canonical(keys)]
            known = set(keys)
            quarter, half = (len(set(keys[: rights // n])) for n in (4, 2))
            more_keys = extrapolated(quarter, half, len(known), factor) / len(known)
            pairs = [
                pair
                for keys, values in tools.columns(lefts)
                for pair in zip(canonical(keys), values, strict=True)
                if pair[0] in known
            ]
            matched = tools.writer().write_columns((k for k, _ in pairs), (v for _, v in pairs)).finish()
            (output, seconds), (alone, seconds_alone) = probe([matched], rows), probe(lefts, [])
            share = min(1.0, more_keys * len(pairs) / count)
            work = Work(seconds_alone * (1 - share), count, len(alone) * (1 - share))
            work.add(Work(seconds, 0, len(output)), share * count / max(len(pairs), 1) * factor / more_keys)
        asking = [result.pieces[0] for result in left.results]
        _, digesting = self._timed(slice_digests, tools, step, rows, 0, False)
        _, asked = self._timed(slice_digests, tools, step, [*asking, *rows], len(asking), False)
        work.seconds += asked
        setup = (holding + digesting) * factor
        if weight(rows) * factor > WHOLE_SIDE_PARTITIONS * self._limits.partition_weight:
            # The rows are then sent to the leaves that ask for them, and each leaf holds its own.
            own = [result.pieces[0] for result in right.results]
            _, slicing = self._driven(step, Slicer(step, self._limits).slices(own, rows))
            work.seconds, setup = work.seconds + (setup + slicing * factor) * count / left.total, 0.0
        self._rates[step.id] = Rates(work, setup, sampled=True)
        return Sampled(output, left.total * work.records_out / count, left.leaves)
