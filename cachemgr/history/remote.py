"""The run history of a server, from a client."""

from collections.abc import Iterable, Iterator
from typing import Any

from cachemgr.records import pack, run_from_dict, run_to_dict
from cachemgr.run_record import RunRecord
from cachemgr.transport import Transport

# A value takes a byte or more, so a request of this size is within the server's limit on values.
_REQUEST_BYTES = 512 * 1024
# A server that has just been upgraded first catalogs its history.
_PATIENCE_SECONDS = 600.0


def request_batches(runs: Iterable[RunRecord]) -> Iterator[list[dict[str, Any]]]:
    """The runs as a server may see them, divided among requests."""
    batch: list[dict[str, Any]] = []
    size = 0
    for run in runs:
        fields = run_to_dict(run.shareable())
        length = len(pack(fields))
        if batch and size + length > _REQUEST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(fields)
        size += length
    if batch:
        yield batch


def runs_with_id(transport: Transport, start: str, job: str | None, writer: str | None) -> list[RunRecord]:
    """The first runs of `Catalog.with_id`."""
    transport.call("GET", "/healthz")  # A silent server is found out by a quick request first.
    query = {"id": start, "job": job, "writer": writer}
    answer = transport.call("GET", "/v1/runs", query=query, patience=_PATIENCE_SECONDS)
    with transport.understanding():
        # A server of the first release knows no `id`, and gives its latest runs.
        return [run for run in map(run_from_dict, answer["runs"]) if run.id.startswith(start)]
