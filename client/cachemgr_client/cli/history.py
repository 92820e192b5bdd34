"""`cachemgr history`: importing runs that were recorded elsewhere, and how good predictions have been."""

import time
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cachemgr.errors import InputError
from cachemgr_client.cli.options import Dir, Json, Remote, Server, Token, apply_flags
from cachemgr_client.cli.output import print_json, print_table, tell
from cachemgr_client.cli.savings import Since
from cachemgr_estimator.units import format_duration, format_size

if TYPE_CHECKING:
    from cachemgr.run_record import RunRecord
    from cachemgr_estimator.imports.files import Reading
    from cachemgr_estimator.imports.records import PastRun
    from cachemgr_estimator.imports.table import Conventions

_LISTED = 20
_BATCH = 2000

Encoding = Annotated[str, typer.Option(metavar="NAME", help="The files' encoding.")]


class Decimal(StrEnum):
    point = "point"
    comma = "comma"


class Dates(StrEnum):
    day_first = "day-first"
    month_first = "month-first"


def register(app: typer.Typer) -> None:
    history = typer.Typer(help="Import past runs, and score predictions.", no_args_is_help=True)
    history.command("import")(import_runs)
    history.command()(accuracy)
    app.add_typer(history, name="history")


def read_files(files: list[Path], encoding: str, conventions: "Conventions | None" = None) -> "Reading":
    """Read past runs, and say on standard error where records were unreadable."""
    from cachemgr_estimator import read_runs

    try:
        "".encode(encoding)
    except LookupError:
        raise typer.BadParameter(f"{encoding!r} is not a text encoding", param_hint="--encoding") from None
    try:
        reading = read_runs(files, encoding=encoding, conventions=conventions)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    for record in reading.unreadable[:_LISTED]:
        tell(str(record))
    if len(reading.unreadable) > _LISTED:
        tell(f"{len(reading.unreadable) - _LISTED:,} more are unreadable; --json lists them all.")
    return reading


def import_runs(
    files: Annotated[
        list[Path], typer.Argument(help="Job summary logs, .jhist files, Spark event logs or CSV.")
    ],
    job: Annotated[str | None, typer.Option(metavar="NAME", help="The job of runs that name none.")] = None,
    encoding: Encoding = "utf-8",
    decimal: Annotated[Decimal | None, typer.Option(help="The decimal mark, where 1,234 is unclear.")] = None,
    dates: Annotated[Dates | None, typer.Option(help="The order, where 01/02/2024 is unclear.")] = None,
    json: Json = False,
    dir: Dir = None,
    remote: Remote = False,
    server: Server = None,
    token: Token = None,
) -> None:
    """Add runs from Hadoop's or Spark's logs, or from CSV, to the history. Importing twice adds nothing."""
    from cachemgr_client.cli.caches import open_cache
    from cachemgr_estimator.imports.table import Conventions

    settings = apply_flags(dir=dir, server=server, token=token)
    mark = {Decimal.point: ".", Decimal.comma: ",", None: None}[decimal]
    day_first = None if dates is None else dates is Dates.day_first
    reading = read_files(files, encoding, Conventions(job, mark, day_first))
    if not reading.runs:
        if json:
            print_json(_outcome(reading, [], 0))
        raise InputError(f"nothing was imported; unreadable records: {len(reading.unreadable):,}")
    cache = open_cache(settings, remote)
    # Runs without a time keep the order of their rows, a microsecond apart.
    first = time.time() - len(reading.runs) / 1e6
    records = [_record(run, job, first + index / 1e6) for index, run in enumerate(reading.runs)]
    since = min(run.started or 0 for run in reading.runs)
    known = {run.id: run for run in cache.runs(since=since - 1 if since else None)}
    fresh = [run for run in records if run.id not in known or _says_more(run, known[run.id])]
    added = sum(cache.record_runs(fresh[start : start + _BATCH]) for start in range(0, len(fresh), _BATCH))
    if json:
        print_json(_outcome(reading, records, added))
    else:
        _show_import(reading, records, added)


