"""A job that runs inside an operation or a cached function, whose result then depends on the job's.

The job's own work is unobserved, or the enclosing code would depend on the cache's files, and would miss
what only a worker reads. It is told instead.
"""

from collections.abc import Iterator
from typing import TypeVar

from cachemgr.cache import Memo
from cachemgr_client.runner.lineage import Lineage
from cachemgr_client.side_inputs import SideInputState, unobserved
from cachemgr_client.side_inputs.threads import current
from cachemgr_client.sources import Source
from cachemgr_client.sources.remote import is_url

T = TypeVar("T")


def tell_inputs(source: Source, memo: Memo | None) -> None:
    if current.watches():
        from cachemgr_client.side_inputs.recording import report

        url = next(filter(is_url, source.paths), None)
        files = SideInputState(memo).declared((path for path in source.paths if not is_url(path)), ())
        report(files, unstorable=url and f"it runs a job on {url}, which only that job can check")


def tell_lineage(lineage: Lineage) -> None:
    if current.watches():
        from cachemgr_client.side_inputs.process import pass_outward
        from cachemgr_client.side_inputs.recording import report

        report(
            pass_outward(lineage.side_inputs),
            (what for _, what in lineage.untracked),
            expires=lineage.expires,
            unstorable="it runs a job whose result could not be stored" if lineage.tainted else None,
        )


def unobserved_steps(steps: Iterator[T]) -> Iterator[T]:
    """What the consumer does between two steps stays observed."""
    while True:
        with unobserved():
            step = next(steps, None)
        if step is None:
            return
        yield step
