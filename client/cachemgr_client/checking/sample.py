"""Try a job on a few records, and show those on which it breaks what the cache relies on."""

import asyncio
import copy
import functools
import reprlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from cachemgr.errors import CacheError
from cachemgr_client.checking.snapshots import Snapshot
from cachemgr_client.graph.checks import Inputs
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.step import Step
from cachemgr_client.limits import Limits
from cachemgr_client.operators import operator_class
from cachemgr_client.operators.batches import records_of
from cachemgr_client.operators.context import Tools
from cachemgr_client.operators.join import Merging
from cachemgr_client.operators.join_sides import check_keys_can_meet
from cachemgr_client.sources import InputFile, Source

MAX_RECORDS, MAX_FILES = 1000, 20
PAID_CALLS = 3
_SECONDS_AN_OPERATION = 1.0

_shortener = reprlib.Repr()
_shortener.maxstring = _shortener.maxother = 100
_shortener.maxdict = _shortener.maxlist = _shortener.maxtuple = 12
_show = _shortener.repr


def try_sample(job: Job, inputs: Inputs) -> tuple[dict[Step, int], list[str]]:
    """How many records each step after a reader was given, and the faults."""
    tools = Tools(job.classes, Limits(), lambda data: data)
    outputs: dict[Step, list[Any]] = {}
    counts, faults = {}, list[str]()
    for step in job.shown:
        if step.source:
            outputs[step] = _heads(step.source, inputs[step], faults)
            continue
        trial = _Trial(step, tools)
        given = [_copy(outputs[each.inputs[0] if each.kind.hidden else each]) for each in step.inputs]
        outputs[step], counts[step] = trial.run(given)[:MAX_RECORDS], trial.tried
        faults += (f"{step.label}: {fault}" for fault in trial.faults.values())
    return counts, faults


