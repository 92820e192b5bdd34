"""Find the items that are still right, and rank them by what they would save."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import field
from itertools import product
from typing import NamedTuple

from cachemgr.item import Item
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.provenance import Provenance
from cachemgr_client.graph.keys import bundle_origin
from cachemgr_client.graph.stages import Scope
from cachemgr_client.graph.step import Step
from cachemgr_client.storage.notes import MALFORMED, OBSERVER_VERSION, Notes, provenance_of
from cachemgr_client.storage.session import Session
from cachemgr_client.storage.tiers import Tier
from cachemgr_client.storage.validity import Objection, Validity

_MOST_BUNDLES = 4096


class Match(NamedTuple):
    item: Item
    notes: Notes
    tier: str
    depth: int
    """How many of the description's operations it covers."""
    provenance: Provenance
    load_seconds: float
    covered_seconds: float
    """What those would take on this host."""
    more: tuple[Item, ...] = ()
    """The further bundles of a large result."""


class Rejection(NamedTuple):
    kind: str
    depth: int
    detail: str = ""
    load_seconds: float = 0.0
    recompute_seconds: float = 0.0


@quick_dataclass(slots=True)
class Finding:
    matches: list[Match] = field(default_factory=list)
    """The one to use, and then those to fall back on."""
    rejections: list[Rejection] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return self.matches[0].depth if self.matches else 0


class Matcher:
    def __init__(self, session: Session, validity: Validity) -> None:
        self._session = session
        self._validity = validity
        self._unobserved: dict[Step, bool] = {}
        self.enabled = session.policy.reads
        self.seconds = 0.0

    def find(
        self, origins: Sequence[str], scope: Scope, *, exact: bool = False, without: str | None = None
    ) -> list[Finding]:
        """The items for the scope or, unless `exact`, for its first steps. `without` is a tier."""
        findings = [Finding() for _ in origins]
        if not (self.enabled and origins and scope.covers):
            return findings
        began = self._session.clock.timer()
        tiers = [tier for name, tier in self._session.tiers.by_name.items() if name != without]
        for operations, tier in product(scope.spellings, tiers):
            wanted = [
                at for at, f in enumerate(findings) if all(m.depth < len(operations) for m in f.matches)
            ]
            hits = tier.lookup([origins[at] for at in wanted], operations) if wanted else []
            for at, items in zip(wanted, hits, strict=True):
                for item in items:
                    if (depth := len(item.description.operations)) == len(operations) or (
                        depth and not exact
                    ):
                        self._consider(findings[at], item, tier, scope, depth)
        for finding in findings:
            if finding.matches:
                self._rank(finding, scope)
        self.seconds += self._session.clock.timer() - began
        return findings

    def touch(self, matches: Iterable[Match]) -> None:
        """Count a use of what is about to be read, so that this run's own writes do not evict it."""
        keys: dict[str, list[str]] = {}
        for match in () if self._session.read_only else matches:
            keys.setdefault(match.tier, []).extend(item.key for item in (match.item, *match.more))
        for name, used in keys.items():
            self._session.tiers.by_name[name].touch(used)

    def _consider(self, finding: Finding, item: Item, tier: Tier, scope: Scope, depth: int) -> None:
        covers = scope.first(depth).covers
        try:
            notes, provenance = Notes.of(item), provenance_of(item, covers)
            verdict = self._objection(item, notes, provenance, covers) or self._match(
                Match(item, notes, tier.name, depth, provenance, 0.0, 0.0), tier, depth < len(scope.steps)
            )
        except MALFORMED:
            verdict = Objection("damaged", "an item's notes are not in a known format")
        if isinstance(verdict, Match):
            finding.matches.append(verdict)
        else:
            finding.rejections.append(Rejection(verdict.kind, depth, verdict.detail))

    def _objection(
        self, item: Item, notes: Notes, provenance: Provenance, covers: Sequence[Step]
    ) -> Objection | None:
        validity, keep = self._validity, covers[-1].options.keep
        return (
            validity.to_side_inputs(item.side_inputs)
            or validity.to_untracked(covers, provenance.untracked)
            or validity.to_age(covers, provenance, notes.ttl, keep)
            or validity.to_pickles(notes.pickled, item.foreign)
            or (None if notes.observer >= OBSERVER_VERSION or item.keep else self._to_unobserved(covers))
        )

    def _to_unobserved(self, covers: Sequence[Step]) -> Objection | None:
        """The first release did not see native reads, and took a frame's column names for its rows."""
        from cachemgr_client.side_inputs.process import may_rest_on_unobserved

        for step in (step for step in covers if step.function is not None and not step.options.keep):
            if step not in self._unobserved:
                self._unobserved[step] = "size" in step.parameters or may_rest_on_unobserved(step.function)
            if self._unobserved[step]:
                return Objection(
                    "not-stored", f"an earlier release could not see all that {step.label} reads"
                )
        return None

    def _match(self, match: Match, tier: Tier, decoded: bool) -> Match | Objection:
        item, notes = match.item, match.notes
        pace = self._session.pace / float(notes.pace)
        load = abs(tier.read_link.seconds(item.size) + decoded * pace * float(notes.coding))
        covered = abs(pace * match.provenance.seconds)
        if not math.isfinite(load + covered):
            raise ValueError("its costs are not numbers")
        more: tuple[Item, ...] = ()
        if notes.bundles:
            count, digest = notes.bundles
            origins = [
                bundle_origin(item.description.origin, digest, n) for n in range(1, min(count, _MOST_BUNDLES))
            ]
            hits = tier.lookup(origins, item.description.operations)
            if not all(hits):
                return Objection("evicted", "a part of the result is gone")
            more = tuple(items[0] for items in hits)
            load += sum(tier.read_link.seconds(each.size) for each in more)
        return match._replace(load_seconds=load, covered_seconds=covered, more=more)

    def _rank(self, finding: Finding, scope: Scope) -> None:
        """The longest match wins, unless a shorter one, or the input itself, is clearly cheaper."""
        longest, *shorter = finding.matches = sorted(
            finding.matches, key=lambda m: (-m.depth, m.load_seconds)
        )
        if longest.notes.whole:
            return
        covered = enumerate(scope.first(longest.depth).covers)
        kept = max((at for at, step in covered if step.always_stored), default=-1)
        rivals = [match for match in shorter if match.depth > kept]
        best = max(rivals, key=lambda match: match.covered_seconds - match.load_seconds, default=None)
        if best is None and kept >= 0:
            return
        if best and kept < 0 and best.covered_seconds < best.load_seconds:
            best = None
        recompute = longest.covered_seconds
        if best:
            recompute = best.load_seconds + max(0.0, recompute - best.covered_seconds)
        if not self._session.policy.prefers(longest.load_seconds, recompute):
            finding.matches = shorter[shorter.index(best) :] if best else []
            finding.rejections.append(
                Rejection("cheaper-to-recompute", longest.depth, "", longest.load_seconds, recompute)
            )
