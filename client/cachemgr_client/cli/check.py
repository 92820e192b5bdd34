"""`check`: find a job's faults without running it."""

import sys
from typing import Annotated, Any

import typer

from cachemgr.errors import InputError
from cachemgr_client.cli.jobs import JobName, prepared_job, with_output
from cachemgr_client.cli.options import Dir, Json
from cachemgr_client.cli.output import print_json
from cachemgr_client.printable import printable


def check(
    job: JobName,
    sample: Annotated[bool, typer.Option("--sample", help="Also try the job on a few records.")] = False,
    pnml: Annotated[str | None, typer.Option(metavar="OUT", help="Write the job's Petri net here.")] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", help="Check this output file too.")] = None,
    as_json: Json = False,
    directory: Dir = None,
) -> None:
    """Check a job's files and rules, and analyse its Petri net. The status is 1 if there is a fault."""
    from contextlib import redirect_stdout
    from dataclasses import asdict

    from cachemgr_client.api.dataset import request_for
    from cachemgr_client.checking.job_net import analyze_job_net, job_net
    from cachemgr_client.checking.sample import try_sample
    from cachemgr_client.data.notices import uncacheable, volatile
    from cachemgr_client.graph.checks import inputs_and_faults
    from cachemgr_client.graph.compile import Job
    from cachemgr_estimator.petri.pnml import write_pnml

    request = request_for("check", with_output(prepared_job(job, dir=directory), output))
    compiled = Job(request.nodes, request.settings.job)
    notices = [
        volatile(step.label)
        if step.options.volatile
        else uncacheable(step.label, str(step.obstacle), keep=step.options.keep)
        for step in compiled.steps
        if step.always_runs
    ]
    notes, tried = [notice.detail for notice in notices if not notice.fatal], None
    with redirect_stdout(sys.stderr):
        inputs, faults = inputs_and_faults(compiled, request.outputs, request.settings.dir)
        faults += (notice.detail for notice in notices if notice.fatal)
        if sample and not faults:
            counts, faults = try_sample(compiled, inputs)
            tried = [{"operation": step.label, "records": count} for step, count in counts.items()]
    files = [file for files in inputs.values() for file in files]
    net = job_net(compiled)
    analysis = analyze_job_net(net)
    faults += analysis.faults
    if pnml is not None:
        try:
            write_pnml(net, pnml)
        except OSError as error:
            raise InputError(f"{pnml} cannot be written: {error.strerror}.") from None
    report = {
        "job": compiled.name,
        "ok": not faults,
        "faults": faults,
        "notes": notes,
        "files": len(files),
        "input_bytes": sum(file.size for file in files),
        "sample": tried,
        "net": asdict(analysis),
    }
    if as_json:
        print_json(report)
    else:
        print(*map(printable, "\n".join(_lines(report, not analysis.faults)).split("\n")), sep="\n")
    if faults:
        raise typer.Exit(1)


def _lines(report: dict[str, Any], net_is_sound: bool) -> list[str]:
    from cachemgr_estimator.units import format_size

    count, net = len(report["faults"]), report["net"]
    lines = [f"{report['job']}: {count or 'no'} {'fault' if count == 1 else 'faults'}"]
    lines += (f"  fault   {fault}" for fault in report["faults"])
    lines += (f"  note    {note}" for note in report["notes"])
    lines.append(f"  files   {report['files']:,} ({format_size(report['input_bytes'])})")
    if report["sample"]:
        steps = (f"{step['operation']} {step['records']:,}" for step in report["sample"])
        lines.append(f"  sample  records tried: {', '.join(steps)}")
    verdict = "; no deadlock, and no item read before it is published" if net_is_sound else ""
    return [*lines, f"  net     {net['states']:,} markings, at most {net['bound']} tokens a place{verdict}"]


def register(app: typer.Typer) -> None:
    app.command()(check)
