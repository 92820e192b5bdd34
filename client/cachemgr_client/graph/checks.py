"""The file checker and the rule checker. They report all faults at once, before any record is read."""

import inspect
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, MethodDescriptorType
from typing import TYPE_CHECKING

from cachemgr.errors import InputError
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.step import Step
from cachemgr_client.side_inputs import declared_faults
from cachemgr_client.sources import InputFile

if TYPE_CHECKING:
    from cachemgr_client.outputs import Output

Inputs = dict[Step, list[InputFile]]
"""The files of each reader."""


class _CheckRaised(str):
    """A fault that keeps its exception, so that the author can see where their check failed."""

    error: Exception


def inputs_and_faults(
    job: Job, outputs: Sequence["Output"], cache_dir: str, own_checks: bool = True
) -> tuple[Inputs, list[str]]:
    inputs: Inputs = {}
    faults: list[str] = []
    for step in job.readers:
        assert step.source
        inputs[step], found = step.source.resolve(exclude=cache_dir)
        faults += found
    for output in outputs:
        faults += output.faults([file for files in inputs.values() for file in files])
    paths = [output.path for output in outputs]
    faults += (f"{path} is written by two outputs of one run" for path in paths if paths.count(path) > 1)
    return inputs, [*dict.fromkeys(faults), *rule_faults(job, own_checks)]


def raise_faults(faults: list[str]) -> None:
    if faults:
        heading = [f"the job has {len(faults)} faults:"] if len(faults) > 1 else []
        cause = next((fault.error for fault in faults if isinstance(fault, _CheckRaised)), None)
        raise InputError("\n  ".join([*heading, *faults])) from cause


def rule_faults(job: Job, own_checks: bool = True) -> Iterator[str]:
    for step in job.steps:
        if step.function is not None:
            for fault in (*declared_faults(step.options.files), *_calling(step), *_contradictions(job, step)):
                yield f"{step.label}: {fault}"
    yield from _shared_versions(job)
    if own_checks:
        yield from _own_checks(job)


def _calling(step: Step) -> Iterator[str]:
    kind, options = step.kind, step.options
    if kind.operator and not kind.answer:
        per_record = "map, flat_map, filter, map_values or with_field"
        if step.is_async:
            yield f"{kind.name} cannot take an async function. Use {per_record}, with batch=... if need be"
        # A cached function paces its own calls.
        paces = options.paces and not hasattr(step.function, "forget")
        if paces or options.batch or options.per_record:
            yield f"its options are for a step that is called for each record: {per_record}"
    count = len(step.parameters["on"]) if step.spreads_arguments and not step.batch else 1
    if kind.operator or kind.arguments:
        yield from _arity(step, kind.arguments or count)


def _arity(step: Step, count: int) -> Iterator[str]:
    # For a built-in, `inspect` first compiles Python's tokenizer, which is 3% of an unchanged run.
    if isinstance(step.function, BuiltinFunctionType | MethodDescriptorType):
        text = getattr(step.function, "__text_signature__", None) or ""
        takes_self = isinstance(step.function, MethodDescriptorType)  # `str.split` does, `text.split` has it
        if text and takes_self + sum(map(str.isidentifier, text.strip("()").split(", "))) == count:
            return
    try:
        # A decorator may supply arguments itself, so only the outermost signature counts.
        signature = inspect.signature(step.function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*[None] * count)
    except TypeError:
        given = {1: "one argument", 2: "two arguments"}.get(count, f"{count} arguments")
        names = ", ".join(signature.parameters)
        yield f"{step.kind.name} calls its function with {given}, but its parameters are ({names})"


def _contradictions(job: Job, step: Step) -> Iterator[str]:
    options = step.options
    if options.keep and options.store is False:
        yield "keep=True contradicts store=False"
    if not step.always_stored:
        return
    # Rows do not depend on the steps before them.
    by_row = bool(step.kind.answer) and options.per_record is not False and options.keep
    if volatile := next(
        (s for s in [step, *([] if by_row else job.before(step))] if s.options.volatile), None
    ):
        option = "keep=True" if options.keep else "store=True"
        where = "volatile=True" if volatile is step else f"the volatile step {volatile.label} before it"
        yield f"{option} contradicts {where}: what is volatile, or follows it, is never stored"


def _shared_versions(job: Job) -> Iterator[str]:
    seen: dict[tuple[str | None, str], object] = {}
    for step in job.steps:
        if step.options.version is not None:
            code = getattr(step.function, "__code__", None)
            if seen.setdefault((step.options.name, step.options.version), code) != code:
                yield f"{step.label}: two functions have this name and version, which must be unique"


def _own_checks(job: Job) -> Iterator[str]:
    checks = {id(o.check): (step, o.check) for step in job.steps for o in (step.options, *step.declared)}
    for step, check in checks.values():
        try:
            if check:
                check()
        except Exception as error:
            fault = _CheckRaised(f"{step.label}: its check raised {type(error).__name__}: {error}")
            fault.error = error
            yield fault
