"""A call's outputs in the cache: a small result of `cached` as a row, and all else as items.

A list or an iterator is stored as its records, and anything else as one record, so that the next step is
given what it would have been given without the cache.
"""

import math
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from cachemgr.errors import UnavailableError
from cachemgr.item import Item
from cachemgr_client.api.preparation import Preparation
from cachemgr_client.codec import Codec, Unreadable, Unsendable
from cachemgr_client.data import notices
from cachemgr_client.data.answers import PICKLED, Computed, Filled
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.notices import Notice
from cachemgr_client.data.pieces import Piece, PieceWriter
from cachemgr_client.data.provenance import Provenance, Result
from cachemgr_client.graph.stages import Scope
from cachemgr_client.graph.step import Step
from cachemgr_client.planning.adoption import keep_items
from cachemgr_client.side_inputs.process import apply_effects
from cachemgr_client.storage.forgetting import marks_table
from cachemgr_client.storage.matcher import Finding, Match, Matcher
from cachemgr_client.storage.notes import Notes
from cachemgr_client.storage.policy import SMALL_RESULT_BYTES
from cachemgr_client.storage.results import Publisher, entries_for, load_result
from cachemgr_client.storage.tiers import LOCAL, SERVER
from cachemgr_client.storage.validity import Validity
from cachemgr_client.storage.written import Restoring
from cachemgr_client.worker.recording import Recording

_BATCH_RECORDS = 1024
_ROW_BYTES = 256 * 1024


class Drained(list[Any]):
    """The records of an iterator."""


_FORMS: dict[type, str] = {list: "list", Drained: "iterator"}


class Stored(NamedTuple):
    value: Any
    depth: int
    provenance: Provenance
    tier: str
    match: Match | None = None


