"""`cm.cached`."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from cachemgr.errors import InputError
from cachemgr_client.api.arguments import Inputs, Under
from cachemgr_client.api.call import Call
from cachemgr_client.api.call_results import CallResults
from cachemgr_client.api.caller import Caller, by_value
from cachemgr_client.api.preparation import Preparation
from cachemgr_client.declared import Declared, OpKeywords, OpOptions, call_in_run, parse_options
from cachemgr_client.fingerprint.tokens import SCALARS, seal
from cachemgr_client.graph.kinds import CACHED
from cachemgr_client.side_inputs import unobserved

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
_POLL_SECONDS = 0.02


class CachedFunction(Protocol[P, R_co]):
    __wrapped__: Callable[..., Any]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def forget(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...
    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> Callable[..., R_co]: ...


class Parameters:
    """Gives a call's arguments their names, so that it does not matter how the call was spelt."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            # A decorator may do anything with the arguments, so only the outermost signature counts.
            self._signature = inspect.signature(function, follow_wrapped=False)
        except (TypeError, ValueError):
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self._signature.parameters.values()
        self._names = list(self._signature.parameters)
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        self._rest = next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), None)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        """Raises TypeError, as the call itself would."""
        names = self._names
        if self._plain:  # `Signature.bind` would be a tenth of a hit
            later = names[len(args) :]
            given = self._defaults | kwargs
            if len(args) <= len(names) and kwargs.keys() <= set(later) <= given.keys():
                return [*zip(names, args, strict=False), *[(name, given[name]) for name in later]]
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        rest = bound.arguments.pop(self._rest) if self._rest else {}
        return [*bound.arguments.items(), *rest.items()]


