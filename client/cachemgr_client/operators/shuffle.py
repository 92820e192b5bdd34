"""Merge the outputs of a wide operation by tasks that each hold about one partition.

Every choice here rests on the pieces' sizes alone, so the order of a result is the same on every run.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby
from operator import attrgetter
from typing import Any

from cachemgr_client.data.pieces import Piece, neighbours, weight
from cachemgr_client.data.provenance import Provenance, Result
from cachemgr_client.graph.step import Step
from cachemgr_client.limits import Limits
from cachemgr_client.operators import kernels, operator_class
from cachemgr_client.operators.flows import Flow, together
from cachemgr_client.tasks import TASK_SECONDS, KernelTask

_PARTS = 48
_SAMPLED_PIECES = 8
_KERNEL_SECONDS_PER_WEIGHT = 12e-9


class Kernels:
    """Runs the kernels of one step. `provenance` gathers what its tasks cost and read."""

    def __init__(self, step: Step, limits: Limits) -> None:
        self.step = step
        self.provenance = Provenance()
        self._most_weight = limits.partition_weight

    def results(self, kernel: kernels.Kernel, calls: Iterable[tuple[Any, ...]]) -> Flow[list[Result]]:
        """A task for each call, which is its inputs and then its arguments."""
        replies = yield [
            KernelTask(
                kernel=kernel,
                step=self.step.id,
                inputs=inputs,
                arguments=tuple(arguments),
                seconds=TASK_SECONDS + weight(inputs) * _KERNEL_SECONDS_PER_WEIGHT,
            )
            for inputs, *arguments in calls
        ]
        for reply in replies:
            self.provenance.add(reply.result.provenance)
        return [reply.result for reply in replies]

    def _run(self, kernel: kernels.Kernel, calls: Iterable[tuple[Any, ...]]) -> Flow[list[Piece]]:
        return flat(result.pieces for result in (yield from self.results(kernel, calls)))

    def fits(self, pieces: list[Piece]) -> bool:
        """Live records are in memory already, and an attempt that gave up might have changed them."""
        return weight(pieces) <= self._most_weight or any(piece.live for piece in pieces)

    def _batches(self, pieces: list[Piece]) -> Iterator[list[Piece]]:
        """Neighbouring pieces, about a partition at a time."""
        return neighbours(pieces, attrgetter("weight"), self._most_weight)


class Shuffle(Kernels):
    """One merge."""

    def merge(self, pieces: list[Piece], small: bool = False) -> Flow[list[Piece]]:
        """A `small` merge has no more input than one split, so its result may be held whole."""
        self._small = small
        pieces = [piece for piece in pieces if piece.records]
        return (yield from getattr(self, f"_{operator_class(self.step).merges}")(pieces)) if pieces else []

    def cut_parts(self, pieces: list[Piece], least: int, least_target: int = 1) -> Flow[list[Piece]]:
        """Between about 48 and 192 parts. The target is a power of 4, so that growth seldom moves it."""
        records = sum(piece.records for piece in pieces)
        target = max(4 ** (max(records // _PARTS, 1).bit_length() - 1 >> 1), least_target)
        least = max(least, target // 4)

        def cut(piece: Piece) -> Flow[list[Piece]]:
            if piece.live or piece.records <= max(least, target):
                return [piece]
            return (yield from self._run(kernels.cut_parts, [([piece], target, least)]))

        return flat((yield from together(map(cut, pieces))))

    def _at_once(self, pieces: list[Piece]) -> Flow[list[Piece]]:
        return self._run(kernels.merge, [(pieces, (), False)])

    def _counts(self, pieces: list[Piece]) -> Flow[list[Piece]]:
        return self._at_once(pieces) if self._small and len(pieces) > 1 else self._by_key(pieces)

    def _by_key(self, pieces: list[Piece]) -> Flow[list[Piece]]:
        return self._merge_keys(pieces, ())

    def _merge_keys(self, pieces: list[Piece], prefix: tuple[int, ...]) -> Flow[list[Piece]]:
        if all(piece.prefix == prefix for piece in pieces):
            if len(pieces) == 1 and not prefix:
                return pieces
            must = self.fits(pieces) or len(prefix) == kernels.MAX_HASH_DIGITS
            # The splits mostly share their keys, so what does not fit as pieces may well fit when merged.
            if must or weight(pieces) <= 4 * self._most_weight:
                merged = yield from self._run(kernels.merge, [(pieces, prefix, not must)])
                if merged:
                    return merged

        def divide(run: list[Piece]) -> Flow[list[Piece]]:
            if run[0].prefix != prefix:
                return run
            return (yield from self._run(kernels.scatter_by_hash, [(b, prefix) for b in self._batches(run)]))

        runs = [list(run) for _, run in groupby(pieces, key=lambda piece: piece.prefix == prefix)]
        buckets = buckets_of(flat((yield from together(map(divide, runs)))), len(prefix))
        if len(buckets) == 1 and all(piece.prefix == prefix for piece in pieces):
            # One hot key, which no digit will divide.
            return (yield from self._run(kernels.merge, [(pieces, prefix, False)]))
        del pieces, runs
        merges = [self._merge_keys(bucket, (*prefix, digit)) for digit, bucket in buckets.items()]
        del buckets
        return flat((yield from together(merges)))

    def _sort(self, pieces: list[Piece]) -> Flow[list[Piece]]:
        if self.fits(pieces):
            return (yield from self._run(kernels.sort, [(pieces,)]))
        batches = list(self._batches(pieces))
        sampled = flat(batches[:: len(batches) // _SAMPLED_PIECES + 1])
        splitters = yield from self._run(kernels.choose_splitters, [(sampled,)])
        scattered = yield from self._run(kernels.scatter_by_range, [(splitters + b,) for b in batches])
        if {piece.prefix for piece in scattered} == {scattered[0].prefix} and scattered[0].prefix[0] % 2 == 0:
            # Only keys without a total order can all miss every splitter.
            return (yield from self._run(kernels.sort, [(pieces,)]))
        sorts = [
            self._run(kernels.strip_keys, [(batch,) for batch in self._batches(bucket)])
            if number % 2
            else self._sort(bucket)
            for number, bucket in buckets_of(scattered, 0).items()
        ]
        del pieces, batches, sampled, scattered
        return flat((yield from together(sorts[::-1] if self.step.parameters["reverse"] else sorts)))

    def _distinct(self, pieces: list[Piece]) -> Flow[list[Piece]]:
        """Only keys travel, to find the repeats. Records stay in their pieces, which appends spare."""
        if self.fits(pieces):
            return (yield from self._run(kernels.firsts, [(pieces,)]))
        batches = list(self._batches(pieces))
        starts = accumulate((sum(piece.records for piece in batch) for batch in batches), initial=0)
        numbered = yield from self._run(kernels.scatter_positions, zip(batches, starts, strict=False))
        repeats = yield from self._repeats_by_digit(numbered, ())
        return (yield from self._drop(pieces, 0, [piece for piece in repeats if piece.records]))

    def _repeats_by_digit(self, pieces: list[Piece], prefix: tuple[int, ...]) -> Flow[list[Piece]]:
        def repeats(bucket: list[Piece]) -> Flow[list[Piece]]:
            own = bucket[0].prefix
            if self.fits(bucket) or len(own) == kernels.MAX_HASH_DIGITS:
                return (yield from self._run(kernels.find_repeats, [(bucket,)]))
            divided = yield from self._run(kernels.scatter_by_hash, [(b, own) for b in self._batches(bucket)])
            return (yield from self._repeats_by_digit(divided, own))

        return flat((yield from together(map(repeats, buckets_of(pieces, len(prefix)).values()))))

    def _drop(self, pieces: list[Piece], first: int, repeats: list[Piece]) -> Flow[list[Piece]]:
        starts = list(accumulate((piece.records for piece in pieces[:-1]), initial=first))
        if len(pieces) == 1 or weight(repeats) * len(pieces) <= 4 * self._most_weight:
            calls = [([piece, *repeats], start) for piece, start in zip(pieces, starts, strict=True)]
            return (yield from self._run(kernels.drop_repeats, calls))
        step = -(-len(pieces) // kernels.WAYS)
        routed = yield from self._run(
            kernels.scatter_repeats, [(b, starts[::step]) for b in self._batches(repeats)]
        )
        buckets = buckets_of(routed, 0)
        drops = [
            self._drop(pieces[at : at + step], starts[at], buckets.get(at // step, []))
            for at in range(0, len(pieces), step)
        ]
        return flat((yield from together(drops)))


def buckets_of(pieces: list[Piece], depth: int) -> dict[int, list[Piece]]:
    buckets: defaultdict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        buckets[piece.prefix[depth]].append(piece)
    return dict(sorted(buckets.items()))


def flat(lists: Iterable[Sequence[Piece]]) -> list[Piece]:
    return list(chain.from_iterable(lists))
