"""Operators that see one record at a time.

Each remembers just enough of the current batch to say which input a record came from, so an exception gets
its line without any function being called again. They use comprehensions, since `map` and `filter` take a
function's `StopIteration` for the end.
"""

import reprlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import compress, count
from operator import length_hint
from types import CoroutineType
from typing import Any

from blake3 import blake3

from cachemgr.errors import InputError
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.context import Tools

SKIPPED = object()
"""In place of the value of a record that `on_error="skip"` leaves out."""


class Operator:
    """One step's work on the batches of one leaf."""

    takes_lists = False
    """Its function is given many records at once, so it may hold some back, as `MapBatches` does."""

    def __init__(self, step: Step, tools: Tools) -> None:
        self.step = step
        self.tools = tools
        self.function = step.function
        self._batch: list[Any] = []
        self._left: Iterator[Any] = iter(())

    def apply(self, batch: list[Any], last: bool) -> list[Any]:
        return self._apply(self._begin(batch), last)

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        raise NotImplementedError

    def _begin(self, batch: list[Any]) -> Iterator[Any]:
        self._batch, self._left = batch, iter(batch)
        if self.step.kind.takes_pairs and not set(map(type, batch)) <= {tuple}:
            for record in self._left:
                # Two letters, or a dict of two fields, would unpack without an error.
                if isinstance(record, str | bytes | Mapping | Set):
                    raise not_a_pair(self.step.kind.name, record)
            self._left = iter(batch)
        return self._left

    @property
    def position(self) -> int:
        """Within the batch, the record that was last taken."""
        return max(0, len(self._batch) - length_hint(self._left) - 1)

    def source(self, output: int) -> int:
        """Within the batch, the record that an output record came from."""
        return output

    def settled(self, returned: Any) -> Any:
        """The function's answer as the step uses it, and as a row holds it."""
        return awaited(returned)

    def result(self) -> Result | None:
        """For an operator that ends a stage: what it has gathered."""
        return None


class PerRecord(Operator):
    """Its function's answer for a record depends only on a *subject*, so a row can hold it."""

    restores = False
    """Whether the subject stays in the record, so that a function's change to it must be replayed."""

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self._ends: list[int] | None = None

    def apply(self, batch: list[Any], last: bool) -> list[Any]:
        self._ends = None
        return self._apply(self._begin(batch), last)

    def subjects(self, batch: list[Any]) -> list[Any]:
        return [self._subject(record) for record in self._begin(batch)]

    def _subject(self, record: Any) -> Any:
        return record

    def outputs(self, value: Any) -> int:
        return 1

    def restored(self, record: Any, subject: Any) -> Any:
        return subject if self.restores else record

    def assemble(self, batch: list[Any], values: Sequence[Any]) -> list[Any]:
        """The output of a batch, from the settled value for each record."""
        output: list[Any] = []
        self._batch, self._ends = batch, []
        for record, value in zip(batch, values, strict=True):
            if value is not SKIPPED:
                self._emit(output, record, value)
            self._ends.append(len(output))
        return output

    def _emit(self, output: list[Any], record: Any, value: Any) -> None:
        output.append(value)

    def source(self, output: int) -> int:
        return output if self._ends is None else bisect_right(self._ends, output)


class Map(PerRecord):
    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        function = self.function
        output = [function(record) for record in records]
        awaited(output and output[0])
        return output

    def subjects(self, batch: list[Any]) -> list[Any]:
        return batch


class FlatMap(PerRecord):
    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        function = self.function
        output: list[Any] = []
        self._ends = [output.extend(function(record)) or len(output) for record in records]  # type: ignore[func-returns-value]
        return output

    def settled(self, returned: Any) -> Any:
        return list(awaited(returned))

    def outputs(self, value: Any) -> int:
        return len(value)

    def _emit(self, output: list[Any], record: Any, value: Any) -> None:
        output += value


class Filter(PerRecord):
    restores = True

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        function = self.function
        self._truths = [function(record) for record in records]
        self._kept: list[int] | None = None
        awaited(self._truths and self._truths[0])
        self._left = iter(self._batch)
        return list(compress(self._left, self._truths))

    def settled(self, returned: Any) -> Any:
        return bool(awaited(returned))

    def outputs(self, value: Any) -> int:
        return int(value)

    def _emit(self, output: list[Any], record: Any, value: Any) -> None:
        if value:
            output.append(record)

    def source(self, output: int) -> int:
        if self._ends is not None:
            return super().source(output)
        self._kept = self._kept or list(compress(count(), self._truths))
        return self._kept[output]


class MapValues(PerRecord):
    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        function = self.function
        output = [(key, function(value)) for key, value in records]
        awaited(output and output[0][1])
        return output

    def _subject(self, record: Any) -> Any:
        _, value = record
        return value

    def _emit(self, output: list[Any], record: Any, value: Any) -> None:
        output.append((record[0], value))


class WithField(PerRecord):
    restores = True

    def __init__(self, step: Step, tools: Tools) -> None:
        super().__init__(step, tools)
        self._name, self._on = step.parameters["name"], step.parameters["on"]

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        function, subject, name = self.function, self._subject, self._name
        if self.step.spreads_arguments:
            return [{**row, name: awaited(function(*subject(row)))} for row in map(self._dict, records)]
        return [{**row, name: awaited(function(subject(row)))} for row in map(self._dict, records)]

    def _dict(self, record: Any) -> Any:
        if type(record) is not dict and not isinstance(record, Mapping):
            raise InputError(f"with_field takes dicts, but is fed {reprlib.repr(record)}")
        return record

    def _subject(self, record: Any) -> Any:
        row, on = self._dict(record), self._on
        try:
            return row if on is None else tuple([row[name] for name in on]) if type(on) is tuple else row[on]
        except KeyError as error:
            raise no_field("with_field", error.args[0], row) from None

    def restored(self, record: Any, subject: Any) -> Any:
        on = self._on
        if on is None:
            return subject
        return {**record, **(dict(zip(on, subject, strict=True)) if type(on) is tuple else {on: subject})}

    def _emit(self, output: list[Any], record: Any, value: Any) -> None:
        output.append({**record, self._name: value})


class Sample(Operator):
    """It chooses by a record's content, so the choice survives appends and reordering."""

    def _apply(self, records: Iterator[Any], last: bool) -> list[Any]:
        seed, share = str(self.step.parameters["seed"]).encode(), self.step.parameters["fraction"] * 2**64
        self._kept = []
        for at, (record, key) in enumerate(zip(records, self.tools.rows.keys(self._batch), strict=True)):
            if key is None:
                raise InputError(f"sample chooses by content, and cannot digest {reprlib.repr(record)}")
            if int.from_bytes(blake3(seed + key).digest(8)) < share:
                self._kept.append(at)
        return [self._batch[at] for at in self._kept]

    def source(self, output: int) -> int:
        return self._kept[output]


def awaited(value: Any) -> Any:
    if type(value) is CoroutineType:
        value.close()
        raise InputError(
            "the function returned a coroutine. Give the step the async def itself, or one that awaits it"
        )
    return value


def not_a_pair(operator: str, record: Any) -> InputError:
    return InputError(f"{operator} takes (key, value) pairs, but is fed {reprlib.repr(record)}")


def no_field(who: str, name: object, row: Mapping[Any, Any]) -> InputError:
    return InputError(f"{who} needs the field {name!r}, and this record has only {reprlib.repr(list(row))}")
