"""`run` and `plan`: a job named as `file.py:variable`."""

import os
import sys
from typing import Annotated, Any

import typer

from cachemgr.errors import InputError
from cachemgr_client.cli.options import Dir, Json, MaxSize, Server, Token, apply_flags
from cachemgr_client.cli.output import print_json, tell

JobName = Annotated[
    str,
    typer.Argument(
        metavar="JOB", help="file.py:variable, naming a Dataset, a lazy write, or a list of them."
    ),
]
Name = Annotated[str | None, typer.Option("--job", help="The name that history and reports go by.")]
Workers = Annotated[int | None, typer.Option(help="Worker processes. Default: the usable cores.")]
Engine = Annotated[str | None, typer.Option(help="local, dask, or a scheduler's address.")]
Policy = Annotated[str | None, typer.Option(help="auto, always, refresh or off.")]
AllowPickle = Annotated[bool | None, typer.Option(help="Exchange pickled items with the server.")]


def load_job(name: str) -> list[Any]:
    """The file runs as a module, with its folder on the path as a script has it."""
    import importlib.machinery
    import importlib.util

    from cachemgr_client.api.dataset import Dataset, Write

    path, _, variable = name.rpartition(":")
    if not (path and variable.isidentifier()):
        raise typer.BadParameter(f"{name!r} is not of the form file.py:variable", param_hint="JOB")
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file")
    stem = os.path.splitext(os.path.basename(path))[0]
    module_name = stem if stem.isidentifier() and stem not in sys.modules else "__cachemgr_job__"
    loader = importlib.machinery.SourceFileLoader(module_name, os.path.abspath(path))
    spec = importlib.util.spec_from_file_location(module_name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, os.path.dirname(loader.path))
    sys.argv = [path]
    # From the source: bytecode is trusted by size and whole seconds, and would miss a quick edit.
    exec(loader.source_to_code(loader.get_data(loader.path), loader.path), vars(module))
    job = getattr(module, variable, None)
    outputs = list(job) if isinstance(job, list | tuple) and not isinstance(job, Write) else [job]
    if not (outputs and all(isinstance(each, Dataset | Write) for each in outputs)):
        found = [name for name, value in vars(module).items() if isinstance(value, Dataset)]
        what = f"a {type(job).__name__}, not a Dataset" if hasattr(module, variable) else "not defined"
        raise InputError(f"{variable} in {path} is {what}. Its Datasets: {', '.join(found) or 'none'}")
    return outputs


def with_output(outputs: list[Any], path: str | None) -> list[Any]:
    """The job's outputs, with its one dataset written to `path`, in the format that the name says."""
    from cachemgr_client.api.dataset import Dataset

    datasets = [each for each in outputs if isinstance(each, Dataset)]
    if path is None:
        return outputs
    if len(datasets) != 1:
        raise InputError(
            f"--output needs a job with one dataset, not {len(datasets)}. Use write_...(lazy=True)"
        )
    suffixes, [dataset] = path.rstrip("/").lower().split(".")[-2:], datasets
    table = (
        dataset.write_parquet
        if "parquet" in suffixes[1:]
        else dataset.write_csv
        if {"csv", "tsv"} & {*suffixes}
        else None
    )
    return [(table or dataset.write_jsonl)(path, lazy=True) if each is dataset else each for each in outputs]


def prepared_job(name: str, /, **flags: Any) -> list[Any]:
    """Flags hold while the file runs, and win over what it configures."""
    from contextlib import redirect_stdout

    apply_flags(**flags)
    with redirect_stdout(sys.stderr):
        outputs = load_job(name)
    apply_flags(**flags)
    return outputs


def run(
    job: JobName,
    output: Annotated[str | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Give the report as JSON.")] = False,
    name: Name = None,
    workers: Workers = None,
    engine: Engine = None,
    policy: Policy = None,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
    max_size: MaxSize = None,
    ttl: Annotated[str | None, typer.Option(help="How long this run's items live, such as 7d.")] = None,
    strict: Annotated[bool | None, typer.Option(help="Fail where an operation cannot be cached.")] = None,
    allow_pickle: AllowPickle = None,
    progress: Annotated[bool | None, typer.Option(help="Show a progress bar.")] = None,
) -> None:
    """Run a job. Its records go to standard output as JSON Lines, and its report to standard error."""
    import json

    from cachemgr_client.api.dataset import run as run_outputs
    from cachemgr_client.latest import last_report

    outputs = prepared_job(
        job,
        job=name,
        workers=workers,
        engine=engine,
        policy=policy,
        dir=directory,
        server=server,
        token=token,
        max_size=max_size,
        ttl=ttl,
        strict=strict,
        allow_pickle=allow_pickle,
        progress=progress,
    )
    if output is None:
        _print_records(outputs)
    else:
        run_outputs(*with_output(outputs, output))
    if report := last_report():
        tell(json.dumps(report.to_dict()) if as_json else str(report))


def _print_records(outputs: list[Any]) -> None:
    """What the job itself prints goes to standard error, in workers too, so the records stay clean."""
    from contextlib import closing
    from itertools import islice

    from cachemgr_client.api import dataset
    from cachemgr_client.outputs import json_lines

    sys.stdout.flush()
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    streams = len(outputs) == 1 and isinstance(outputs[0], dataset.Dataset)
    records: Any = iter(outputs[0]) if streams else (r for each in dataset.run(*outputs) for r in each or ())
    with results, closing(records):
        while batch := list(islice(records, 256)):
            results.write(json_lines(batch))


def plan(
    job: JobName,
    sample: Annotated[bool, typer.Option("--sample", help="Time unmeasured operations on a sample.")] = False,
    as_json: Json = False,
    name: Name = None,
    workers: Workers = None,
    engine: Engine = None,
    policy: Policy = None,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
    max_size: MaxSize = None,
    allow_pickle: AllowPickle = None,
) -> None:
    """Say what a run would reuse, why not the rest, and how long it would take."""
    from contextlib import redirect_stdout

    from cachemgr_client.api.dataset import plan as plan_outputs

    settings = {"dir": directory, "server": server, "token": token, "allow_pickle": allow_pickle}
    outputs = prepared_job(
        job, job=name, workers=workers, engine=engine, policy=policy, max_size=max_size, **settings
    )
    with redirect_stdout(sys.stderr):
        planned = plan_outputs(*outputs, sample=sample)
    if as_json:
        print_json(planned.to_dict())
    else:
        print(planned)


def register(app: typer.Typer) -> None:
    app.command()(run)
    app.command()(plan)
