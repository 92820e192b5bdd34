"""What has been seen: by an observer, or while a memo was loading."""

from collections.abc import Iterable
from dataclasses import field
from typing import Any
from weakref import WeakSet

from cachemgr.item import SideInput
from cachemgr.quick_classes import quick_dataclass


@quick_dataclass(frozen=True)
class Observed:
    side_inputs: tuple[SideInput, ...] = ()
    untracked: tuple[str, ...] = ()
    """What was used and cannot be tracked, such as "a network call (api.example.com:443)"."""
    unstable: str | None = None
    """A side input that changed while the task ran, so that nothing may be stored."""
    expires: float | None = None
    unstorable: str | None = None


@quick_dataclass()
class Findings:
    digests: dict[tuple[str, str], str] = field(default_factory=dict)
    """By kind and name."""
    untracked: set[str] = field(default_factory=set)
    unstable: str | None = None
    expires: float | None = None
    unstorable: str | None = None

    def add(self, side_inputs: Iterable[SideInput]) -> None:
        for side in side_inputs:
            if self.digests.setdefault((side.kind, side.name), side.digest) != side.digest:
                self.unstable = self.unstable or side.name

    def merge(self, other: Observed) -> None:
        self.add(other.side_inputs)
        self.untracked.update(other.untracked)
        self.unstable = self.unstable or other.unstable
        self.unstorable = self.unstorable or other.unstorable
        if other.expires is not None:
            self.expires = other.expires if self.expires is None else min(self.expires, other.expires)

    def frozen(self) -> Observed:
        sides = tuple(SideInput(*key, digest) for key, digest in sorted(self.digests.copy().items()))
        return Observed(sides, tuple(sorted(self.untracked)), self.unstable, self.expires, self.unstorable)


class Loaded:
    """The record of one memo. It holds no reference to it, so that the memo can be collected."""

    def __init__(self, function: Any) -> None:
        self.code = getattr(function.__wrapped__, "__code__", None)
        self.findings = Findings()
        self.counters = (0, 0)
        """Hits and misses as an observer last left them. Any other miss went unseen."""
        self.users: list[None] = []
        """An element for each observer now entered: appending and popping are atomic."""
        self.abandoned = False
        """A call that timed out was loading it, and may fill it unobserved."""
        self.waits = 0
        """How often an observer has waited to see its function start."""
        self.peers: WeakSet[Any] = WeakSet()
        """The memos reached together with this one, which may hold what was built from it."""
