"""What each wide operation holds while it runs: over one split's records, or over other combiners' pieces.

`add` takes an iterator, whose position tells which record an exception belongs to.
"""

import functools
import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import chain, repeat
from operator import add, itemgetter
from typing import Any

from cachemgr_client.codec.keys import canonical_key, hashable, may_hold_nan
from cachemgr_client.data.pieces import Piece, PieceWriter
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Tools
from cachemgr_client.operators.narrow import Operator

_NEVER_NAN = frozenset({str, int, bytes})
_ABSENT = object()


class Combiner(Operator):
    merges = "at_once"
    """The method of `Shuffle` that merges the leaves' pieces."""

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        if self._batch:
            self.add(records)
        return []

    def result(self) -> Result:
        return Result([self.write(self.tools.writer()).finish()])

    def records(self) -> list[Any]:
        """What the step would give, had it no other input."""
        return list(chain.from_iterable(self.tools.batches(self.result().pieces)))

    def add(self, records: Iterator[Any]) -> None:
        raise NotImplementedError

    def absorb(self, piece: Piece) -> None:
        """Take in what another combiner wrote. Pieces come in input order."""
        for batch in piece.batches(self.tools.codec):
            self.add(iter(batch))

    def write(self, writer: PieceWriter) -> PieceWriter:
        raise NotImplementedError


class ByKey(Combiner):
    merges = "by_key"

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self.table: dict[Any, Any] = {}

    def write(self, writer: PieceWriter) -> PieceWriter:
        return writer.write_columns(self.table, self.table.values())

    def pairs(self) -> list[tuple[Any, Any]]:
        return list(self.table.items())

    def rows(self, piece: Piece) -> Iterator[tuple[Any, Any]]:
        return chain.from_iterable(
            zip(map(canonical_key, keys) if may_hold_nan(keys) else keys, values, strict=True)
            for keys, values in piece.columns(self.tools.codec)
        )


class Counts(ByKey):
    merges = "counts"

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self.counted = Counter[Any]()

    def add(self, records: Iterator[Any]) -> None:
        self.counted.update(records)

    def absorb(self, piece: Piece) -> None:
        # Only a piece that was scattered can hold a key twice.
        if not self.table and not piece.prefix:
            self.table.update(self.rows(piece))
            return
        for keys, counts in piece.columns(self.tools.codec):
            keys = list(map(canonical_key, keys)) if may_hold_nan(keys) else keys
            # Each sum is taken just before it is stored, so a key that comes twice is added twice.
            totals = map(add, map(self.table.get, keys, repeat(0)), counts)
            self.table.update(zip(keys, totals, strict=True))

    def write(self, writer: PieceWriter) -> PieceWriter:
        if may_hold_nan(self.counted):
            for record, count in self.counted.items():
                key = canonical_key(record)
                self.table[key] = self.table.get(key, 0) + count
        elif self.counted:
            self.table = self.counted
        return super().write(writer)


class Folds(ByKey):
    def add(self, records: Iterator[Any]) -> None:
        table, function, absent = self.table, self.function, _ABSENT
        for key, value in records:
            if (so_far := table.get(key, absent)) is absent and type(key) not in _NEVER_NAN:
                so_far = table.get(key := canonical_key(key), absent)
            table[key] = value if so_far is absent else function(so_far, value)

    def absorb(self, piece: Piece) -> None:
        self.add(self.rows(piece))


class Groups(ByKey):
    def add(self, records: Iterator[Any]) -> None:
        table = self.table
        for key, value in records:
            if key in table or (type(key) not in _NEVER_NAN and (key := canonical_key(key)) in table):
                table[key].append(value)
            else:
                table[key] = [value]

    def absorb(self, piece: Piece) -> None:
        table = self.table
        for key, values in self.rows(piece):
            if key in table:
                table[key].extend(values)
            else:
                table[key] = values


class Firsts(ByKey):
    """For `distinct`: each key's first record, or None where the record is its own key."""

    merges = "distinct"

    def records(self) -> list[Any]:
        return stripped(self.step, list(self.table), list(self.table.values()))

    def add(self, records: Iterator[Any]) -> None:
        table, function = self.table, self.function
        for record in records:
            key = record if function is None else function(record)
            try:
                if key not in table:
                    key = key if type(key) in _NEVER_NAN else canonical_key(key)
                    table.setdefault(key, None if function is None else record)
            except TypeError:  # a dict or a list
                table.setdefault(hashable(key), record)

    def absorb(self, piece: Piece) -> None:
        keep_first = self.table.setdefault
        for key, record in self.rows(piece):
            keep_first(key, record)


class Keyed(Combiner):
    """For `sort_by`: each record beside its key, or None where the record is its own key."""

    merges = "sort"

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self.keys: list[Any] = []
        self.keyed: list[Any] = []

    def add(self, records: Iterator[Any]) -> None:
        if self.function is None:
            self.keys.extend(records)
            return
        for record in records:
            self.keys.append(self.function(record))
            self.keyed.append(record)

    def write(self, writer: PieceWriter) -> PieceWriter:
        return writer.write_columns(self.keys, repeat(None) if self.function is None else self.keyed)

    def records(self) -> list[Any]:
        return in_key_order(self.step, self.keys, self.keys if self.function is None else self.keyed)


class Top(Combiner):
    """Keys are computed again at each merge rather than stored, since not every key can be."""

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self.n: int = step.parameters["n"]
        self.rows: list[tuple[Any, Any]] = []

    def add(self, records: Iterator[Any]) -> None:
        key = self.function
        self.rows += [(record if key is None else key(record), record) for record in records]
        if len(self.rows) > 2 * self.n + 4096:
            self._trim()

    def _trim(self) -> None:
        self.rows = heapq.nlargest(self.n, self.rows, key=itemgetter(0))

    def write(self, writer: PieceWriter) -> PieceWriter:
        return writer.write(self.records())

    def records(self) -> list[Any]:
        self._trim()
        return [record for _, record in self.rows]


class Fold(Combiner):
    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self.so_far: list[Any] = []

    def add(self, records: Iterator[Any]) -> None:
        self.so_far = [functools.reduce(self.function, records, *self.so_far)]

    def write(self, writer: PieceWriter) -> PieceWriter:
        return writer.write(self.so_far)


class Total(Combiner):
    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self.total = 0

    def add(self, records: Iterator[Any]) -> None:
        self.total += len(list(records))

    def absorb(self, piece: Piece) -> None:
        self.total += sum(chain.from_iterable(piece.batches(self.tools.codec)))

    def write(self, writer: PieceWriter) -> PieceWriter:
        return writer.write([self.total])


def stripped(step: Step, keys: list[Any], values: list[Any]) -> list[Any]:
    """The records of `distinct` or `sort_by`, without their keys."""
    if step.function is not None:
        return values
    return [key if value is None else value for key, value in zip(keys, values, strict=True)]


def in_key_order(step: Step, keys: list[Any], records: list[Any]) -> list[Any]:
    order = sorted(range(len(keys)), key=keys.__getitem__, reverse=step.parameters["reverse"])
    return list(map(records.__getitem__, order))
