"""Where a record came from. A place is its number in a leaf, or `~n` for a record at or after number n."""

from bisect import bisect_right
from collections.abc import Sequence

from cachemgr_client.sources import Source, Split

AT_OR_AFTER = "at or after"


def split_at(splits: Sequence[Split], starts: Sequence[int], place: int) -> tuple[Split, int]:
    """From a record's place in a leaf to its split, and its place there."""
    number = ~place if place < 0 else place
    at = max(bisect_right(starts, number) - 1, 0)
    within = number - (starts[at] if starts else 0)
    return splits[at], ~within if place < 0 else within


def located(source: Source, split: Split, place: int) -> str:
    return source.locate(split, place) if place >= 0 else f"{AT_OR_AFTER} {source.locate(split, ~place)}"
