"""A result, and what it inherits from all that it was built from."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import field, replace
from typing import Any, NamedTuple

from cachemgr.item import SideInput
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.pieces import Piece

MOST_FAILURES = 100


class Cost(NamedTuple):
    """What one step did towards a result, in this run or an earlier one."""

    seconds: float = 0.0
    records: int = 0
    failed: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self[0] + other[0], self[1] + other[1], self[2] + other[2])


class Skipped(NamedTuple):
    """A record that `on_error="skip"` left out. Its line is found late, since a split may move."""

    step: int
    split: str
    """The origin of its split, where that is known."""
    place: int
    """Its number in the split, or `~n` for a record at or after number n."""
    error: str


@quick_dataclass(slots=True)
class Provenance:
    costs: dict[int, Cost] = field(default_factory=dict)
    """By the id of the step."""
    side_inputs: frozenset[SideInput] = frozenset()
    expires: float | None = None
    """By the ttl of a step. The general one is applied to each item as it is stored."""
    born: float | None = None
    """When its oldest part was computed, from which a ttl that is declared later counts."""
    untracked: frozenset[tuple[int, str]] = frozenset()
    """A step, and something that it used which cannot be tracked."""
    skipped: tuple[Skipped, ...] = ()
    tainted: bool = False
    """Its description does not determine it, so nothing built from it may be stored."""

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.costs.values())

    def spend(self, step: int, cost: Cost) -> None:
        self.costs[step] = self.costs[step].plus(cost) if step in self.costs else cost

    def add(self, other: "Provenance", *, side_inputs: bool = True) -> "Provenance":
        for step, cost in other.costs.items():
            self.spend(step, cost)
        if side_inputs and not other.side_inputs <= self.side_inputs:
            self.side_inputs |= other.side_inputs
        self.expires, self.born = earliest(self.expires, other.expires), earliest(self.born, other.born)
        self.untracked |= other.untracked
        if other.skipped and len(self.skipped) < MOST_FAILURES:
            self.skipped = (*self.skipped, *other.skipped)[:MOST_FAILURES]
        self.tainted |= other.tainted
        return self

    def in_part(self, share: float, steps: Container[int]) -> "Provenance":
        """No saving is claimed for the records that a limit did not want from these steps."""
        scaled = {
            id: Cost(cost.seconds * share, round(cost.records * share), round(cost.failed * share))
            for id, cost in self.costs.items()
            if id in steps
        }
        return replace(self, costs=self.costs | scaled)

    @classmethod
    def joined(cls, parts: Iterable["Provenance"]) -> "Provenance":
        """Of results that were computed apart."""
        joined, side_inputs = cls(), set[SideInput]()
        for each in parts:
            side_inputs |= each.side_inputs
            joined.add(each, side_inputs=False)
        joined.side_inputs = frozenset(side_inputs)
        return joined

    @classmethod
    def overlaid(cls, parts: Iterable["Provenance"]) -> "Provenance":
        """Of results that may share earlier steps, which ran once for all of them."""
        parts = list(parts)
        overlaid = cls.joined(parts)
        overlaid.costs = greatest(each.costs for each in parts)
        overlaid.skipped = tuple(dict.fromkeys(overlaid.skipped))
        return overlaid


@quick_dataclass(slots=True)
class Result:
    pieces: list[Piece]
    provenance: Provenance = field(default_factory=Provenance)
    facts: dict[str, Any] = field(default_factory=dict)
    """A little plain data that the driver needs without reading the pieces, such as a side's fields."""

    @property
    def length(self) -> int:
        return sum(piece.length for piece in self.pieces)

    @property
    def records(self) -> int:
        return sum(piece.records for piece in self.pieces)


def earliest(one: float | None, other: float | None) -> float | None:
    return other if one is None or (other is not None and other < one) else one


def greatest(tables: Iterable[Mapping[int, Cost]]) -> dict[int, Cost]:
    found: dict[int, Cost] = {}
    for costs in tables:
        for key, cost in costs.items():
            known = found.get(key, cost)
            found[key] = Cost(max(known[0], cost[0]), max(known[1], cost[1]), max(known[2], cost[2]))
    return found
