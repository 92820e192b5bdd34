"""Imports and batches of records make many objects and little garbage, so collecting seldom is quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# No higher, since the cycles that a step leaves may hold large arrays.
_THRESHOLD = 10_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Of several threads, only the one that raised the threshold puts it back. 0 means never."""
    before = gc.get_threshold()
    if raises := 0 < before[0] < _THRESHOLD:
        gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        if raises and gc.get_threshold()[0] == _THRESHOLD:
            gc.set_threshold(before[0])
