"""Whether something stored is still right. Items and rows go by the same rules."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachemgr.item import SideInput
from cachemgr_client.data.provenance import Provenance, earliest
from cachemgr_client.graph.step import Step
from cachemgr_client.side_inputs import SideInputState, probes
from cachemgr_client.storage.session import Session


class Objection(NamedTuple):
    kind: str
    """The reason that a report gives."""
    detail: str


class Validity:
    """It looks at each side input once, so that all the lookups of a run or a call agree."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.world = SideInputState(session.memo)
        self._refreshed: set[str] = set()

    def to_side_inputs(self, side_inputs: Iterable[SideInput]) -> Objection | None:
        side_inputs = tuple(side_inputs)
        for side in side_inputs:
            if (
                side.kind == probes.FORGOTTEN
                and (table := side.name.partition("/")[0]) not in self._refreshed
            ):
                self._session.forgetting.refresh(table)
                self._refreshed.add(table)
        changed = self.world.first_changed(side_inputs)
        if changed is None:
            return None
        if changed.kind == probes.FORGOTTEN:
            return Objection("side-input-changed", "an answer of a cached function was forgotten")
        written = " was written by the step, and has changed or gone" * (changed.kind == "written")
        return Objection("side-input-changed", changed.name + written)

    def to_pickles(self, pickled: bool, foreign: bool) -> Objection | None:
        if pickled and foreign and not self._session.settings.allow_pickle:
            return Objection("not-stored", "the shared item is pickled, and allow_pickle is off")
        return None

    def to_untracked(self, steps: Sequence[Step], untracked: Iterable[tuple[int, str]]) -> Objection | None:
        for id, what in sorted(untracked):
            step = next(step for step in steps if step.id == id)
            if not step.accepts_untracked:
                return Objection(
                    "undeclared", f"{step.label} uses {what}, and declares no keep, ttl or version"
                )
        return None

    def to_age(
        self, steps: Sequence[Step], provenance: Provenance, ttl: float | None, keep: bool
    ) -> Objection | None:
        """`ttl` is the one that it was stored under. A shorter one counts from its birth, and is entered."""
        own, born = own_ttl(steps), provenance.born or 0.0
        general = None if keep else self._session.settings.ttl
        shortest = earliest(own, general)
        if shortest is None or (ttl is not None and ttl <= shortest):
            return None
        if born + shortest <= self._session.clock.now():
            return Objection("expired", "the item is older than the ttl")
        provenance.expires = earliest(provenance.expires, None if own is None else born + own)
        return None


def own_ttl(steps: Iterable[Step]) -> float | None:
    return min((step.options.ttl for step in steps if step.options.ttl is not None), default=None)
