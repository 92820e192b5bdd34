"""A job or a call inside a step or a cached function, whose result then depends on the inner one's.

The inner work is unobserved, or the enclosing code would depend on the cache's files, and would miss what
only a worker reads, or what a hit stands for. It is told instead.
"""

from collections.abc import Iterable

from cachemgr.item import SideInput
from cachemgr_client.data.provenance import Provenance
from cachemgr_client.graph.compile import Job
from cachemgr_client.side_inputs import SideInputState
from cachemgr_client.side_inputs.threads import current
from cachemgr_client.sources.remote import is_url
from cachemgr_client.storage.session import Session


def tell_inputs(job: Job, session: Session) -> None:
    if current.watches():
        from cachemgr_client.side_inputs.recording import report

        paths = [path for step in job.readers if step.source for path in step.source.paths]
        url = next(filter(is_url, paths), None)
        files = SideInputState(session.memo).declared((path for path in paths if not is_url(path)), ())
        report(files, unstorable=url and f"it runs a job on {url}, which only that job can check")


def tell_provenance(
    job: Job, provenance: Provenance, files: Iterable[SideInput] = (), unstorable: str | None = None
) -> None:
    if current.watches():
        from cachemgr_client.side_inputs.process import pass_outward
        from cachemgr_client.side_inputs.recording import report

        report(
            (*pass_outward(provenance.side_inputs), *files),
            (what for id, what in provenance.untracked if not job.steps[id].accepts_untracked),
            expires=provenance.expires,
            unstorable=unstorable
            or ("it uses a result that could not be stored" if provenance.tainted else None),
        )
