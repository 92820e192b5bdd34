"""Joins. Left records stay in their leaves, and each leaf is probed against the right rows for its keys.

Those rows are the leaf's *slice*. A probe's origin is the leaf's content and its slice's, so a changed right
row redoes only the leaves that hold its key, and a row that nothing matches redoes none.
"""

import datetime
import numbers
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from blake3 import blake3

from cachemgr.errors import InputError
from cachemgr_client.codec import canonical_key, may_hold_nan
from cachemgr_client.data.pieces import Piece, weight
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Columns, Tools
from cachemgr_client.operators.copies import copied
from cachemgr_client.operators.narrow import Operator, no_field, not_a_pair

WHOLE_SIDE_PARTITIONS = 4
"""A right side of up to this many partitions' weight is held whole by each worker."""
_BATCH_RECORDS = 1024
_FRAME_RECORDS = 8192
_FAMILIES = (
    (str, "text"),
    (bytes, "bytes"),
    (numbers.Number, "numbers"),
    (datetime.datetime, "times"),
    (datetime.date, "dates"),
)


class Side(Operator):
    """One leaf of one side. Its first piece has its distinct keys, and the others each record by its key."""

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self._on: tuple[Any, ...] | None = step.parameters["on"]
        self._who = f"the {step.parameters['side']} side of {'join' if self._on else 'join_by_key'}"
        self._keys: dict[Any, None] = {}
        self._fields: dict[Any, None] = {}
        self._frame: Columns = ([], [])
        self._writer = tools.pieces_writer()

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        keys, values = self._by_fields(records, self._on) if self._on else self._of_pairs(records)
        keys = canonical(keys)
        try:
            self._keys.update(zip(keys, repeat(None)))
        except TypeError:
            for _, key in zip(self._begin(self._batch), keys, strict=True):
                hash(key)
        self._frame[0].extend(keys)
        self._frame[1].extend(values)
        while len(self._frame[0]) >= (1 if last else _FRAME_RECORDS):
            self._writer.current.add_columns(*(column[:_FRAME_RECORDS] for column in self._frame))
            del self._frame[0][:_FRAME_RECORDS], self._frame[1][:_FRAME_RECORDS]
        return []

    def _by_fields(self, records: Iterator[Any], on: tuple[Any, ...]) -> Columns:
        if not set(map(type, self._batch)) <= {dict}:
            for record in records:
                if not isinstance(record, Mapping):
                    raise InputError(f"{self._who} takes dicts, but is fed {reprlib.repr(record)}")
            records = self._begin(self._batch)
        try:
            keys = list(map(itemgetter(*on), records))
        except KeyError as error:
            raise no_field(self._who, error.args[0], self._batch[self.position]) from None
        if not self._fields.keys() >= set().union(*self._batch):
            self._fields.update(dict.fromkeys(chain.from_iterable(self._batch)))
        return keys, self._batch

    def _of_pairs(self, records: Iterator[Any]) -> Columns:
        keys, values = [], []
        for record in records:
            if type(record) is not tuple and isinstance(record, str | bytes | Mapping | Set):
                raise not_a_pair(self._who, record)
            key, value = record
            keys.append(key)
            values.append(value)
        return keys, values

    def result(self) -> Result:
        if odd := [name for name in self._fields if not isinstance(name, str | int | None)]:
            raise InputError(f"{self._who} has a field called {odd[0]!r}. Names must be text or numbers")
        keys = self.tools.writer().write_columns(self._keys, repeat(None)).finish()
        facts = {"fields": list(self._fields), "keys": _examples(self._keys)}
        return Result([keys, *self._writer.finish()], facts=facts)


def canonical(keys: list[Any]) -> list[Any]:
    return list(map(canonical_key, keys)) if may_hold_nan(keys) else keys


def _examples(keys: Iterable[Any]) -> dict[str, str]:
    """A key of each family. Keys of two families never meet, unless one family is called "?"."""
    by_type = {tuple(map(type, key)) if type(key) is tuple else type(key): key for key in keys}
    return {family: reprlib.repr(key) for key in by_type.values() if (family := _family(key))}


def _family(key: Any) -> str | None:
    """None for a missing value, which says nothing of its column."""
    if isinstance(key, tuple):
        families = list(map(_family, key))
        return None if None in families else "?" if "?" in families else f"({', '.join(map(str, families))})"
    if key is None or (isinstance(key, float) and key != key):
        return None
    return next((name for kind, name in _FAMILIES if isinstance(key, kind)), "?")


def check_keys_can_meet(left: Mapping[str, str], right: Mapping[str, str]) -> None:
    if left and right and "?" not in {*left, *right} and left.keys().isdisjoint(right):
        ours, theirs = (f"{family}, such as {key}" for family, key in (min(left.items()), min(right.items())))
        raise InputError(
            f"the keys of the join cannot meet: the left side's are {ours}, and the right side's are {theirs}."
            " Convert one side, with types= of read_csv or with a map"
        )


class Merging(NamedTuple):
    """What decides the merged records, besides the two sides' own."""

    unmatched: bool = False
    """The sides are swapped, to find the right records that an outer join matches with none."""
    absent: tuple[Any, ...] = ()
    """The fields of the side that a record may lack."""


def slice_digests(tools: Tools, step: Step, inputs: list[Piece], leaves: int, keys_only: bool) -> list[Piece]:
    """The first inputs are the keys of so many leaves, and the rest are right rows. It reports `slices`."""
    rows = inputs[leaves:]
    digests = _kept(tools, _key_digests if keys_only else _group_digests, rows)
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


def _kept(tools: Tools, build: Any, rows: list[Piece]) -> Any:
    """What is built from a small side is wanted for every leaf, so the latest is kept."""
    identity = [piece.digest or id(piece.data) for piece in rows]
    if tools.held.get(build, (None,))[0] != identity:
        tools.held.pop(build, None)
        tools.held[build] = identity, build(tools, rows)
    return tools.held[build][1]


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
            groups = _kept(tools, _groups, right)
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
        on, right_on = (side.parameters["on"] for side in step.inputs)
        self._shared = [name for name, other in zip(on, right_on, strict=True) if name == other]
        """Key fields that have one name on both sides, and so appear once."""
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