class CallResults:
    def __init__(self, preparation: Preparation, origin: str, classes: dict[str, type]) -> None:
        self._preparation = preparation
        self._session = preparation.session
        self._origin = origin
        self._classes = classes
        self._key = bytes.fromhex(origin)[:16]
        self.metrics = Metrics()
        self.finding = Finding()
        self.recompute = 0.0
        """What getting the latest output again would cost."""

    @property
    def _codec(self) -> Codec:
        return Codec(self._classes | self._preparation.job.classes)

    def find(self, depth: int, beyond: int) -> Stored | None:
        """The furthest output of the first `depth` steps, if it is further than `beyond` them."""
        if not self._preparation.steps[-1].options.keep:
            return self._find(depth, beyond, Validity(self._session))
        stored = self._find(depth, beyond, files := Restoring(self._session))
        return stored if stored and files.restore(stored.provenance.side_inputs) else None

    def _find(self, depth: int, beyond: int, validity: Validity) -> Stored | None:
        if stored := self._row(validity):
            return stored
        # The first release stored every call as an item, and those are still found here.
        scope = Scope.of(self._preparation.steps[:depth])
        [self.finding] = Matcher(self._session, validity).find([self._origin], scope)
        for match in self.finding.matches:
            if (
                match.depth > beyond
                and not self._hidden(match.item, match.tier)
                and (stored := self._item(match))
            ):
                return stored
        return None

    def _row(self, validity: Validity) -> Stored | None:
        preparation, table = self._preparation, self._preparation.table
        if table is None or (row := table.find([self._key], validity, self.metrics)[0]) is None:
            return None
        try:
            value = preparation.row_codec(self._classes).decode(
                row.value[1:], allow_pickle=bool(row.value[0] & PICKLED)
            )
        except Unreadable:
            return None
        table.inherit(provenance := Provenance(), [row])
        preparation.log.tables.add(table.name)
        return Stored(
            value, len(preparation.steps), provenance, SERVER if self.metrics.server_reads else LOCAL
        )

    def _item(self, match: Match) -> Stored | None:
        step, form = self._preparation.steps[match.depth - 1], match.notes.form
        if (result := load_result(self._session, match, self.metrics, mapped=True)) is None:
            return None
        records: list[Any] = Drained() if form == "iterator" else []
        try:
            for piece in result.pieces:
                for batch in piece.batches(self._codec):
                    records += batch
            if not form and len(records) != 1:
                raise Unreadable(f"it holds {len(records)} values, not one")
            if match.notes.effects:
                apply_effects(match.notes.effects)
        except (Unreadable, ValueError) as error:
            self.metrics.notice(
                Notice(match.tier, f"an item could not be decoded: {error}", "damaged", step.label)
            )
            return None
        if match.notes.kept < sum(each.options.keep for each in self._preparation.steps[: match.depth]):
            keep_items(self._session, [match])
        self.recompute = match.load_seconds
        return Stored(records if form else records[0], match.depth, match.provenance, match.tier, match)

    def store_row(self, output: Any, row: Computed, shared: Provenance) -> bool:
        """False for an output that has to be an item."""
        preparation, table = self._preparation, self._preparation.table
        if table is None or _is_large(output):
            return False
        try:
            data, pickled = preparation.row_codec(self._classes).encode(output)
        except Unsendable:
            return False
        if len(data) > _ROW_BYTES:
            return False
        table.add(
            [self._key],
            Filled([row._replace(answer=bytes([PICKLED * pickled]) + data)], shared),
            self.metrics,
        )
        table.flush()
        self._session.written_tables.add(table.name)
        return True

    def store_item(
        self, step: Step, output: Any, provenance: Provenance, effects: Any, *, last: bool
    ) -> None:
        """It is encoded at once, since whoever gets it next may change it."""
        session, policy = self._session, self._session.policy
        if policy.stores(step) is False or not policy.admits(step, provenance):
            return
        form = _FORMS.get(type(output))
        records, began = output if form else [output], session.clock.timer()
        piece = PieceWriter(self._codec).write(records).finish() if last else self._middle(step, records)
        if piece is None or not policy.accepts(
            step, result := Result([piece], provenance), self.metrics.notice
        ):
            return
        if last and not policy.pays(step, result, whole=True):
            detail = f"the output of {step.label} is quicker to compute than to store and load"
            self.metrics.notice(Notice("cheap", detail, "cheaper-to-recompute", step.label, warns=False))
            return
        coding = session.clock.timer() - began
        self.recompute = min(self.recompute, coding)
        notes = Notes(
            coding=coding, whole=last and piece.length <= SMALL_RESULT_BYTES, form=form, effects=effects
        )
        scope, publisher = Scope.of(self._preparation.steps[: step.id + 1]), Publisher(session)
        publisher.add(entries_for(session, self._preparation.job.name, self._origin, scope, result, notes))
        publisher.flush(self.metrics)
        session.share(publisher.unshared)

    def _middle(self, step: Step, records: list[Any]) -> Piece | None:
        chance = self._session.policy.chance(step, self._preparation.baseline.chances())
        recording = Recording(self._codec, self._session.clock, chance, None)
        for start in range(0, len(records), _BATCH_RECORDS):
            if recording.alive:
                recording.add(records[start : start + _BATCH_RECORDS], self.recompute)
        piece = recording.finish(self.recompute, self._session.tiers.local.write_link)
        if why := recording.obstacle:
            self.metrics.notice(
                notices.unstorable(step.label, why, wanted=step.always_stored, keep=step.options.keep)
            )
        return piece

    def forget(self) -> bool:
        session, step, table = self._session, self._preparation.steps[-1], self._preparation.table
        scope, removed = Scope.of(self._preparation.steps), list[Item]()
        for operations, tier in product(scope.spellings, session.tiers.by_name.values()):
            [found] = tier.lookup([self._origin], operations)
            if items := [item for item in found if tier.writable and not self._hidden(item, tier.name)]:
                removed += items
                with suppress(UnavailableError):  # not through the tier, which a refusal would close
                    tier.cache.remove([item.key for item in items])
        forgotten = len(removed) + (table.forget([self._key]) if table else 0)
        # An answer that is not kept may have been evicted, and live on in what was built from it.
        if step.table and (forgotten or not step.options.keep):
            session.forgetting.mark(step.table, self._key, removed)
            session.forgetting.refresh(step.table)
            if session.outbox and session.tiers.server and session.tiers.server.failure:
                session.outbox.add_tables([marks_table(step.table)])
        return bool(forgotten)

    def _hidden(self, item: Item, tier: str) -> bool:
        table = self._preparation.steps[-1].table
        return bool(tier == SERVER and table and self._session.forgetting.hides(table, item))


def _is_large(value: Any) -> bool:
    """For arrays and frames, which are then not encoded twice."""
    shape = getattr(type(value), "shape", None) and value.shape
    return (
        isinstance(shape, tuple)
        and all(type(each) is int for each in shape)
        and math.prod(shape) > _ROW_BYTES // 8
    )
