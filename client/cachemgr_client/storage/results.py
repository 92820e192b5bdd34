"""Turn results into items, and items back into results."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from cachemgr.description import Description
from cachemgr.digests import digest_bytes, digest_of
from cachemgr.errors import DamagedItemError, MissingItemError
from cachemgr.item import IF_KEPT, MAX_ITEM_BYTES, Item
from cachemgr_client.codec import Unreadable
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.notices import Notice, no_room, not_shared
from cachemgr_client.data.pieces import Piece, neighbours, pack, unpack
from cachemgr_client.data.provenance import Result, earliest
from cachemgr_client.graph.keys import bundle_origin
from cachemgr_client.graph.stages import Scope
from cachemgr_client.side_inputs.file_probes import with_scratch_merged
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.notes import OBSERVER_VERSION, Notes, provenance_notes
from cachemgr_client.storage.session import Session
from cachemgr_client.storage.tiers import SERVER
from cachemgr_client.storage.validity import own_ttl


class Entry(NamedTuple):
    """An item to be, but for its bytes."""

    item: Item
    pieces: Sequence[Piece]


def entries_for(
    session: Session, job: str, origin: str, scope: Scope, result: Result, notes: Notes
) -> list[Entry]:
    """A result of any size as items of a bounded size: further bundles, and last the head that names them.

    The further bundles' origins hold the result's digest, so those of two variants never mix.
    """
    last, provenance, pieces = scope.covers[-1], result.provenance, result.pieces
    head, *more = list(neighbours(pieces, attrgetter("length"), session.limits.bundle_bytes)) or [[]]
    digest = digest_of("table", [(piece.digest, piece.prefix) for piece in pieces]) if more else ""
    keep = session.policy.keeps_items(last)
    general = None if keep else session.settings.ttl
    notes = notes._replace(
        pace=session.pace,
        always=bool(session.policy.stores(last)),
        pickled=any(piece.pickled for piece in pieces),
        ttl=earliest(own_ttl(scope.covers), general),
        kept=sum(step.options.keep for step in scope.covers),
        observer=OBSERVER_VERSION,
        whole=notes.whole and not more,
    )
    inherited = provenance_notes(provenance, scope.covers)
    if general is not None:
        inherited[IF_KEPT] = [own_ttl(scope.covers), provenance.expires]

    def entry(origin: str, pieces: Sequence[Piece], notes: Notes) -> Entry:
        item = Item(
            Description(origin, scope.operations),
            size=0,
            digest="",
            seconds=provenance.seconds / (len(more) + 1),
            side_inputs=tuple(sorted(with_scratch_merged(session.forgetting.merged(provenance.side_inputs)))),
            expires=earliest(provenance.expires, None if general is None else session.clock.now() + general),
            keep=keep,
            job=job,
            labels=tuple(step.label for step in scope.covers),
            notes=inherited | notes.stored(),
        )
        return Entry(item, pieces)

    bundles = [entry(bundle_origin(origin, digest, n), each, notes) for n, each in enumerate(more, start=1)]
    facts = notes._replace(bundles=(len(more) + 1, digest) if more else None, facts=result.facts)
    return [*bundles, entry(origin, head, facts)]


class Publisher:
    """Items wait here until `flush`, so that many small ones share a transaction."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._waiting: list[Entry] = []
        self.unshared: list[Item] = []
        """On this host's disk, and not yet offered to the server."""

    def add(self, entries: Sequence[Entry]) -> None:
        self._waiting += entries

    def discard(self) -> None:
        self._waiting = []

    def flush(self, metrics: Metrics) -> None:
        session, began = self._session, self._session.clock.timer()
        waiting, self._waiting = self._waiting, []
        for group in neighbours(
            waiting, lambda e: sum(p.length for p in e.pieces), session.limits.bundle_bytes
        ):
            self._publish([self._packed(entry) for entry in group], metrics)
        metrics.write_seconds += session.clock.timer() - began

    def _packed(self, entry: Entry) -> tuple[Item, bytes]:
        data = pack(entry.pieces)
        return replace(
            entry.item, size=len(data), digest=digest_bytes(data), hosts=(self._session.tiers.host,)
        ), data

    def _publish(self, packed: list[tuple[Item, bytes]], metrics: Metrics) -> None:
        session, tiers = self._session, self._session.tiers
        for (item, data), stored in zip(packed, tiers.local.publish(packed), strict=True):
            if tiers.server and Notes.of(item).pickled and not session.settings.allow_pickle:
                metrics.notice(not_shared(item.labels[-1]))
            if stored:
                self.unshared += [item] if tiers.server else []
                continue
            shares = item.size <= MAX_ITEM_BYTES and session.worth_sharing(item)
            if not (shares and tiers.server and all(tiers.server.publish([(item, data)]))):
                metrics.notice(no_room(item.labels[-1], item.size, keep=item.keep, full=tiers.local.writable))


def load_bundle(
    session: Session, match: Match, item: Item, metrics: Metrics, *, mapped: bool = False
) -> list[Piece] | None:
    """One bundle of a match, unless it is gone. What comes from the server is kept on this host too.

    To a cluster's worker, the cluster's tier is its own disk. `mapped` pieces hold views of a local
    item's file, and are for decoding at once.
    """
    began, tiers, label = session.clock.timer(), session.tiers, item.labels[-1] if item.labels else ""
    try:
        data = tiers.by_name.get(match.tier, tiers.local).read(item, mapped=mapped)
        pieces = unpack(data, allow_pickle=session.settings.allow_pickle or not item.foreign)
    except (DamagedItemError, Unreadable):
        metrics.notice(Notice(match.tier, f"an item of {label} was damaged", "damaged", label))
        return None
    except MissingItemError:
        detail = f"an item of {label} went between lookup and read"
        metrics.notice(Notice(match.tier, detail, "evicted", label, warns=False))
        return None
    finally:
        metrics.load_seconds += session.clock.timer() - began
    if match.tier == SERVER:
        metrics.server_reads += 1
        tiers.local.publish([] if session.read_only else [(replace(item, hosts=(tiers.host,)), data)])
    else:
        metrics.local_reads += 1
    return pieces


def result_of(match: Match, bundles: Sequence[list[Piece] | None]) -> Result | None:
    if any(pieces is None for pieces in bundles):
        return None
    return Result(
        [piece for pieces in bundles for piece in pieces or ()], match.provenance, dict(match.notes.facts)
    )


def load_result(session: Session, match: Match, metrics: Metrics, *, mapped: bool = False) -> Result | None:
    items = (match.item, *match.more)
    return result_of(match, [load_bundle(session, match, item, metrics, mapped=mapped) for item in items])
