"""The limits of a run's operations. They hold whether one is a step, or is called by a step."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cachemgr_client.declared import Declared, OpOptions, call_in_run
from cachemgr_client.graph.step import function_name
from cachemgr_client.side_inputs import unobserved

if TYPE_CHECKING:
    from cachemgr_client.worker.pacing import Pacing


class Pacings:
    def __init__(self) -> None:
        self._by_operation: dict[object, Pacing] = {}

    def of(self, function: Any, label: str, options: OpOptions) -> "Pacing":
        """It leaves `concurrency` to the step, which starts no more calls than that."""
        identity = id(function), options.rate, options.max_calls, options.retries, options.timeout
        if identity not in self._by_operation:
            with unobserved():
                from cachemgr_client.worker.pacing import Pacing

                self._by_operation.setdefault(identity, Pacing(label, replace(options, concurrency=None)))
        return self._by_operation[identity]

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """A job inside a step counts against the limits of the outer run."""
        token = call_in_run.set(call_in_run.get() or self._call)
        try:
            yield
        finally:
            call_in_run.reset(token)

    def _call(self, called: Declared[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, options = called.function, called.options
        pacing = self.of(function, options.name or function_name(function) or "a function", options)
        call = pacing.call_async if inspect.iscoroutinefunction(function) else pacing.call
        return call(partial(function, *args, **kwargs))

    def stop(self) -> None:
        for pacing in list(self._by_operation.values()):
            pacing.stopped.set()