def _record(run: "PastRun", job: str | None, undated: float) -> "RunRecord":
    from cachemgr.run_record import RunRecord

    return RunRecord(
        id=run.id,
        job=run.job or job or run.id,
        started=undated if run.started is None else run.started,
        seconds=run.seconds,
        status=run.status,
        kind="imported",
        workers=run.workers,
        input_bytes=run.input_bytes,
        phases=run.phases,
        details={"dated": False} if run.started is None else {},
    )


def _says_more(new: "RunRecord", known: "RunRecord") -> bool:
    """A job's history replaces its summary, and a name replaces a bare id; never the other way."""
    gains_name = known.job == known.id != new.job
    return known.kind == "imported" and not known.phases and (bool(new.phases) or gains_name)


def _outcome(reading: "Reading", records: list["RunRecord"], added: int) -> dict[str, Any]:
    fields = ("id", "job", "status", "seconds", "input_bytes", "workers")
    return {
        "imported": added,
        "already_known": len(records) - added + reading.repeated,
        "unreadable": len(reading.unreadable),
        "problems": [asdict(record) for record in reading.unreadable],
        "runs": [
            {field: getattr(record, field) for field in fields} | {"started": run.started}
            for run, record in zip(reading.runs, records, strict=True)
        ],
    }


def _show_import(reading: "Reading", records: list["RunRecord"], added: int) -> None:
    known = len(records) - added + reading.repeated
    print(f"{added:,} imported, {known:,} already known, {len(reading.unreadable):,} unreadable\n")
    jobs: dict[str, list[RunRecord]] = {}
    for run in sorted(records, key=lambda run: run.started):
        jobs.setdefault(run.job, []).append(run)
    rows = [
        [
            name,
            len(runs),
            sum(run.status != "succeeded" for run in runs),
            f"{runs[-1].seconds:.3f} s",
            format_size(runs[-1].input_bytes) if runs[-1].input_bytes else "-",
            runs[-1].workers or "-",
        ]
        for name, runs in sorted(jobs.items(), key=lambda job: -len(job[1]))[:_LISTED]
    ]
    print_table(["Job", "Runs", "Failed or killed", "Latest", "Input", "Workers"], rows)
    if len(jobs) > _LISTED:
        print(f"and {len(jobs) - _LISTED:,} more jobs")
    if any(run.job == run.id for run in records):
        tell("Runs that name no job go by their ids. If they are runs of one job, pass --job NAME.")


def accuracy(
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Only this job.")] = None,
    since: Since = None,
    json: Json = False,
    dir: Dir = None,
    remote: Remote = False,
    server: Server = None,
    token: Token = None,
) -> None:
    """Compare each run's time with what was predicted before it began."""
    from cachemgr import forecasts
    from cachemgr_client.cli.caches import open_cache

    cache = open_cache(apply_flags(dir=dir, server=server, token=token), remote)
    with forecasts.bad_figures():
        answer = forecasts.accuracy(cache.runs(job=job, since=since))
    if json:
        print_json(answer)
    elif not answer["runs"]:
        print("No recorded run had a prediction yet. A job has one from its second run on.")
    else:
        groups = [("all", answer)]
        groups += [(f"from {basis}", errors) for basis, errors in answer["by_basis"].items() if basis]
        groups += [(f"job {name}", errors) for name, errors in answer["by_job"].items()]
        print_table(
            ["Predictions", "Runs", "MAPE", "RMSE", "Signed error", "In the 80% interval"],
            ([name, *_cells(errors)] for name, errors in groups),
        )


def _cells(errors: dict[str, Any]) -> list[object]:
    held = errors["within_interval"]
    return [
        errors["runs"],
        f"{errors['mape']:.1f}%",
        format_duration(errors["rmse"]),
        f"{errors['signed_error']:+.1f}%",
        "-" if held is None else f"{held:.0%}",
    ]
