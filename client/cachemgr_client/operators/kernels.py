"""The bounded steps that a shuffle is made of. Each takes pieces in input order, and gives pieces."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, islice
from typing import Any

from cachemgr_client.codec.keys import canonical_key, key_hashes, may_hold_nan
from cachemgr_client.data.pieces import Piece, weight
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import operator_class
from cachemgr_client.operators.combiners import ByKey, Firsts, in_key_order, stripped
from cachemgr_client.operators.context import Columns, Tools

WAYS = 16
MAX_HASH_DIGITS = 8
_SAMPLES = 1024
_PART_FRAME = 512

Kernel = Callable[..., list[Piece]]


def merge(
    tools: Tools, step: Step, inputs: list[Piece], prefix: tuple[int, ...], bounded: bool
) -> list[Piece]:
    """One piece of all the inputs; or, if `bounded`, nothing when their keys outgrow a partition."""
    combiner = operator_class(step)(step, tools)
    most_keys = (
        tools.limits.partition_weight * sum(piece.records for piece in inputs) / max(weight(inputs), 1)
    )
    for piece in inputs:
        combiner.absorb(piece)
        if bounded and isinstance(combiner, ByKey) and len(combiner.table) > most_keys:
            return []
    return [combiner.write(tools.writer()).finish(prefix)]


def scatter_by_hash(tools: Tools, step: Step, inputs: list[Piece], prefix: tuple[int, ...]) -> list[Piece]:
    return by_next_digit(tools, tools.columns(inputs), prefix)


def by_next_digit(tools: Tools, frames: Iterable[Columns], prefix: tuple[int, ...]) -> list[Piece]:
    shift = 4 * (MAX_HASH_DIGITS - 1 - len(prefix))
    return scatter(tools, frames, prefix, lambda keys: [code >> shift & 15 for code in key_hashes(keys)])


def scatter(
    tools: Tools, frames: Iterable[Columns], prefix: tuple[int, ...], route: Callable[[list[Any]], list[int]]
) -> list[Piece]:
    """A piece for each bucket that has rows, with the bucket's number at the end of its prefix."""
    buckets: list[Columns] = [([], []) for _ in range(2 * WAYS)]
    for keys, values in frames:
        for number, key, value in zip(route(keys), keys, values, strict=True):
            bucket = buckets[number]
            bucket[0].append(key)
            bucket[1].append(value)
    return [
        tools.writer().write_columns(*bucket).finish((*prefix, number))
        for number, bucket in enumerate(buckets)
        if bucket[0]
    ]


def sort(tools: Tools, step: Step, inputs: list[Piece]) -> list[Piece]:
    keys: list[Any] = []
    records: list[Any] = []
    for frame in tools.columns(inputs):
        keys += frame[0]
        records += stripped(step, *frame)
    return [tools.writer().write(in_key_order(step, keys, records)).finish()]


def strip_keys(tools: Tools, step: Step, inputs: list[Piece]) -> list[Piece]:
    records = chain.from_iterable(stripped(step, *frame) for frame in tools.columns(inputs))
    return [tools.writer().write(records).finish()]


def choose_splitters(tools: Tools, step: Step, inputs: list[Piece]) -> list[Piece]:
    keys = chain.from_iterable(keys for keys, _ in tools.columns(inputs))
    sample = sorted(islice(keys, 0, None, sum(piece.records for piece in inputs) // _SAMPLES + 1))
    return [tools.writer().write(sample[len(sample) * way // WAYS] for way in range(1, WAYS)).finish()]


def scatter_by_range(tools: Tools, step: Step, inputs: list[Piece]) -> list[Piece]:
    """The first input holds the splitters. Odd buckets take keys equal to one, so a pass always gains."""
    splitters = list(chain.from_iterable(inputs[0].batches(tools.codec)))

    def route(keys: list[Any]) -> list[int]:
        places = [bisect_left(splitters, key) for key in keys]
        return [
            2 * place + (place < len(splitters) and not key < splitters[place])
            for place, key in zip(places, keys, strict=True)
        ]

    return scatter(tools, tools.columns(inputs[1:]), (), route)


def firsts(tools: Tools, step: Step, inputs: list[Piece]) -> list[Piece]:
    combiner = Firsts(step, tools)
    for piece in inputs:
        combiner.absorb(piece)
    return [tools.writer().write(combiner.records()).finish()]


def scatter_positions(tools: Tools, step: Step, inputs: list[Piece], first: int) -> list[Piece]:
    """Each key beside its position in the whole dataset, by the first digit of its hash."""

    def numbered() -> Iterator[Columns]:
        positions = count(first)
        for keys, _ in tools.columns(inputs):
            yield keys, [next(positions) for _ in keys]

    return by_next_digit(tools, numbered(), ())


def find_repeats(tools: Tools, step: Step, inputs: list[Piece]) -> list[Piece]:
    """The positions of the keys that were seen before."""
    seen: dict[Any, int] = {}
    repeats: list[int] = []
    for keys, positions in tools.columns(inputs):
        rows = zip(map(canonical_key, keys) if may_hold_nan(keys) else keys, positions, strict=True)
        repeats += [position for key, position in rows if seen.setdefault(key, position) != position]
    return [tools.writer().write_columns(repeats, [None] * len(repeats)).finish()]


def scatter_repeats(tools: Tools, step: Step, inputs: list[Piece], starts: list[int]) -> list[Piece]:
    return scatter(
        tools,
        tools.columns(inputs),
        (),
        lambda positions: [bisect_right(starts, at) - 1 for at in positions],
    )


def drop_repeats(tools: Tools, step: Step, inputs: list[Piece], first: int) -> list[Piece]:
    """The records of the first input, but for those at the positions in the others."""
    own = range(first, first + inputs[0].records)
    repeats = {at for positions, _ in tools.columns(inputs[1:]) for at in positions if at in own}
    records = chain.from_iterable(stripped(step, *frame) for frame in inputs[0].columns(tools.codec))
    kept = (record for at, record in zip(own, records, strict=True) if at not in repeats)
    return [tools.writer().write(kept).finish()]


def cut_parts(tools: Tools, step: Step, inputs: list[Piece], target: int, least: int) -> list[Piece]:
    """Parts that end where a record's hash says so, so that a change elsewhere leaves them as they were."""
    parts: list[Piece] = []
    part: list[Any] = []
    for batch in inputs[0].batches(tools.codec):
        for record, code in zip(batch, tools.codec.record_hashes(batch), strict=True):
            part.append(record)
            if len(part) >= least and (code % target == 0 or len(part) >= least + 3 * target):
                parts.append(tools.writer().write(part, _PART_FRAME).finish())
                part = []
    return [*parts, tools.writer().write(part, _PART_FRAME).finish()] if part else parts
