"""A step's row table, on this host and on the server."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from cachemgr.item import IF_KEPT, Departure, SideInput
from cachemgr.rows.row import FoundRow, Row, Terms
from cachemgr_client.data.answers import FAILED, PICKLED, Filled
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.notices import cannot_be_kept, not_shared
from cachemgr_client.data.provenance import Cost, Provenance, earliest
from cachemgr_client.graph.step import Step
from cachemgr_client.side_inputs.ambient import SETTING
from cachemgr_client.side_inputs.file_probes import WRITTEN
from cachemgr_client.storage.notes import MALFORMED
from cachemgr_client.storage.session import Session
from cachemgr_client.storage.tiers import CLUSTER, SERVER, Tier
from cachemgr_client.storage.validity import Objection, Validity

_LOOKUP_KEYS = 4096
_LOOKUP_BYTES = 8 * 1024**2
_SHARED_BYTES = 1024**2


def row_tiers(session: Session) -> list[Tier]:
    """A cluster's workers hold no rows: the driver stores them."""
    return [tier for name, tier in session.tiers.by_name.items() if name != CLUSTER]


def with_rows(session: Session, steps: Sequence[Step]) -> set[Step]:
    """Those of the steps that have rows stored."""
    tables, found = [str(step.table) for step in steps], set[Step]()
    for tier in row_tiers(session) if tables else ():
        exist: list[bool] = tier.reading(lambda cache: cache.row_tables(tables), [])
        found.update(step for step, exists in zip(steps, exist, strict=False) if exists)
    return found


