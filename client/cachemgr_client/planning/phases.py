"""Where a run's time goes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from cachemgr_client.limits import Clock


class Phases:
    """A run's wall time, by phase."""

    def __init__(self, clock: Clock) -> None:
        self._timer = clock.timer
        self.began, self.started = self._timer(), clock.now()
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @property
    def elapsed(self) -> float:
        return self._timer() - self.began

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        """A phase within another counts only once."""
        began, before = self._timer(), sum(self.seconds.values())
        try:
            yield
        finally:
            self.seconds[name] += max(0.0, self._timer() - began - (sum(self.seconds.values()) - before))

    def so_far(self) -> dict[str, float]:
        """What belongs to no phase counts as start-up."""
        rest = max(0.0, self.elapsed - sum(self.seconds.values()))
        return {**self.seconds, "start-up": self.seconds["start-up"] + rest}
