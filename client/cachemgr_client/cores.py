"""How many cores this process can keep busy."""

import math
import os
from functools import cache

# Version 2 of control groups, and then version 1: the files that hold the quota and its period.
_QUOTA_FILES = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)


def usable_cores() -> int:
    """loky counts the same way, but importing it would double the time of a short run."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, quota_cores(_QUOTA_FILES) or cores)


@cache
def quota_cores(choices: tuple[tuple[str, ...], ...]) -> int | None:
    """A container's share of the processors, rounded up. None where it has no quota."""
    for paths in choices:
        try:
            quota, period = (int(word) for path in paths for word in _text(path).split())
        except (OSError, ValueError):
            continue
        return math.ceil(quota / period) if quota > 0 < period else None
    return None


def _text(path: str) -> str:
    with open(path, encoding="ascii") as file:
        return file.read()
