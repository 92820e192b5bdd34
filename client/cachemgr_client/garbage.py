"""Batches of records and merged tables are many objects and little garbage, so they are collected seldom."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

IN_DRIVER = (10_000, 10, 10)
"""No higher, since the cycles that a step leaves may hold large arrays."""
IN_WORKER = (50_000, 20, 20)
"""Also for a merge in the driver, a fifth of which would otherwise go on looking for garbage."""


@contextmanager
def collecting_seldom(thresholds: tuple[int, int, int] = IN_DRIVER) -> Iterator[None]:
    """Of several threads, only the one that raised the thresholds puts them back. 0 means never."""
    before = gc.get_threshold()
    if raises := 0 < before[0] < thresholds[0]:
        gc.set_threshold(*thresholds)
    try:
        yield
    finally:
        if raises and gc.get_threshold()[0] == thresholds[0]:
            gc.set_threshold(*before)
