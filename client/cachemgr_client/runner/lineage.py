"""What a result inherits from all that it was built from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from cachemgr.item import Item, SideInput
from cachemgr_client.runner.pieces import Piece


@dataclass(slots=True)
class Lineage:
    seconds: dict[int, float] = field(default_factory=dict)
    """Compute time, by the index of the operation."""
    side_inputs: frozenset[SideInput] = frozenset()
    expires: float | None = None
    untracked: frozenset[tuple[int, str]] = frozenset()
    """An operation's index, and something that it used which cannot be tracked."""
    skipped: int = 0
    tainted: bool = False
    """Its description does not determine it, so nothing built from it may be stored."""

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    def add(self, other: "Lineage") -> None:
        for index, seconds in other.seconds.items():
            self.seconds[index] = self.seconds.get(index, 0.0) + seconds
        if not other.side_inputs <= self.side_inputs:
            self.side_inputs |= other.side_inputs
        self.expire_by(other.expires)
        self.untracked |= other.untracked
        self.skipped += other.skipped
        self.tainted |= other.tainted

    def expire_by(self, moment: float | None) -> None:
        if moment is not None and (self.expires is None or moment < self.expires):
            self.expires = moment

    @classmethod
    def joined(cls, lineages: Iterable["Lineage"]) -> "Lineage":
        joined, side_inputs = cls(), set[SideInput]()
        for each in lineages:
            side_inputs |= each.side_inputs
            joined.add(
                cls(each.seconds, frozenset(), each.expires, each.untracked, each.skipped, each.tainted)
            )
        joined.side_inputs = frozenset(side_inputs)
        return joined

    def notes(self, start: int, stop: int) -> dict[str, Any]:
        """What an item's own fields do not hold. Indexes count from the description's first operation."""
        notes: dict[str, Any] = {"seconds": [self.seconds.get(index, 0.0) for index in range(start, stop)]}
        notes["observed"] = 2
        if self.untracked:
            notes["untracked"] = [[index - start, what] for index, what in sorted(self.untracked)]
        if self.skipped:
            notes["skipped"] = self.skipped
        return notes

    @classmethod
    def of(cls, item: Item, start: int) -> "Lineage":
        count = len(item.description.operations)
        return cls(
            dict(enumerate(map(float, item.notes["seconds"][:count]), start)),
            frozenset(item.side_inputs),
            item.expires,
            frozenset((start + at % count, str(what)) for at, what in item.notes.get("untracked", ())),
            int(item.notes.get("skipped", 0)),
        )


@dataclass(slots=True)
class Table:
    """The result of a description."""

    pieces: list[Piece]
    lineage: Lineage