def _heads(source: Source, files: list[InputFile], faults: list[str]) -> list[Any]:
    records, chosen = [], files[:: -(-len(files) // MAX_FILES)]
    for file in chosen:
        try:
            records += source.head(file, MAX_RECORDS // len(chosen))
        except CacheError as error:
            faults.append(str(error))
    return records


class _Trial:
    """The function gets copies, since it may edit its arguments."""

    def __init__(self, step: Step, tools: Tools) -> None:
        self.step = step
        self.kind = step.kind.name
        self.tried = 0
        self.faults: dict[str, str] = {}
        """The first of each kind."""
        self._tools = tools

    def run(self, inputs: list[list[Any]]) -> list[Any]:
        step, records = self.step, list(chain.from_iterable(inputs))
        self.tried = len(records)
        try:
            if step.kind.shape is Shape.JOIN:
                return self._joined(inputs)
            if not step.kind.operator:
                return records[: step.parameters.get("n")]
            return self._output(records)
        except Exception as error:
            what = str(error) if isinstance(error, CacheError) else f"{self.kind} raised {_name(error)}"
            self._fault("raises", what if isinstance(error, CacheError) else f"{what} on {_show(records)}")
            return []

    @functools.cached_property
    def _operator(self) -> Any:
        return operator_class(self.step)(self.step, self._tools)

    def _output(self, records: list[Any]) -> list[Any]:
        step, operator = self.step, self._operator
        if operator.takes_lists:
            size = step.parameters["size"]
            answers = self._answers(records[at : at + size] for at in range(0, len(records), size))
            self.tried = min(len(records), self.tried * size)
            return [record for _, answer in answers for record in answer]
        if step.kind.takes_pairs:
            records = self._pairs(records)
        if step.kind.answer:
            answers = self._answers(operator.subjects(records))
            return operator.assemble([records[at] for at, _ in answers], [a for _, a in answers])  # type: ignore[no-any-return]
        if step.kind.arguments == 2:
            groups: dict[Any, list[Any]] = {}
            for key, value in records:
                groups.setdefault(key, []).append(value)
            return self._reduced(groups)
        if step.function:  # a key, which is not asked again
            answers = self._answers(records)
            records, keys = [records[at] for at, _ in answers], (key for _, key in answers)
            operator.function = lambda record: next(keys)
        output = operator.apply(records, True)
        return output if step.kind.shape is Shape.NARROW else operator.records()  # type: ignore[no-any-return]

    def _joined(self, inputs: list[list[Any]]) -> list[Any]:
        sides = []
        for side, records in zip(self.step.inputs, inputs, strict=True):
            operator = operator_class(side)(side, self._tools)
            operator.apply(records, True)
            sides.append(operator.result())
        left, right = sides
        check_keys_can_meet(left.facts["keys"], right.facts["keys"])
        pieces, merging = [*left.pieces[1:], *right.pieces[1:]], Merging.of(self.step, [right])
        probe = operator_class(self.step)(self.step, self._tools, pieces, len(left.pieces) - 1, merging)
        return list(islice(chain.from_iterable(probe), MAX_RECORDS))

    def _fault(self, kind: str, text: str) -> None:
        self.faults.setdefault(kind, text)

    def _affordable(self, inputs: Iterable[Any]) -> Iterator[Any]:
        deadline = time.monotonic() + _SECONDS_AN_OPERATION
        for number, given in enumerate(islice(inputs, PAID_CALLS if self.step.options.keep else None)):
            if number >= PAID_CALLS and time.monotonic() > deadline:
                return
            yield given

    def _call(self, given: Any) -> Any:
        step = self.step
        answer = step.function(*([[given]] if step.batch else given if step.spreads_arguments else [given]))
        answer = asyncio.run(answer) if step.is_async else answer
        if step.batch:
            [answer] = records_of(answer)
        spreads = step.kind.shape is Shape.NARROW and step.kind.outputs[1] is None
        if spreads and isinstance(answer, Iterable) and not isinstance(answer, Sized):  # it may never end
            answer = islice(answer, MAX_RECORDS)
        return self._operator.settled(answer)

    def _answers(self, inputs: Iterable[Any]) -> list[tuple[int, Any]]:
        """The number of each input beside the function's answer. An input on which it raises is left out."""
        answers, repeats, self.tried = [], [], 0
        for at, given in enumerate(self._affordable(inputs)):
            self.tried += 1
            argument = _copy(given)
            before, shown = Snapshot(argument), _show(given)
            try:
                answer = self._call(argument)
            except Exception as error:
                if not self.step.skips_errors:
                    self._fault("raises", f"it raised {_name(error)} on {shown}")
                continue
            if self.step.kind.answer == "truth" and not before.equals(Snapshot(argument)):
                self._fault("alters", f"the {self.kind} alters its record: {shown} became {_show(argument)}")
            answers.append((at, answer))
            if argument is not given or type(given) in (str, bytes, int, float, bool, tuple, type(None)):
                repeats.append((given, Snapshot(answer), _show(answer)))
        # A volatile step may differ, and a kept one is paid for.
        if not (self.step.options.volatile or self.step.options.keep):
            self._repeat(repeats)
        return answers

    def _repeat(self, repeats: list[tuple[Any, Snapshot, str]]) -> None:
        for given, first, shown in repeats:
            again = _outcome(self._call, given)
            if not first.equals(Snapshot(again)):
                return self._fault(
                    "differs",
                    f"it answers differently the second time: {_show(given)} gave {shown}, "
                    f"then {_show(again)}. Make it deterministic, or declare cm.op(volatile=True)",
                )

    def _pairs(self, records: list[Any]) -> list[Any]:
        pairs = []
        for record in records:
            # Two letters, or a dict of two, would unpack without an error.
            is_sequence = isinstance(record, Sized) and not isinstance(record, str | bytes | Mapping | Set)
            if is_sequence and len(record) == 2:
                pairs.append(record)
            else:
                self._fault("pairs", f"{self.kind} takes (key, value) pairs, but is fed {_show(record)}")
        return pairs

    def _reduced(self, groups: dict[Any, list[Any]]) -> list[Any]:
        function = self.step.function

        def from_left(values: Sequence[Any]) -> Any:
            return functools.reduce(function, values)

        def from_right(values: Sequence[Any]) -> Any:
            return function(values[0], function(values[1], values[2]))

        for triple in self._affordable(_triples(list(groups.values()))):
            left, right = _outcome(from_left, triple), _outcome(from_right, triple)
            if not (isinstance(left, _Raised) or Snapshot(left).rounds_to(Snapshot(right), Snapshot(triple))):
                self._fault(
                    "associative",
                    f"the reducer is not associative: with a, b, c = {', '.join(map(_show, triple))}, "
                    f"f(f(a, b), c) gave {_show(left)}, but f(a, f(b, c)) gave {_show(right)}",
                )
                break
        pairs = []
        for key, values in self._affordable(groups.items()):
            if isinstance(value := _outcome(from_left, values), _Raised):
                self._fault("raises", f"it raised {value} on {_show(values)}, the values of {_show(key)}")
            else:
                pairs.append((key, value))
        return pairs


def _triples(groups: list[list[Any]]) -> Iterator[list[Any]]:
    """Neighbours of one key. Where the sample has no key thrice, values of different keys stand in."""
    if all(len(values) < 3 for values in groups):
        groups = [list(chain.from_iterable(groups))]
    return (values[at : at + 3] for values in groups for at in range(len(values) - 2))


class _Raised:
    def __init__(self, error: Exception) -> None:
        self.text = _name(error)

    def __repr__(self) -> str:
        return self.text


def _outcome(function: Callable[[Any], Any], given: Any) -> Any:
    try:
        return function(_copy(given))
    except Exception as error:
        return _Raised(error)


def _name(error: Exception) -> str:
    return f"{type(error).__name__}({str(error)!r:.200})"


def _copy(value: Any) -> Any:
    """Members of a list are copied one by one, so that no two share an object."""
    with suppress(Exception):
        return list(map(copy.deepcopy, value)) if type(value) is list else copy.deepcopy(value)
    return value
