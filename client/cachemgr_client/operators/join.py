"""Joins. Left records stay in their leaves, and each leaf is probed against the right rows for its keys.

Those rows are the leaf's *slice*. A probe's origin is the leaf's content and its slice's, so a changed right
row redoes only the leaves that hold its key, and a row that nothing matches redoes none.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain, islice
from typing import Any, NamedTuple

from cachemgr_client.data.pieces import Piece, weight
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Tools
from cachemgr_client.operators.copies import copied
from cachemgr_client.operators.join_sides import canonical

WHOLE_SIDE_PARTITIONS = 4
"""A right side of up to this many partitions' weight is held whole by each worker."""
_BATCH_RECORDS = 1024


class Merging(NamedTuple):
    """What decides the merged records, besides the two sides' own."""

    unmatched: bool = False
    """The sides are swapped, to find the right records that an outer join matches with none."""
    absent: tuple[Any, ...] = ()
    """The fields of the side that a record may lack."""
    shared: tuple[Any, ...] = ()
    """Key fields that have one name on both sides, and so appear once."""

    @classmethod
    def of(cls, step: Step, rights: Iterable[Result], unmatched: bool = False) -> "Merging":
        fields = dict.fromkeys(name for leaf in rights for name in leaf.facts["fields"])
        on, right_on = (side.parameters["on"] or () for side in step.inputs)
        shared = tuple(name for name, other in zip(on, right_on, strict=True) if name == other)
        return cls(unmatched, tuple(fields) if step.parameters["how"] in ("left", "outer") else (), shared)


def _groups(tools: Tools, rows: list[Piece], wanted: Set[Any] | None = None) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for keys, values in tools.columns(rows):
        for key, value in zip(canonical(keys), values, strict=True):
            if key in groups:
                groups[key].append(value)
            elif wanted is None or key in wanted:
                groups[key] = [value]
    return groups


class _Rescanned:
    """The rows of a key that has too many to hold. They are decoded again for each left record."""

    def __init__(self, tools: Tools, rows: list[Piece], key: Any) -> None:
        self._tools, self._rows, self._key = tools, rows, {key}

    def __iter__(self) -> Iterator[Any]:
        for keys, values in self._tools.columns(self._rows):
            yield from (value for key, value in zip(canonical(keys), values, strict=True) if key in self._key)


class Probe:
    """Reads a join's leaf: the first inputs are its left records, and the others hold its slice."""

    def __init__(self, step: Step, tools: Tools, inputs: list[Piece], lefts: int, merging: Merging) -> None:
        self.step = step
        self.merging = merging
        self.records_in = 0
        self._tools = tools
        self._left, self._right = inputs[:lefts], inputs[lefts:]
        self._how = "anti" if merging.unmatched else step.parameters["how"]

    def __iter__(self) -> Iterator[list[Any]]:
        pairs = chain.from_iterable(self._pairs(*run) for run in self._runs())
        while batch := list(islice(pairs, _BATCH_RECORDS)):
            if self._how in ("semi", "anti"):
                yield [self._alone(key, left) for key, left, _ in batch]
            else:
                # A later step may change a record, whose values another record would share.
                yield copied([self._merged(*each) for each in batch], self._tools, own_records=True)

    def _pairs(
        self, keys: list[Any], lefts: list[Any], groups: Mapping[Any, Any]
    ) -> Iterable[tuple[Any, Any, Any]]:
        self.records_in += len(keys)
        if self._how in ("semi", "anti"):
            wanted = self._how == "semi"
            return [
                (key, left, None) for key, left in zip(keys, lefts, strict=True) if (key in groups) is wanted
            ]
        none = () if self._how == "inner" else (_ABSENT,)
        return (
            (key, left, right)
            for key, left in zip(keys, lefts, strict=True)
            for right in groups.get(key, none)
        )

    def _runs(self) -> Iterator[tuple[list[Any], list[Any], Mapping[Any, Any]]]:
        """Left records in order, each run with groups that hold its keys and fit in memory."""
        tools, right = self._tools, self._right
        frames = ((canonical(keys), lefts) for keys, lefts in tools.columns(self._left))
        most_weight = WHOLE_SIDE_PARTITIONS * tools.limits.partition_weight
        if weight(right) <= most_weight or any(piece.live for piece in right):
            groups = tools.kept(_groups, right)
            yield from ((keys, lefts, groups) for keys, lefts in frames)
            return
        sizes = Counter(chain.from_iterable(canonical(keys) for keys, _ in tools.columns(right)))
        room = sizes.total() * most_weight // weight(right)
        for keys, lefts in frames:
            start, wanted, held = 0, set[Any](), 0
            for at, key in enumerate([*keys, _ABSENT]):
                more = 0 if key in wanted or sizes[key] > room else sizes[key]
                if key is _ABSENT or held + more > room:
                    hot = {each: _Rescanned(tools, right, each) for each in wanted if sizes[each] > room}
                    yield keys[start:at], lefts[start:at], _groups(tools, right, wanted - hot.keys()) | hot
                    start, wanted, held = at, set(), 0
                wanted.add(key)
                held += more

    def _merged(self, key: Any, left: Any, right: Any) -> Any:
        raise NotImplementedError

    def _alone(self, key: Any, record: Any) -> Any:
        raise NotImplementedError


_ABSENT = object()


class PairJoin(Probe):
    def _merged(self, key: Any, left: Any, right: Any) -> Any:
        return key, (left, None if right is _ABSENT else right)

    def _alone(self, key: Any, record: Any) -> Any:
        return key, ((None, record) if self.merging.unmatched else record)


class FieldJoin(Probe):
    def __init__(self, step: Step, tools: Tools, inputs: list[Piece], lefts: int, merging: Merging) -> None:
        super().__init__(step, tools, inputs, lefts, merging)
        self._shared = merging.shared
        self._nothing = dict.fromkeys(merging.absent)

    def _merged(self, key: Any, left: Any, right: Any) -> Any:
        right = self._nothing if right is _ABSENT else right
        merged = {**left, **right}
        if right is not self._nothing and len(merged) == len(left) + len(right) - len(self._shared):
            for name in self._shared:
                merged[name] = left[name]
            return merged
        merged = dict(left)
        for name, value in right.items():
            if name not in self._shared:
                while name in merged:
                    name = f"{name}_right"
                merged[name] = value
        return merged

    def _alone(self, key: Any, record: Any) -> Any:
        if not self.merging.unmatched:
            return record
        return self._merged(key, self._nothing | {name: record[name] for name in self._shared}, record)
