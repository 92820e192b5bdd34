"""Import the modules that compute while a scan's threads hash, where it is likely to find work."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cachemgr_client.graph.checks import Inputs
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.storage.hints import Hints

_LEAST_BYTES = 32 * 1024**2


@contextmanager
def head_start(hints: Hints, job: str, inputs: Inputs) -> Iterator[None]:
    """Work is likely when the size of the input is not what it last was."""
    size, name = sum(file.size for files in inputs.values() for file in files), ("input size", job)
    if size < _LEAST_BYTES or hints.recall([name]) == [size]:
        yield
        return
    thread = threading.Thread(target=_import_scheduler)
    thread.start()
    try:
        yield
    finally:
        thread.join()  # a fork may follow
    hints.remember({name: size})


def _import_scheduler() -> None:
    with unobserved(), suppress(Exception):  # the run will meet it again
        importlib.import_module("cachemgr_client.scheduler.start")
