"""Reasons for work in any kind of job: the policy, and items that were turned down or have gone."""

from collections.abc import Sequence

from cachemgr.description import description_key, prefix_digests
from cachemgr.item import Departure
from cachemgr.run_record import Reason
from cachemgr_client.graph.stages import Scope
from cachemgr_client.storage.matcher import Finding, Rejection
from cachemgr_client.storage.session import Session
from cachemgr_estimator.units import format_duration

_DEPARTED = {
    "expired": "the output of {} had passed its ttl",
    "evicted": "the output of {} was evicted to make room",
    "damaged": "the stored output of {} was damaged",
}


def of_policy(session: Session) -> list[Reason]:
    return [] if session.policy.reads else [Reason("not-stored", "", f"the policy is {session.policy.name}")]


def label_of(scope: Scope) -> str:
    return next((step.label for step in reversed(scope.covers) if not step.kind.hidden), "")


def of_rejections(scope: Scope, findings: Sequence[Finding]) -> list[Reason | None]:
    """For each finding, the shortest item that would have saved work and was turned down."""
    chosen: list[Rejection | None] = []
    totals: dict[int, tuple[float, float]] = {}
    for finding in findings:
        longer = [each for each in finding.rejections if each.depth > finding.depth or not finding.matches]
        chosen.append(rejection := min(longer, key=lambda rejection: rejection.depth, default=None))
        if rejection:
            load, recompute = totals.get(rejection.depth, (0.0, 0.0))
            totals[rejection.depth] = (load + rejection.load_seconds, recompute + rejection.recompute_seconds)
    return [rejection and _reason(scope, rejection, *totals[rejection.depth]) for rejection in chosen]


def _reason(scope: Scope, rejection: Rejection, load: float, recompute: float) -> Reason:
    label = label_of(scope.first(rejection.depth))
    times = f"loading the output of {label} would take {format_duration(load)}"
    return Reason(
        rejection.kind, label, rejection.detail or f"{times}, recomputing it {format_duration(recompute)}"
    )


def departures(session: Session, scope: Scope, origins: Sequence[str]) -> list[Departure | None]:
    prefix = prefix_digests(scope.operations)[-1]
    keys = [description_key(origin, prefix) for origin in origins]
    found: dict[str, Departure] = {}
    for tier in session.tiers.by_name.values() if keys else ():
        found = tier.reading(lambda cache: cache.departures(keys), found) | found
    return [found.get(key) for key in keys]


def of_departure(departure: Departure, label: str) -> Reason:
    kind = departure.reason if departure.reason in _DEPARTED else "evicted"
    return Reason(kind, label, _DEPARTED[kind].format(label))
