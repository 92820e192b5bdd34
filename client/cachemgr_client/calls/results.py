"""A call's outputs as items, and back.

A list or an iterator is stored as its records, and anything else as one record, so that the next step is
given what it would have been given without the cache.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

from cachemgr.description import description_key
from cachemgr.manager import Manager
from cachemgr_client.calls.inputs import Inputs
from cachemgr_client.calls.preparation import Preparation
from cachemgr_client.codec import Codec, Unreadable
from cachemgr_client.runner.job import Op
from cachemgr_client.runner.lineage import Lineage
from cachemgr_client.runner.matcher import SMALL_RESULT_BYTES, Finding, Match, Matcher
from cachemgr_client.runner.notices import unstorable
from cachemgr_client.runner.pieces import Piece, PieceWriter
from cachemgr_client.runner.publisher import Entry
from cachemgr_client.runner.recording import Recording
from cachemgr_client.runner.tally import Notice
from cachemgr_client.runner.workbench import Workbench
from cachemgr_client.side_inputs import SideInputState
from cachemgr_client.side_inputs.observer import Observer
from cachemgr_estimator.decisions import STEP_CHANCE

_BATCH_RECORDS = 1024


class Drained(list[Any]):
    """The records of an iterator."""


_FORMS: dict[type, str] = {list: "list", Drained: "iterator"}


def decoded(match: Match, pieces: list[Piece], codec: Codec) -> Any:
    form = match.item.notes.get("form")
    records: list[Any] = Drained() if form == "iterator" else []
    for piece in pieces:
        for batch in piece.batches(codec):
            records += batch
    if not form and len(records) != 1:
        raise Unreadable(f"it holds {len(records)} values, not one")
    return records if form else records[0]


class Results:
    def __init__(self, preparation: Preparation, inputs: Inputs, origin: str) -> None:
        caches = preparation.caches
        self._preparation = preparation
        self._inputs = inputs
        self._origin = origin
        self._bench = Workbench(preparation.brief, preparation.job, caches.tiers, caches.memo)
        self._bench.codec = preparation.codec(inputs.classes)
        self._recompute = 0.0
        """What getting the latest output again would cost."""

    @property
    def notices(self) -> list[Notice]:
        return self._bench.tally.notices

    def find(self, stop: int) -> Finding:
        bench, preparation = self._bench, self._preparation
        world = SideInputState(bench.memo)
        matcher = Matcher(bench.job, preparation.settings, bench.tiers, world, preparation.measurements)
        key = description_key(self._origin, preparation.prefixes[stop])
        return matcher.find_whole(key) or matcher.find([self._origin], 0, stop)[0]

    def load(self, match: Match) -> list[Any] | None:
        """The output, in a list because it may be None."""
        bench = self._bench
        pieces = bench.load(match, match.item, mapped=True)
        if pieces is None:
            return None
        try:
            output = decoded(match, pieces, bench.codec)
        except Unreadable as error:
            detail = f"an item could not be decoded: {error}"
            bench.tally.notice(Notice(match.tier, detail, "damaged", bench.job.ops[match.stop - 1].label))
            return None
        local = bench.tiers.local.cache
        whole = match.stop == len(bench.job.ops)
        if whole and isinstance(local, Manager) and (file := local.file_of(match.item)):
            self._preparation.recent.add(match, pieces, file)
        return [output]

    def begin(self, match: Match | None, seconds: float) -> Lineage:
        """The lineage so far. Declared side inputs are looked at before any operation runs."""
        bench, world = self._bench, SideInputState(self._bench.memo)
        declared = {op.index: world.declared(op.options.files, op.options.env) for op in bench.job.ops}
        bench.brief = replace(bench.brief, declared=declared)
        bench.untracked = self._preparation.untracked
        self._recompute = match.load_seconds if match else seconds
        lineage = Lineage.joined([match.lineage if match else Lineage({0: seconds})])
        for options in self._inputs.declared:
            lineage.expire_by(None if options.ttl is None else time.time() + options.ttl)
        return lineage

    def observer(self, op: Op, kind: type[Observer]) -> Observer | None:
        return self._bench.observer(
            op, self._inputs.files, given=self._inputs.code(), values=self._inputs._with_code, kind=kind
        )

    def extend(self, lineage: Lineage, op: Op, observer: Observer, seconds: float) -> None:
        lineage.add(self._bench.lineage(op, observer, seconds))
        self._recompute += seconds

    def store(self, op: Op, output: Any, lineage: Lineage, *, last: bool) -> None:
        """It is encoded at once, since whoever gets it next may change it."""
        publisher, tally = self._bench.publisher, self._bench.tally
        verdict = publisher.verdict(op)
        if verdict is False:
            return
        form = _FORMS.get(type(output))
        records = output if form else [output]
        began = perf_counter()
        piece = self._result(op, records, lineage) if last else self._step(op, records, verdict)
        if piece is None:
            return
        coding = perf_counter() - began
        self._recompute = min(self._recompute, coding)
        notes = {"form": form, "coding": coding, "whole": last and piece.length <= SMALL_RESULT_BYTES}
        if self._bench.effects:
            notes["effects"] = self._bench.effects  # type: ignore[assignment]
        publisher.add(Entry(self._origin, 0, op.index + 1, lineage, notes=notes), [piece], tally)
        publisher.flush(tally)
        unshared, publisher.unshared = publisher.unshared, []
        publisher.share(unshared)

    def _result(self, op: Op, records: list[Any], lineage: Lineage) -> Piece | None:
        bench = self._bench
        piece = PieceWriter(bench.codec).write(records).finish()
        if piece.unstorable:
            bench.tally.notice(unstorable(op, piece.unstorable, wanted=True))
        elif piece.length <= SMALL_RESULT_BYTES or bench.publisher.pays(
            op, lineage.total_seconds, piece.length
        ):
            return piece
        else:
            detail = f"the output of {op.label} is quicker to compute than to store and load"
            bench.tally.notice(Notice("cheap", detail, "cheaper-to-recompute", op.label, warns=False))
        return None

    def _step(self, op: Op, records: list[Any], verdict: bool | None) -> Piece | None:
        bench = self._bench
        chance = None if verdict else self._preparation.causes.chances().get(op.index, STEP_CHANCE)
        recording = Recording(bench.codec, chance, None)
        for batch in _batches(records):
            if recording.alive:
                recording.add(batch, self._recompute)
        piece = recording.finish(self._recompute, bench.tiers.local.write_link)
        if recording.obstacle:
            bench.tally.notice(unstorable(op, recording.obstacle, wanted=op.always_stored))
        return piece


def _batches(records: list[Any]) -> Iterator[list[Any]]:
    return (records[start : start + _BATCH_RECORDS] for start in range(0, len(records), _BATCH_RECORDS))
