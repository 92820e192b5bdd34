"""Whether a step is costly enough for rows, judged from single calls."""

import sys
import time
from typing import NamedTuple

_COSTLY_CALLS, _CHEAP_CALLS = 3, 2
# A lone call must be this many times over the limit, since it may have had something to import.
_LONE_CALL_FACTOR = 4
_CALL_PER_ROW_COST = 5


class Switches(NamedTuple):
    """How often this thread has given up its core, how often it has lost it, and its processor time."""

    waits: int
    forced: int
    processor: float


def context_switches() -> Switches:
    if sys.platform != "linux":
        return Switches(0, 0, 0.0)
    import resource

    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return Switches(usage.ru_nvcsw, usage.ru_nivcsw, time.thread_time())


class Timing:
    """The very first call may load a model, and any may be descheduled, so several must agree."""

    def __init__(self, costly_seconds: float) -> None:
        self._limit = costly_seconds
        self._slow: list[float] = []
        self._quick = 0
        self.hopeless = False
        """Its records have no keys, or its answers cannot be encoded."""

    @property
    def cheap(self) -> bool:
        return self.hopeless or self._quick >= _CHEAP_CALLS

    @property
    def costly(self) -> bool:
        return not self.cheap and len(self._slow) >= _COSTLY_CALLS

    @property
    def seems_costly(self) -> bool:
        """For when there are no more records to try."""
        slow = len(self._slow) > 1 or max(self._slow, default=0.0) > _LONE_CALL_FACTOR * self._limit
        return self.costly or (slow and not (self._quick or self.hopeless))

    def call(self, seconds: float, row_seconds: float, before: Switches) -> None:
        """`row_seconds` went into the call's key and its answer's encoding, which at first need imports."""
        after, warm = context_switches(), bool(self._slow or self._quick)
        # On a busy machine, a call that neither waited nor worked may still have lost its core for a while.
        if after.forced > before.forced and after.waits == before.waits:
            seconds, row_seconds = min(seconds, after.processor - before.processor - row_seconds), 0.0
        if seconds < self._limit or (warm and seconds < _CALL_PER_ROW_COST * row_seconds):
            self._quick += not self.costly
        elif not self.costly:
            self._slow.append(seconds)

    def take_as_cheap(self) -> None:
        if not (self._slow or self._quick):
            self._quick = _CHEAP_CALLS

    def batch(self, seconds: float, records: int) -> None:
        """A step that was cheap at first is judged again once a whole batch has been slow."""
        if records > _COSTLY_CALLS and seconds > records * self._limit:
            self._slow, self._quick = [], 0
