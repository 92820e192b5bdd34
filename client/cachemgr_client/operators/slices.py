"""A left leaf's slice of the right side, and its digest.

Where the right side is too large to hold, keys travel to its partitions, and rows come back.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from blake3 import blake3

from cachemgr_client.data.pieces import Piece
from cachemgr_client.graph.step import Step
from cachemgr_client.operators import kernels
from cachemgr_client.operators.context import Columns, Tools
from cachemgr_client.operators.flows import Flow, together
from cachemgr_client.operators.join_sides import canonical
from cachemgr_client.operators.shuffle import Kernels, buckets_of, flat

_FRAME_RECORDS = 8192


class Slicer(Kernels):
    def slices(self, keys: Sequence[Piece], rows: list[Piece]) -> Flow[list[list[Piece]]]:
        """For each leaf's keys, the right rows that have one of them. Those of a key stay in order."""
        calls, first = [], 0
        for batch in self._batches(list(keys)):
            calls.append((batch, first))
            first += len(batch)
        requests = yield from self._run(scatter_requests, calls)
        rows = yield from self._run(kernels.scatter_by_hash, [(batch, ()) for batch in self._batches(rows)])
        answers = yield from self._answers(requests, rows, 0)
        return (yield from self._route(answers, 0, len(keys)))

    def _answers(self, requests: list[Piece], rows: list[Piece], depth: int) -> Flow[list[Piece]]:
        """Only the requests of a partition are held, so a hot right key streams."""

        def answer(asked: list[Piece], held: list[Piece]) -> Flow[list[Piece]]:
            prefix = asked[0].prefix
            if self.fits(asked) or len(prefix) == kernels.MAX_HASH_DIGITS:
                return (yield from self._run(answer_requests, [([*asked, *held], len(asked))]))
            sides = [[(batch, prefix) for batch in self._batches(side)] for side in (asked, held)]
            asked, held = yield from together(self._run(kernels.scatter_by_hash, calls) for calls in sides)
            return (yield from self._answers(asked, held, depth + 1))

        partitions = buckets_of(rows, depth)
        asking = buckets_of(requests, depth).items()
        return flat((yield from together(answer(a, partitions[n]) for n, a in asking if n in partitions)))

    def _route(self, answers: list[Piece], first: int, count: int) -> Flow[list[list[Piece]]]:
        step = -(-count // kernels.WAYS)
        routed = yield from self._run(route_answers, [(b, first, step) for b in self._batches(answers)])
        buckets, starts = buckets_of(routed, 0), range(0, count, step)
        if step == 1:
            return [buckets.get(at, []) for at in starts]
        routes = [
            self._route(buckets.get(at // step, []), first + at, min(step, count - at)) for at in starts
        ]
        return [pieces for some in (yield from together(routes)) for pieces in some]


def scatter_requests(tools: Tools, step: Step, inputs: list[Piece], first: int) -> list[Piece]:
    """Each key beside the number of its leaf, by the first digit of its hash."""

    def numbered() -> Iterator[Columns]:
        for leaf, piece in enumerate(inputs, first):
            yield from ((keys, [leaf] * len(keys)) for keys, _ in piece.columns(tools.codec))

    return kernels.by_next_digit(tools, numbered(), ())


def answer_requests(tools: Tools, step: Step, inputs: list[Piece], requests: int) -> list[Piece]:
    """Each right row beside the number of every leaf that asks for its key."""
    askers: dict[Any, list[int]] = {}
    for keys, leaves in tools.columns(inputs[:requests]):
        for key, leaf in zip(canonical(keys), leaves, strict=True):
            askers.setdefault(key, []).append(leaf)
    writer = tools.pieces_writer()
    frame: Columns = ([], [])
    for keys, values in tools.columns(inputs[requests:]):
        for row in zip(canonical(keys), values, strict=True):
            if leaves := askers.get(row[0], []):
                frame[0].extend(leaves)
                frame[1].extend(repeat(row, len(leaves)))
                if len(frame[0]) >= _FRAME_RECORDS:
                    writer.current.add_columns(*frame)
                    frame = ([], [])
    if frame[0]:
        writer.current.add_columns(*frame)
    return [piece for piece in writer.finish() if piece.records]


def route_answers(tools: Tools, step: Step, inputs: list[Piece], first: int, width: int) -> list[Piece]:
    """A piece for each `width` leaves. For a single leaf, the rows lose its number."""
    buckets: dict[int, Columns] = {}
    for leaves, rows in tools.columns(inputs):
        for leaf, row in zip(leaves, rows, strict=True):
            keys, values = buckets.setdefault((leaf - first) // width, ([], []))
            keys.append(row[0] if width == 1 else leaf)
            values.append(row[1] if width == 1 else row)
    return [tools.writer().write_columns(*columns).finish((n,)) for n, columns in sorted(buckets.items())]


def slice_digests(tools: Tools, step: Step, inputs: list[Piece], leaves: int, keys_only: bool) -> list[Piece]:
    """The first inputs are the keys of so many leaves, and the rest are right rows. It reports `slices`."""
    rows = inputs[leaves:]
    digests = tools.kept(_key_digests if keys_only else _group_digests, rows)
    tools.facts["slices"] = [
        None
        if digests is None
        else blake3(
            b"".join(
                b"".join(map(digests.get, canonical(keys), repeat(bytes(16))))
                for keys, _ in piece.columns(tools.codec)
            )
        ).hexdigest()
        for piece in inputs[:leaves]
    ]
    return []


def _key_digests(tools: Tools, rows: list[Piece]) -> dict[Any, bytes]:
    return dict.fromkeys(chain.from_iterable(canonical(keys) for keys, _ in tools.columns(rows)), b"k" * 16)


def _group_digests(tools: Tools, rows: list[Piece]) -> dict[Any, bytes] | None:
    digests: dict[Any, bytes] = {}
    for keys, values in tools.columns(rows):
        for key, code in zip(canonical(keys), tools.rows.keys(values), strict=True):
            if code is None:
                return None
            digests[key] = blake3(digests[key] + code).digest(16) if key in digests else code
    return digests
