"""The clock and the thresholds that a run goes by. Tests pass others to `configure`."""

import time
from typing import NamedTuple

from cachemgr_estimator.rates import Link


class Clock:
    now = staticmethod(time.time)
    timer = staticmethod(time.perf_counter)
    processor = staticmethod(time.thread_time)


class Limits(NamedTuple):
    partition_weight: int = 8 * 1024**2
    """What one task holds in memory. It shapes results, so its default is part of the stored format."""
    bundle_bytes: int = 4 * 1024**2
    """A larger result is stored as several items."""
    costly_seconds: float = 200e-6
    """A step that takes this long for a record is stored record by record."""
    fork_seconds: float = 0.04
    spawn_seconds: float = 0.6
    always_pools: bool = False
    """Start workers even for tasks that are too short to repay them."""
    lease_seconds: float = 5.0
    """How long others wait for a holder that has died."""
    connect_seconds: float = 10.0
    redraw_seconds: float = 0.1
    disk: Link | None = None
    """The local cache's speed, in place of what is measured."""
