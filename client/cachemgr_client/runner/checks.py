"""The file checker and the rule checker. They report all faults at once, before any record is read."""

import inspect
from collections.abc import Iterator

from cachemgr.errors import InputError
from cachemgr_client.operations import REDUCER_KINDS
from cachemgr_client.runner.job import Job, Op, Request
from cachemgr_client.side_inputs import declared_faults
from cachemgr_client.sources import InputFile


class _CheckRaised(str):
    """A fault that keeps its exception, so that the author can see where their check failed."""

    error: Exception


def checked_inputs(request: Request, job: Job, own_checks: bool = True) -> list[InputFile]:
    """The input files, or an `InputError` with every fault of the job."""
    files, faults = inputs_and_faults(request, job, own_checks)
    raise_faults(faults)
    return files


def inputs_and_faults(
    request: Request, job: Job, own_checks: bool = True
) -> tuple[list[InputFile], list[str]]:
    files, faults = request.source.resolve(exclude=request.settings.dir)
    if request.output is not None:
        faults += request.output.faults(files)
    return files, [*faults, *rule_faults(job, own_checks)]


def raise_faults(faults: list[str]) -> None:
    if faults:
        heading = [f"the job has {len(faults)} faults:"] if len(faults) > 1 else []
        cause = next((fault.error for fault in faults if isinstance(fault, _CheckRaised)), None)
        raise InputError("\n  ".join([*heading, *faults])) from cause


def rule_faults(job: Job, own_checks: bool = True) -> Iterator[str]:
    volatile = None
    for op in job.ops:
        volatile = volatile or (op if op.options.volatile else None)
        for fault in (*declared_faults(op.options.files), *_arity(op), *_contradictions(op, volatile)):
            yield f"{op.label}: {fault}"
    yield from _shared_versions(job)
    if own_checks:
        yield from _own_checks(job)


def _arity(op: Op) -> Iterator[str]:
    if op.step.kind == "cached":
        return
    try:
        # A decorator may supply arguments itself, so only the outermost signature counts.
        signature = inspect.signature(op.function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    arguments = (None, None) if op.step.kind in REDUCER_KINDS else (None,)
    try:
        signature.bind(*arguments)
    except TypeError:
        given = "two arguments" if len(arguments) == 2 else "one argument"
        names = ", ".join(signature.parameters)
        yield f"{op.step.kind} calls its function with {given}, but its parameters are ({names})"


def _contradictions(op: Op, volatile: Op | None) -> Iterator[str]:
    if op.options.keep and op.options.store is False:
        yield "keep=True contradicts store=False"
    if op.always_stored and volatile:
        option = "keep=True" if op.options.keep else "store=True"
        where = "volatile=True" if volatile is op else f"the volatile step {volatile.label} before it"
        yield f"{option} contradicts {where}: what is volatile, or follows it, is never stored"


def _shared_versions(job: Job) -> Iterator[str]:
    seen: dict[tuple[str | None, str], object] = {}
    for op in job.ops:
        if op.options.version is not None:
            code = getattr(op.function, "__code__", None)
            if seen.setdefault((op.options.name, op.options.version), code) != code:
                yield f"{op.label}: two functions have this name and version; a versioned name must be unique"


def _own_checks(job: Job) -> Iterator[str]:
    checks = {id(o.check): (op, o.check) for op in job.ops for o in (op.options, *op.declared) if o.check}
    for op, check in checks.values():
        try:
            check()
        except Exception as error:
            fault = _CheckRaised(f"{op.label}: its check raised {type(error).__name__}: {error}")
            fault.error = error
            yield fault
