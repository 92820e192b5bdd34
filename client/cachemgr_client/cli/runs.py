"""`runs` and `explain`: past runs, and why one did what it did."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from cachemgr.errors import InputError
from cachemgr_client.cli.options import Dir, Json, Remote, Server, Token, apply_flags
from cachemgr_client.cli.output import print_json, print_table, tell
from cachemgr_client.printable import printable
from cachemgr_estimator.units import format_duration

if TYPE_CHECKING:
    from cachemgr.run_record import RunRecord
    from cachemgr_client.settings import Settings

JobFilter = Annotated[str | None, typer.Option("--job", help="Only runs of this job.")]
WriterFilter = Annotated[str | None, typer.Option("--writer", help="Only runs of this writer.")]


def runs(
    job: JobFilter = None,
    writer: WriterFilter = None,
    limit: Annotated[int, typer.Option(min=1, help="How many runs to list.")] = 20,
    as_json: Json = False,
    remote: Remote = False,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """List past runs, newest first."""
    from cachemgr_client.cli.caches import open_cache

    cache = open_cache(apply_flags(dir=directory, server=server, token=token), remote)
    records = cache.runs(job=job, writer=writer, limit=limit)
    if as_json:
        print_json([_described(record) for record in records])
    elif records:
        header = ["run", "started", "job", "status", "splits reused", "time", "saved", "writer"]
        width = len(header) if any(record.writer for record in records) else -1
        print_table(header[:width], [_row(record)[:width] for record in records])
    else:
        tell("No runs are recorded.")


def _described(record: "RunRecord") -> dict[str, object]:
    from cachemgr_client.report import Report

    return Report.of(record).to_dict() | {"started": record.started, "writer": record.writer}


def _row(record: "RunRecord") -> list[str]:
    exact, subset, computed = record.reuse
    return [
        record.id if record.kind == "imported" else record.id[:8],
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.started)),
        record.job,
        record.status,
        f"{exact + subset} of {exact + subset + computed}" if any(record.reuse) else "",
        format_duration(record.seconds),
        format_duration(record.saved_seconds),
        record.writer,
    ]


def explain(
    run: Annotated[str | None, typer.Argument(help="The start of a run's id. Default: the latest.")] = None,
    job: JobFilter = None,
    writer: WriterFilter = None,
    as_json: Json = False,
    remote: Remote = False,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """Say why a run did what it did."""
    from cachemgr_client.report import Report

    record = _find(apply_flags(dir=directory, server=server, token=token), remote, run, job, writer)
    if as_json:
        print_json(_described(record))
        return
    print(Report.of(record))
    if phases := ", ".join(f"{name} {format_duration(t)}" for name, t in record.phases.items()):
        print(f"  phases: {printable(phases)}")
    if record.writer:
        print(f"  writer: {printable(record.writer)}")


def _find(
    settings: "Settings", remote: bool, run: str | None, job: str | None, writer: str | None
) -> "RunRecord":
    """The run whose id starts with `run`, or else the latest of a job that is called so."""
    from cachemgr_client.cli.caches import open_cache

    found = _with_id(settings, remote, run, job, writer) if run else []
    if len(found) > 1 and found[0].id != run:
        raise InputError(f"the ids of several runs start with {run!r}: give more of it")
    if not found and (not run or job in (None, run)):
        found = open_cache(settings, remote).runs(job=run or job, writer=writer, limit=1)
    if not found:
        raise InputError(f"no run is called {run!r}: see `cachemgr runs`" if run else "no runs are recorded")
    return found[0]


def _with_id(
    settings: "Settings", remote: bool, start: str, job: str | None, writer: str | None
) -> list["RunRecord"]:
    from cachemgr.history.selection import RunSelection
    from cachemgr_client.cli.caches import open_local, open_server

    if remote:
        from cachemgr.history.remote import runs_with_id

        return runs_with_id(open_server(settings).transport, start, job, writer)
    return open_local(settings).history.catalog.with_id(start, RunSelection(job, writer), limit=2)


def register(app: typer.Typer) -> None:
    app.command()(explain)
    app.command()(runs)
