"""Measured speeds: of a tier, and of an operation."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_NEWEST_WEIGHT = 1 / 3
# Below this, a transfer's time says more about latency than about bandwidth.
_BULK_BYTES = 128 * 1024
_LEAST_SETUP_SECONDS = 0.02


def _blend(old: float, new: float) -> float:
    return old + _NEWEST_WEIGHT * (new - old)


class Link(NamedTuple):
    """The time to move bytes to or from a tier."""

    latency: float
    seconds_per_byte: float
    measured: bool = False
    """False while the bandwidth is only assumed, so that the first measurement replaces it."""

    def seconds(self, size: int) -> float:
        return self.latency + size * self.seconds_per_byte

    def after(self, size: int, seconds: float) -> "Link":
        """This link, updated by one transfer. One stall can at most quadruple a sample."""
        if size < _BULK_BYTES:
            latency = _blend(self.latency, min(seconds, 4 * self.latency))
            return Link(latency, self.seconds_per_byte, self.measured)
        rate = max(seconds - self.latency, seconds / 2) / size
        if self.measured:
            rate = _blend(self.seconds_per_byte, min(rate, 4 * self.seconds_per_byte))
        return Link(self.latency, rate, measured=True)


ASSUMED_DISK = Link(latency=0.0003, seconds_per_byte=1 / 500e6)
ASSUMED_NETWORK = Link(latency=0.003, seconds_per_byte=1 / 12.5e6)


@dataclass
class Work:
    """What one operation did. Sums of these are kept, and rates are their quotients."""

    seconds: float = 0.0
    records_in: float = 0.0
    """For the reader, bytes."""
    records_out: float = 0.0
    coding_seconds: float = 0.0
    """Encoding its output for the next task."""
    recording_seconds: float = 0.0
    """What encoding all of its output for the cache took, or would have, in the middle of a stage."""
    bytes_out: float = 0.0
    splits: float = 0.0
    merge_seconds: float = 0.0
    """Merging the splits' outputs, for an operation that needs all of them."""
    merged_bytes: float = 0.0
    firsts: float = 0.0
    """How many splits were the first in their process, where they may have had a model to load."""
    first_seconds: float = 0.0
    first_records: float = 0.0
    weight_out: float = 0.0
    """What its encoded output takes in memory, which decides how a merge is divided."""

    def mark_first(self) -> None:
        self.firsts, self.first_seconds, self.first_records = 1, self.seconds, self.records_in

    def add(self, other: "Work", weight: float = 1.0) -> None:
        own = vars(self)
        for name, value in vars(other).items():
            own[name] += weight * value

    def scaled_to(self, records_in: float) -> "Work":
        """The work that so many records would take."""
        scaled = Work()
        scaled.add(self, records_in / self.records_in if self.records_in else 0.0)
        return scaled

    def after(self, newer: "Work") -> "Work":
        """A moving average of the rates, in which a run counts by its share of the records."""
        blended = Work()
        blended.add(self, 1 - _NEWEST_WEIGHT * min(1.0, newer.records_in / max(self.records_in, 1.0)))
        blended.add(newer, _NEWEST_WEIGHT)
        return blended

    def without_setup(self, known: float) -> tuple["Work", float]:
        """The steady work, and what a process pays once. With only first splits, `known` has to do."""
        if not self.firsts:
            return self, known
        setup = min(known, 0.9 * self.first_seconds / self.firsts)
        if (later := self.records_in - self.first_records) > 0:
            steady = self.first_records * (self.seconds - self.first_seconds) / later
            setup = (self.first_seconds - steady) / self.firsts
            if setup < _LEAST_SETUP_SECONDS or self.first_seconds < 1.5 * steady:
                return self, 0.0
        return replace(self, seconds=self.seconds - setup * self.firsts), setup


class Growth(NamedTuple):
    """How many records a merge leaves: a power of the records in, as the words of a text are (Heaps' law)."""

    records_in: float = 1.0
    records_out: float = 1.0
    exponent: float = 1.0

    @classmethod
    def through(cls, few: tuple[float, float], many: tuple[float, float]) -> "Growth":
        """Each point is (records in, records out). Where the two are too close, one record gives one."""
        if many[0] < 1.5 * few[0] or min(few) <= 0:
            few = (1.0, 1.0)
        if many[0] <= few[0] or many[1] <= 0:
            return cls()
        exponent = math.log(many[1] / few[1]) / math.log(many[0] / few[0])
        return cls(*many, min(max(exponent, 0.0), 1.0))

    def at(self, records_in: float) -> float:
        return self.records_out * math.pow(records_in / self.records_in, self.exponent) if records_in else 0.0


def extrapolated(quarter: float, half: float, whole: float, factor: float) -> float:
    """The output of `factor` times a sample, given that of a quarter of it, a half and the whole.

    Each doubling loses some share to repeats. For words that share stays put; for keys drawn from a fixed
    set it doubles, until nothing is new. The sample's two doublings say which it is.
    """
    if min(quarter, half, whole) <= 0:
        return whole * factor
    earlier, lost = (min(max(1 - math.log2(b / a), 0.0), 1.0) for a, b in ((quarter, half), (half, whole)))
    rise = min(max(lost / earlier, 1.0), 2.0) if earlier else 1.0
    doublings = math.log2(factor)
    if doublings < 0:
        return whole * math.pow(factor, 1 - lost)
    while doublings > 0:
        lost = min(1 - (1 - lost) ** rise, 1.0)
        whole *= math.pow(2, (1 - lost) * min(doublings, 1.0))
        doublings -= 1
    return whole


@dataclass(frozen=True)
class Rates:
    """All that is known of an operation's cost."""

    work: Work = field(default_factory=Work)
    setup_seconds: float = 0.0
    """Paid once in each process."""
    growth: Growth = field(default_factory=Growth)
    sampled: bool = False
    changes: str | None = None
    """The captured variable that it changes, which confines it to one process."""
    live: bool = False
    """Its output cannot be encoded, and so cannot come back from a worker."""
    cutting_seconds: float = 0.0
    """From a sample: cutting a record of its merged result into parts. A run counts that as merging."""

    def after(self, work: Work) -> "Rates":
        """A run's figures replace a sample's, and are averaged with earlier runs'."""
        work, setup = work.without_setup(self.setup_seconds)
        if self.sampled or not self.work.records_in:
            return Rates(work, setup, self.growth)
        return Rates(self.work.after(work), _blend(self.setup_seconds, setup), self.growth)
