"""`cm.wrap`."""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from time import perf_counter
from typing import Any

from cachemgr.description import MAX_OPERATIONS
from cachemgr.errors import InputError
from cachemgr_client.api import parameters
from cachemgr_client.api.call import Call
from cachemgr_client.api.call_results import Drained
from cachemgr_client.api.caller import Caller, by_value, carried
from cachemgr_client.api.partitions import Source, held, source_of
from cachemgr_client.declared import Declared, OpOptions, own_options
from cachemgr_client.fingerprint.kinds import kind_of
from cachemgr_client.graph.kinds import WRAP
from cachemgr_client.graph.step import function_name
from cachemgr_client.settings import block_settings
from cachemgr_client.worker.errors import blame

Function = Callable[[Any], Iterable[Any]]


class Worker(Caller):
    def __init__(self, functions: tuple[Function, ...]) -> None:
        # What a fingerprint sees when an operation calls this worker.
        steps = functools.partial(_composed, functions)
        name = "_".join(getattr(function, "__name__", "step").strip("<>") for function in functions)
        super().__init__(steps, OpOptions(name), [(WRAP, function) for function in functions])
        self._functions = functions
        self._chosen = carried(block_settings())
        self.__name__ = self.__qualname__ = name

    def __call__(self, records: Iterable[Any] | Path, *, origin: str | None = None) -> list[Any]:
        source = source_of(records, origin)
        with Call(self._prepared) as call:
            call.look_up(source.origin)
            call.claim(wait=True)
            if call.remaining:
                self._run(call, source)
            output = call.value
        return output if type(output) is list or kind_of(type(output)).name == "pandas" else list(output)

    def _run(self, call: Call, source: Source) -> None:
        began = perf_counter()
        value = call.value if call.resumes else source.read()
        call.begin_work(source.name, perf_counter() - began)
        for step in call.remaining:
            try:
                with call.running(step):
                    given = iter(value) if type(value) is Drained else value
                    value = held(step.function(given), f"what {step.label} returns")
            except Exception as error:
                blame(error, step)
                raise
            call.produced(step, value, owns_input=True)

    def _code(self) -> Any:
        return by_value(self._functions)

    def _restore(self, code: Any) -> None:
        Worker.__init__(self, code)


def _composed(functions: tuple[Function, ...], records: Any) -> list[Any]:
    """What a worker computes."""
    return list(functools.reduce(lambda value, function: function(value), functions, records))


def wrap(*steps: Function) -> Worker:
    """A picklable worker for any framework, which runs only those steps whose output the cache lacks.

    Each step takes an iterable and returns one. The worker takes records or a `Path`, whose records
    are its lines, and returns a list. With `origin="..."`, the records are not read on a hit.
    """
    if not 0 < len(steps) <= MAX_OPERATIONS:
        raise InputError(f"wrap takes from 1 to {MAX_OPERATIONS:,} functions, not {len(steps):,}")
    for step in steps:
        function = step.function if isinstance(step, Declared) else parameters.function("wrap", step)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"the steps of wrap cannot be async, as {step!r} is. Use cm.cached")
        options = own_options(step)
        # A cached function paces its own calls.
        if (options.paces and not hasattr(step, "forget")) or options.batch or options.per_record:
            raise InputError(
                f"a step of wrap is called once for all its records, so {function_name(step) or 'it'} cannot"
                " have options for single calls. Put them on a cm.cached function that it calls"
            )
    return Worker(steps)
