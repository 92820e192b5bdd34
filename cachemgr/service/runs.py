"""Routes for the run history."""

from dataclasses import replace
from typing import Annotated

from fastapi import Query, Request, Response

from cachemgr.history.selection import RunSelection, start_of
from cachemgr.records import run_to_dict
from cachemgr.run_record import MAX_RUNS
from cachemgr.service.access import Reader, Served, Writer
from cachemgr.service.negotiation import new_router, reply
from cachemgr.service.schemas import NewRuns, Runs, Since

router = new_router()


@router.post("/v1/runs", response_model=dict[str, int])
def record_runs(request: Request, body: NewRuns, manager: Served, caller: Writer) -> Response:
    """Add runs, replacing those with the same id. Gives how many were `new`. No error's message is kept."""
    new = manager.record_runs([replace(run.shareable(), writer=caller.name) for run in body.runs])
    return reply(request, {"new": new})


@router.get("/v1/runs", response_model=Runs)
def list_runs(
    request: Request,
    manager: Served,
    _: Reader,
    job: str | None = None,
    writer: str | None = None,
    since: Since = None,
    id: Annotated[str | None, Query(description="The start of an id.")] = None,
    limit: Annotated[int, Query(ge=0, le=MAX_RUNS)] = 100,
) -> Response:
    """Newest first, or with `id` in the order of their ids."""
    start = None if since is None else start_of(since)
    if id is None:
        runs = manager.runs(job=job, writer=writer, since=start, limit=limit)
    else:
        runs = manager.history.catalog.with_id(id, RunSelection(job, writer, start), limit)
    # A server may be serving its host's own cache, whose runs have their messages.
    return reply(request, {"runs": [run_to_dict(run.shareable()) for run in runs]})
