"""The two sides of a join, leaf by leaf: each record beside its key."""

import datetime
import numbers
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from cachemgr.errors import InputError
from cachemgr_client.codec.keys import canonical_key, may_hold_nan
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Columns, Tools
from cachemgr_client.operators.narrow import Operator, no_field, not_a_pair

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
            f"the keys of the join cannot meet: the left side's are {ours}, and the right side's are"
            f" {theirs}. Convert one side, with types= of read_csv or with a map"
        )