class RowTable:
    def __init__(self, session: Session, job: str, step: Step) -> None:
        assert step.table
        self.name = step.table
        self._session = session
        self._job = job
        self._step = step
        self._ttl = (
            step.options.ttl if step.options.keep else earliest(step.options.ttl, session.settings.ttl)
        )
        self._terms: dict[object, Terms] = {}
        self._unshared: dict[Terms, list[Row]] = {}
        self._unshared_bytes = 0
        self._lock = threading.Lock()
        self._adopted: set[str] = set()
        self._writers: dict[str, tuple[bytes, str]] = {}
        self._overwritten: set[str] = set()
        self._options: dict[str, SideInput] = {}
        self.objections: dict[Objection, None] = {}
        """Why rows that were found could not be used."""

    def find(self, keys: Sequence[bytes], validity: Validity, metrics: Metrics) -> list[FoundRow | None]:
        session, found = self._session, list[FoundRow | None]([None] * len(keys))
        began = session.clock.timer()
        for tier in row_tiers(session) if session.policy.reads else ():
            wanted = [at for at, row in enumerate(found) if row is None]
            while wanted and (hits := self._ask(tier, [keys[at] for at in wanted[:_LOOKUP_KEYS]])):
                verdicts: dict[Terms, Objection | None] = {}
                self._note_writers((keys[at] for at in wanted), hits)
                for at, variants in zip(wanted, hits, strict=False):
                    if variants:
                        found[at] = self._choose(variants, verdicts, validity)
                taken = [(keys[at], row) for at in wanted[: len(hits)] if (row := found[at])]
                if taken:
                    self._took(tier, taken, metrics)
                del wanted[: len(hits)]
        metrics.load_seconds += session.clock.timer() - began
        return found

    def _note_writers(self, keys: Iterable[bytes], hits: list[Sequence[FoundRow]]) -> None:
        """A file that several records of a job overwrite has no state that a hit could require."""
        for key, variants in zip(keys, hits if self._step.kind.operator else (), strict=False):
            for row in variants:
                for side in row.side_inputs:
                    if side.kind == WRITTEN:
                        first = self._writers.setdefault(side.name, (key, side.digest))
                        if first[0] != key and first[1] != side.digest:
                            self._overwritten.add(side.name)

    def _required(self, row: FoundRow) -> Iterator[SideInput]:
        return (
            side for side in row.side_inputs if side.kind != WRITTEN or side.name not in self._overwritten
        )

    def take_objections(self) -> list[Objection]:
        objections, self.objections = self.objections, {}
        return list(objections)

    def _ask(self, tier: Tier, keys: list[bytes]) -> list[Sequence[FoundRow]]:
        return tier.reading(lambda cache: cache.find_rows(self.name, keys, _LOOKUP_BYTES), [])

    def _choose(
        self, variants: Sequence[FoundRow], verdicts: dict[Terms, Objection | None], validity: Validity
    ) -> FoundRow | None:
        for row in variants:
            terms = row.terms
            if terms not in verdicts:
                verdicts[terms] = self._to_terms(terms, validity)
            objection = verdicts[terms]
            if objection is None and (terms.ttl is not None or terms.expires is not None):
                objection = self._to_expiry(row)
            if objection is None and row.side_inputs:
                objection = validity.to_side_inputs(self._required(row))
            if objection is None and self._ttl is not None:
                objection = validity.to_age(
                    (self._step,), Provenance(born=row.created), terms.ttl, self._step.options.keep
                )
            if objection:
                self.objections.setdefault(objection)
                continue
            # A row that does not own up to its pickle must not be given to one who would unpickle it.
            flags = row.value[0] if row.value else PICKLED
            if not (flags & PICKLED and not terms.notes.get("pickled")) and (
                self._step.skips_errors or not flags & FAILED
            ):
                return row
        return None

    def _to_expiry(self, row: FoundRow) -> Objection | None:
        ttl, expires = row.terms.ttl, row.terms.expires
        if (earliest(expires, None if ttl is None else row.created + ttl) or 0.0) > self._session.clock.now():
            return None
        return Objection("expired", f"the output of {self._step.label} had passed its ttl")

    def _to_terms(self, terms: Terms, validity: Validity) -> Objection | None:
        try:
            untracked = self._untracked(terms)
        except MALFORMED:
            return Objection("damaged", "the notes of some rows are not in a known format")
        return (
            validity.to_side_inputs(terms.side_inputs)
            or validity.to_untracked((self._step,), untracked)
            or validity.to_pickles(bool(terms.notes.get("pickled")), terms.foreign)
        )

    def _untracked(self, terms: Terms) -> frozenset[tuple[int, str]]:
        return frozenset((self._step.id, str(what)) for what in terms.notes.get("untracked", ()))

    def _took(self, tier: Tier, rows: list[tuple[bytes, FoundRow]], metrics: Metrics) -> None:
        if self._session.read_only:
            return
        if self._step.options.keep and not all(row.terms.keep for _, row in rows):
            self.keep()
        if tier.name != SERVER:
            metrics.local_reads += 1
            return
        metrics.server_reads += 1
        groups: dict[Terms, list[Row]] = {}
        # A copy would seem younger than it is, so rows that can expire are asked for each time.
        for key, row in rows if self._ttl is None else ():
            if row.terms.ttl is None:
                groups.setdefault(row.terms, []).append(Row(key, row.value, row.seconds, row.side_inputs))
        for terms, copies in groups.items():
            keep = terms.keep or self._step.options.keep
            self._journal(replace(terms, foreign=True, keep=keep), copies)

    def inherit(self, provenance: Provenance, rows: Iterable[FoundRow]) -> None:
        """Enter what these rows cost and depend on."""
        oldest: dict[Terms, float] = {}
        sides, seconds, count = set(provenance.side_inputs), 0.0, 0
        for row in rows:
            seconds, count = seconds + row.seconds, count + 1
            if row.created < oldest.get(row.terms, math.inf):
                oldest[row.terms] = row.created
            if row.side_inputs:
                sides.update(row.side_inputs)
        for terms, born in oldest.items():
            sides.update(terms.side_inputs)
            ttl = self._step.options.ttl
            expires = earliest(terms.expires, None if ttl is None else born + ttl)
            provenance.add(Provenance(expires=expires, born=born, untracked=self._untracked(terms)))
        provenance.side_inputs = frozenset(self._session.forgetting.merged(sides) if sides else ())
        provenance.spend(self._step.id, Cost(seconds, count))

    def add(self, keys: Sequence[bytes | None], filled: Filled, metrics: Metrics) -> None:
        """Journal what may be stored of these answers. The server gets them at the latest by `flush`."""
        if filled.shared.tainted or filled.changed:
            return
        if filled.options_set or self._options:
            filled.shared.side_inputs = frozenset(self._as_first_found(filled))
        began, groups = self._session.clock.timer(), dict[tuple[bool, float | None], list[Row]]()
        for key, row in zip(keys, filled.rows, strict=False):
            if key and row.storable and isinstance(row.answer, bytes):
                group = bool(row.answer[0] & PICKLED), self._rounded(row.expires)
                groups.setdefault(group, []).append(Row(key, row.answer, row.seconds, row.side_inputs))
        for (pickled, expires), rows in groups.items():
            terms = self._terms_for(filled.shared, pickled, expires)
            stored = self._journal(terms, rows)
            if self._session.tiers.server and (self._session.settings.allow_pickle or not pickled):
                with self._lock:
                    self._unshared.setdefault(terms, []).extend(rows)
                self._unshared_bytes += sum(len(row.value) + len(row.key) for row in rows)
                if not stored or self._unshared_bytes > _SHARED_BYTES:
                    stored |= self.flush()
            elif self._session.tiers.server:
                metrics.notice(not_shared(self._step.label))
            if terms.keep and not stored:
                metrics.notice(
                    cannot_be_kept(self._step.label, "the cache cannot be written. Set another dir")
                )
        metrics.write_seconds += self._session.clock.timer() - began

    def _as_first_found(self, filled: Filled) -> Iterator[SideInput]:
        """Later calls find an option as the step has set it, and the next run will not."""
        for side in filled.shared.side_inputs:
            if side.kind == SETTING and side.name in filled.options_set:
                self._options.setdefault(side.name, side)
            yield self._options.get(side.name, side) if side.kind == SETTING else side

    def _expires_by_ttl(self, shared: Provenance) -> bool:
        ttl = self._step.options.ttl
        return ttl is not None and shared.born is not None and (shared.expires or 0.0) >= shared.born + ttl

    def _rounded(self, expires: float | None) -> float | None:
        """Down, by up to a 16th of the time left, so that rows made moments apart can share a pack."""
        if expires is None:
            return None
        step = 2.0 ** math.floor(math.log2(max(expires - self._session.clock.now(), 0.1) / 16))
        return expires // step * step

    def _terms_for(self, shared: Provenance, pickled: bool, expires: float | None) -> Terms:
        expires = earliest(expires, self._rounded(None if self._expires_by_ttl(shared) else shared.expires))
        identity = (shared.side_inputs, shared.untracked, pickled, expires)
        if (terms := self._terms.get(identity)) is None:
            notes: dict[str, Any] = {"pickled": pickled, "untracked": sorted(w for _, w in shared.untracked)}
            if self._ttl != self._step.options.ttl:
                notes[IF_KEPT] = [self._step.options.ttl, expires]
            terms = Terms(
                tuple(sorted(shared.side_inputs)),
                keep=self._step.options.keep,
                ttl=self._ttl,
                expires=expires,
                job=self._job,
                label=self._step.label,
                notes={name: value for name, value in notes.items() if value},
            )
            self._terms = {identity: terms} if len(self._terms) > 64 else self._terms | {identity: terms}
        return terms

    def _journal(self, terms: Terms, rows: list[Row]) -> bool:
        manager = self._session.manager
        return self._session.tiers.local.tell(lambda _: manager.add_rows(self.name, terms, rows))

    def flush(self) -> bool:
        """Give the server the rows that it lacks. Returns whether it took them."""
        server, outbox, taken = self._session.tiers.server, self._session.outbox, True
        with self._lock:
            unshared, self._unshared, self._unshared_bytes = self._unshared, {}, 0
        for terms, rows in unshared.items():
            assert server and outbox
            taken &= server.tell(lambda cache: cache.share_rows(self.name, terms, rows))  # noqa: B023
            if server.failure and terms.keep:
                outbox.add_tables([self.name])
        return taken

    def seal(self) -> None:
        """Turn the journal into packs, which are smaller and which eviction weighs."""
        self.flush()
        self._session.tiers.local.tell(lambda _: self._session.manager.seal_rows(self.name))

    def keep(self) -> None:
        """`keep=True` was added after the rows were stored."""
        for tier in row_tiers(self._session):
            if tier.name not in self._adopted:
                self._adopted.add(tier.name)
                tier.tell(lambda cache: cache.keep_rows(self.name))

    def forget(self, keys: Sequence[bytes]) -> int:
        forgotten = sum(
            t.writing(lambda cache: cache.forget_rows(self.name, keys), 0) for t in row_tiers(self._session)
        )
        if (server := self._session.tiers.server) and server.failure and self._session.outbox:
            self._session.outbox.add_tables([self.name])
        return forgotten

    def departure(self) -> Departure | None:
        return self._session.tiers.local.reading(
            lambda _: self._session.manager.rows_departure(self.name), None
        )
