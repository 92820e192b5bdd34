"""Find the runs of leaves that share no key, which a group-by or `distinct` can merge apart.

A hash partition is touched by almost any append. A run of leaves is touched only by its own keys, so a new
day with new keys leaves the old days' groups as they were.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from cachemgr_client.codec.keys import key_codes
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Tools
from cachemgr_client.operators.narrow import Operator

MOST_CODES = 4_000_000
"""With more keys than this in all the leaves together, they are merged as one."""
_CODES_A_PASS = 200_000


class KeyCodes(Operator):
    """Takes a leaf's (key, value) pairs, and gives one record: the keys' codes, sorted."""

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self._codes: list[int] = []

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        self._codes += key_codes([key for key, _ in records])
        return []

    def result(self) -> Result:
        return Result([self.tools.writer().write([array("Q", sorted(self._codes)).tobytes()]).finish()])


def segment_ends(packed_codes: Sequence[bytes]) -> list[int]:
    """After how many leaves each segment ends. Keys that share a code only make a segment longer."""
    leaves = [memoryview(packed).cast("Q") for packed in packed_codes]
    reach = list(range(len(leaves)))  # for each leaf, the earliest one that has a key of its
    passes = sum(map(len, leaves)) // _CODES_A_PASS + 1
    for number in range(passes):
        low, high = 2**64 * number // passes, 2**64 * (number + 1) // passes
        first: dict[int, int] = {}
        for at, codes in enumerate(leaves):
            some = codes[bisect_left(codes, low) : bisect_left(codes, high)]
            reach[at] = min(chain([reach[at]], map(first.setdefault, some, repeat(at))))
        if not reach[-1]:
            break
    ends, earliest = [len(leaves)], len(leaves)
    for at in range(len(leaves) - 1, 0, -1):
        earliest = min(earliest, reach[at])
        if earliest == at:
            ends.append(at)
    return ends[::-1]
