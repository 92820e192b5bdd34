"""Dask draws from `random` as it gathers and sizes results, in its own threads and at no fixed moment."""

import importlib
import random

_DRAWERS = ("dask.sizeof", "distributed.comm.core", "distributed.scheduler", "distributed.utils_comm")


def give_dask_its_own_generator() -> None:
    """Or it would shift the numbers of a script, or of a step, that has seeded the shared one."""
    for name in _DRAWERS:
        names = vars(importlib.import_module(name))
        if names.get("random") is random:
            names["random"] = random.Random()
