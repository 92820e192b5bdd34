"""Find the items that are still right, and rank them by what they would save."""

import math
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachemgr.digests import digest_of
from cachemgr.item import Item
from cachemgr.manager import Manager
from cachemgr_client.runner.job import Job
from cachemgr_client.runner.lineage import Lineage
from cachemgr_client.runner.measurements import Measurements
from cachemgr_client.runner.tiers import Tier, Tiers
from cachemgr_client.settings import Settings
from cachemgr_client.side_inputs import SideInputState
from cachemgr_estimator.decisions import should_reuse

SMALL_RESULT_BYTES = 1024**2
"""A stage's whole result up to this size is always stored and reused, so an unchanged job calls nothing."""
# Differences this small are within the timer's noise, and then not calling the user's function wins.
_TIE_SECONDS = 0.0005


class Match(NamedTuple):
    item: Item
    tier: str
    stop: int
    """The index of the first operation that it does not cover."""
    lineage: Lineage
    load_seconds: float
    covered_seconds: float
    """What the operations that it covers would take on this host."""
    more: tuple[Item, ...] = ()
    """The further bundles of a large result."""


class Rejection(NamedTuple):
    kind: str
    stop: int
    detail: str = ""
    load_seconds: float = 0.0
    recompute_seconds: float = 0.0


@dataclass(slots=True)
class Finding:
    matches: list[Match] = field(default_factory=list)
    """The one to use, and then those to fall back on."""
    rejections: list[Rejection] = field(default_factory=list)


def bundle_origin(origin: str, table_digest: str, number: int) -> str:
    return digest_of("bundle", origin, table_digest, number)


class Matcher:
    def __init__(
        self, job: Job, settings: Settings, tiers: Tiers, world: SideInputState, measurements: Measurements
    ) -> None:
        self._job = job
        self._settings = settings
        self._tiers = tiers
        self._world = world
        self._measurements = measurements
        self.enabled = settings.policy in ("auto", "always")
        self.seconds = 0.0

    def find(
        self,
        origins: Sequence[str],
        start: int,
        stop: int,
        stops: Container[int] | None = None,
        without: str | None = None,
    ) -> list[Finding]:
        """The items for operations `start` up to `stop`, or to one of `stops` only. `without` is a tier."""
        findings = [Finding() for _ in origins]
        if not (self.enabled and origins and start < stop):
            return findings
        began = time.perf_counter()
        for tier in (tier for name, tier in self._tiers.by_name.items() if name != without):
            wanted = [at for at, found in enumerate(findings) if all(m.stop < stop for m in found.matches)]
            hits = tier.lookup([origins[at] for at in wanted], self._job.operations[start:stop])
            for at, items in zip(wanted, hits, strict=True):
                for item in items:
                    if stops is None or start + len(item.description.operations) in stops:
                        self._consider(findings[at], item, tier, start, stop)
        for finding in findings:
            if finding.matches:
                self._rank(finding, start)
        self.seconds += time.perf_counter() - began
        return findings

    def find_whole(self, key: str) -> Finding | None:
        """The short way to a small result on this host that has no side inputs, and so is under this key."""
        local, finding = self._tiers.local, Finding()
        if self.enabled and isinstance(manager := local.cache, Manager):
            for item in local.reading(lambda _: manager.get([key]), None) or ():
                if item.notes.get("whole"):
                    self._consider(finding, item, local, 0, len(item.description.operations))
        return finding if finding.matches else None

    def _consider(self, finding: Finding, item: Item, tier: Tier, start: int, wanted_stop: int) -> None:
        stop = start + len(item.description.operations)
        try:
            rejection = self._rejection(item, start, stop)
            verdict = rejection or self._match(item, tier, start, stop, decoded=stop < wanted_stop)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            verdict = Rejection("damaged", stop, "an item's notes are not in a known format")
        if isinstance(verdict, Match):
            finding.matches.append(verdict)
        else:
            finding.rejections.append(verdict)

    def _rejection(self, item: Item, start: int, stop: int) -> Rejection | None:
        if changed := self._world.first_changed(item.side_inputs):
            return Rejection("side-input-changed", stop, changed.name)
        ttl = self._job.ttl(start, stop, self._settings.ttl)
        if ttl is not None and item.created + ttl <= time.time():
            return Rejection("expired", stop, "the item is older than the ttl")
        for index, what in sorted(Lineage.of(item, start).untracked):
            if not self._job.ops[index].accepted and self._settings.ttl is None:
                return Rejection("undeclared", stop, f"{self._job.ops[index].label} uses {what}")
        if "observed" not in item.notes and not item.keep:
            from cachemgr_client.side_inputs.process import may_rest_on_unobserved

            for op in self._job.ops[start:stop]:
                if op.fingerprint and not op.options.keep and may_rest_on_unobserved(op.function):
                    return Rejection("not-stored", stop, "release 0.1 could not see all that it rests on")
        if item.foreign and item.notes.get("pickled") and not self._settings.allow_pickle:
            return Rejection("not-stored", stop, "the shared item is pickled, and allow_pickle is off")
        return None

    def _match(self, item: Item, tier: Tier, start: int, stop: int, *, decoded: bool) -> Match | Rejection:
        lineage = Lineage.of(item, start)
        if (ttl := self._job.ttl(start, stop, self._settings.ttl)) is not None:
            lineage.expire_by(item.created + ttl)
        pace = self._measurements.pace / float(item.notes["pace"])
        load = tier.read_link.seconds(item.size) + decoded * pace * float(item.notes.get("coding", 0.0))
        if not math.isfinite(load + pace * lineage.total_seconds):
            raise ValueError("its costs are not numbers")
        match = Match(item, tier.name, stop, lineage, abs(load), abs(pace * lineage.total_seconds))
        if "bundles" not in item.notes:
            return match
        count, table = item.notes["bundles"]
        origins = [bundle_origin(item.description.origin, table, n) for n in range(1, min(count, 4096))]
        hits = tier.lookup(origins, item.description.operations)
        if not all(hits):
            return Rejection("evicted", stop, "a part of the result is gone")
        more = tuple(items[0] for items in hits)
        return match._replace(
            more=more, load_seconds=load + sum(tier.read_link.seconds(i.size) for i in more)
        )

    def _rank(self, finding: Finding, start: int) -> None:
        """The longest match wins, unless a shorter one, or the input itself, is clearly cheaper."""
        longest, *shorter = finding.matches = sorted(finding.matches, key=lambda m: (-m.stop, m.load_seconds))
        if self._settings.policy == "always" or longest.item.notes.get("whole"):
            return
        kept = max((op.index for op in self._job.ops[start : longest.stop] if op.always_stored), default=-1)
        rivals = [match for match in shorter if match.stop > kept]
        best = max(rivals, key=lambda match: match.covered_seconds - match.load_seconds, default=None)
        if best is None and kept >= 0:
            return
        if best and kept < 0 and best.covered_seconds < best.load_seconds:
            best = None
        recompute = longest.covered_seconds
        if best:
            recompute = best.load_seconds + max(0.0, recompute - best.covered_seconds)
        if not should_reuse(longest.load_seconds, 0.0, recompute + _TIE_SECONDS):
            finding.matches = shorter[shorter.index(best) :] if best else []
            finding.rejections.append(
                Rejection("cheaper-to-recompute", longest.stop, "", longest.load_seconds, recompute)
            )
