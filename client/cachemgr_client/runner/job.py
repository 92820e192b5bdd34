"""A job as the runner sees it: fingerprinted operations, in stages."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from cachemgr.description import Operation
from cachemgr.digests import digest_of
from cachemgr_client.declared import Declared, OpOptions, own_options
from cachemgr_client.fingerprint import Fingerprint, fingerprint
from cachemgr_client.operations import NARROW_KINDS, Step
from cachemgr_client.settings import Settings
from cachemgr_client.sources import Source

# In every key. It changes whenever the same input and operations would give items of another shape.
RUNNER_VERSION = 1


class Request(NamedTuple):
    """What an action asks for."""

    source: Source
    steps: tuple[Step, ...]
    settings: Settings
    output: Any = None
    limit: int | None = None


@dataclass(frozen=True)
class Op:
    index: int
    step: Step
    label: str
    operation: Operation
    fingerprint: Fingerprint | None
    options: OpOptions
    """Its own options, with the side inputs, expiry and volatility declared by what it calls."""

    @property
    def function(self) -> Any:
        function: Any = self.step.function
        while type(function) is Declared:
            function = function.function
        return function

    @property
    def declared(self) -> tuple[OpOptions, ...]:
        return self.fingerprint.declared if self.fingerprint else ()

    @property
    def accepted(self) -> bool:
        return any(options.accepts_untracked for options in (self.options, *self.declared))

    @property
    def obstacle(self) -> str | None:
        return self.fingerprint.obstacle if self.fingerprint else None

    @property
    def always_stored(self) -> bool:
        return self.options.keep or self.options.store is True


class Stage(NamedTuple):
    """Narrow operations, and the wide one that ends them unless the job ends first."""

    start: int
    stop: int
    wide: Op | None


class Job:
    """`ops[0]` reads the input."""

    def __init__(self, steps: Sequence[Step], name: str | None = None) -> None:
        self.ops = [_compile(index, step) for index, step in enumerate(steps)]
        self.operations = tuple(op.operation for op in self.ops)
        self.name = name or _default_name(self.ops)

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        return [op.fingerprint for op in self.ops if op.fingerprint]

    @cached_property
    def classes(self) -> dict[str, type]:
        return {name: kind for found in self.fingerprints for name, kind in found.classes.items()}

    @cached_property
    def stages(self) -> list[Stage]:
        stages: list[Stage] = []
        for op in self.ops:
            wide = op.index > 0 and op.step.kind not in NARROW_KINDS
            if wide or op is self.ops[-1]:
                stages.append(Stage(stages[-1].stop if stages else 0, op.index + 1, op if wide else None))
        return stages

    @property
    def cacheable(self) -> int:
        """How many operations come before the first that always runs."""
        return next((op.index for op in self.ops if op.obstacle or op.options.volatile), len(self.ops))

    def ttl(self, start: int, stop: int, default: float | None) -> float | None:
        """How long an item computed through these operations may live."""
        ttls = [default, *(op.options.ttl for op in self.ops[start:stop])]
        return min((ttl for ttl in ttls if ttl is not None), default=None)


def reader_step(source: Source) -> Step:
    return Step(source.name, None, dict(source.options))


def _compile(index: int, step: Step) -> Op:
    found = None if step.function is None else fingerprint(step.function)
    parameters = sorted(step.parameters.items())
    digest = digest_of("step", RUNNER_VERSION, found.digest if found else None, parameters)
    options = _options(step.function, found)
    label = options.name or _function_name(step.function) or step.kind
    return Op(index, step, label, Operation(step.kind, digest), found, options)


def _options(function: Callable[..., Any] | None, found: Fingerprint | None) -> OpOptions:
    own = own_options(function)
    every = (own, *(found.declared if found else ()))
    volatile = any(options.volatile for options in every)
    return replace(
        own,
        files=tuple(dict.fromkeys(name for options in every for name in options.files)),
        env=tuple(dict.fromkeys(name for options in every for name in options.env)),
        ttl=min((options.ttl for options in every if options.ttl is not None), default=None),
        volatile=volatile,
        keep=own.keep or bool(found and found.costs_money and own.store is not False and not volatile),
    )


def _function_name(function: Any) -> str | None:
    while isinstance(function, Declared) or type(function).__name__ == "partial":
        function = function.function if isinstance(function, Declared) else function.func
    if function is None:
        return None
    name = getattr(function, "__name__", None)
    return None if name == "<lambda>" else name if isinstance(name, str) else type(function).__name__


def _default_name(ops: list[Op]) -> str:
    return job_name(main_script(), [op.label for op in ops[1:] or ops])


def main_script() -> str:
    script: str = getattr(sys.modules.get("__main__"), "__file__", None) or "interactive"
    script = os.path.dirname(script) if os.path.basename(script) == "__main__.py" else script
    # Our own command puts the job's file in its place.
    return sys.argv[0] if os.path.basename(script) in ("cachemgr", "cachemgr_client") else script


def job_name(script: str, labels: Sequence[str]) -> str:
    name = f"{os.path.splitext(os.path.basename(script))[0]}:{'.'.join(labels)}"
    return name if len(name) <= 80 else f"{name[:72]}~{digest_of('name', name)[:7]}"