class Cached(Caller):
    def __init__(self, function: Callable[..., Any], options: OpOptions) -> None:
        super().__init__(function, options, [(CACHED, Declared(function, options))])
        self._parameters: tuple[Preparation, Parameters] | None = None
        self._pacings: dict[bool, Any] = {}

        def carrier() -> Callable[..., Any]:
            return function

        # Its name leads here and no longer to the function. Under a name of its own, the carrier is
        # pickled as the function would have been: by reference, or by value where cloudpickle does so.
        carrier.__module__ = getattr(function, "__module__", __name__)
        carrier.__qualname__ = f"{getattr(function, '__qualname__', '')}._carrier"
        self._carrier = carrier

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with Call(self._prepared) as call:
            call.look_up(functools.partial(self._origin, call.preparation, args, kwargs))
            call.claim(wait=True)
            for step in call.remaining:
                call.begin_work(_naming(call.inputs))
                paced = self._paced(step.label, args, kwargs) if self.options.paces else None
                with call.running(step):
                    value = paced[0].call(paced[1]) if paced else self.function(*args, **kwargs)
                call.produced(step, value)
            return call.value

    def _paced(
        self, label: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, Callable[[], Any]]:
        """A `Pacing`, and what to give it. Limits count for the running job, or else for this process."""
        options, attempt = self.options, functools.partial(self.function, *args, **kwargs)
        if in_run := call_in_run.get():
            options = OpOptions(concurrency=options.concurrency)
            attempt = functools.partial(in_run, self, args, kwargs)
        with unobserved():
            from cachemgr_client.worker.pacing import Pacing

            known = self._pacings
            return known.get(bool(in_run)) or known.setdefault(
                bool(in_run), Pacing(label, options, in_run=False)
            ), attempt

    def forget(self, /, *args: Any, **kwargs: Any) -> bool:
        """Remove the result of this one call, here and on the server. Returns whether there was one.

        Steps and cached functions that used that result run again. Its other calls still hit.
        """
        with unobserved():
            preparation = self._prepared()
            inputs = Inputs(preparation.session.memo, preparation.settings.dir)
            return CallResults(preparation, self._origin(preparation, args, kwargs, inputs), {}).forget()

    def _origin(
        self, preparation: Preparation, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Inputs
    ) -> str:
        known = self._parameters
        if known is None or known[0] is not preparation:
            known = self._parameters = preparation, Parameters(self.function)
        try:
            arguments = known[1].bind(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{preparation.steps[1].label}(): {error}") from None
        tokens: list[Any] = []
        ignore = self.options.ignore
        for name, value in arguments:
            if name not in ignore:
                if type(value) not in SCALARS:
                    value = inputs.token(name, self._as_declared(value))
                tokens += (name, value)
        return seal("arguments", tokens).hex()

    def _as_declared(self, value: Any) -> Any:
        """`ignore` reaches into all arguments. A method's `version` covers its class, and no other code."""
        options = self.options
        if options.version is not None:
            bases = value.__mro__ if isinstance(value, type) else type(value).__mro__
            owner = getattr(self.function, "__qualname__", "").rpartition(".")[0]
            if any(base.__qualname__ == owner for base in bases):
                return Under(value, OpOptions(options.name, options.version, ignore=options.ignore))
        return Under(value, OpOptions(ignore=options.ignore)) if options.ignore else value

    def _code(self) -> Any:
        found: Any = sys.modules.get(self._carrier.__module__)
        for name in self._carrier.__qualname__.split("."):
            found = getattr(found, name, None)
        # A check is often a lambda, which plain pickle refuses.
        options = replace(
            self.options, check=by_value(self.options.check), retry_on=by_value(self.options.retry_on)
        )
        return (self._carrier, None, options) if found is self._carrier else (None, self.function, options)

    def _restore(self, code: Any) -> None:
        carrier, function, options = code
        Cached.__init__(self, carrier() if carrier else function, options)
        self._carrier = carrier or self._carrier


class CachedCoroutine(Cached):
    """The cache's own reads and writes block the event loop. Waiting for another's result does not."""

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        import asyncio

        with Call(self._prepared) as call:
            call.look_up(functools.partial(self._origin, call.preparation, args, kwargs))
            while not call.claim(wait=False):
                await asyncio.sleep(_POLL_SECONDS)
            for step in call.remaining:
                call.begin_work(_naming(call.inputs))
                paced = self._paced(step.label, args, kwargs) if self.options.paces else None
                with call.running(step, in_task=True):
                    value = await (paced[0].call_async(paced[1]) if paced else self.function(*args, **kwargs))
                call.produced(step, value)
            return call.value

    # With these, `inspect.iscoroutinefunction` takes it for the function.
    def __getattr__(self, name: str) -> Any:
        if name in ("__code__", "__defaults__", "__kwdefaults__"):
            return getattr(self.function, name)
        raise AttributeError(name)


def _naming(inputs: Inputs) -> str:
    return f"these arguments, with {inputs.paths[0]} as it is now" if inputs.paths else "these arguments"


def _cached(function: Any, keywords: OpKeywords) -> Cached:
    options = parse_options(keywords)
    if type(function) is Declared:
        given = {name: getattr(options, name) for name, value in keywords.items() if value is not None}
        function, options = function.function, replace(function.options, **given)
    if isinstance(function, staticmethod | classmethod | property):
        raise InputError(f"put @{type(function).__name__} above @cm.cached, not below it")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(
            f"{getattr(function, '__name__', function)} is a generator function, and a generator cannot be"
            " stored. Return a list, or use cm.wrap, whose steps may be generators"
        )
    return (CachedCoroutine if inspect.iscoroutinefunction(function) else Cached)(function, options)


@overload
def cached(function: Callable[P, R], /, **options: Unpack[OpKeywords]) -> CachedFunction[P, R]: ...
@overload
def cached(**options: Unpack[OpKeywords]) -> Callable[[Callable[P, R]], CachedFunction[P, R]]: ...
def cached(function: Callable[..., Any] | None = None, /, **options: Unpack[OpKeywords]) -> Any:
    """Store a function's results under its code, all that it reaches, and its arguments.

    It takes the options of `op`, and `ignore` may also name parameters. `Path` arguments count by
    name and content. An exception is never stored.

        @cm.cached(keep=True)
        def translate(text): ...

        translate.forget("a text")  # to pay for that one again
    """
    if function is not None:
        return _cached(function, options)
    parse_options(options)
    return lambda function: _cached(function, options)
