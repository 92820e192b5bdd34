"""A node, compiled: fingerprinted, named, and with all that is declared of it."""

import functools
import types
from dataclasses import replace
from typing import Any

from cachemgr.description import Operation
from cachemgr.digests import digest_of
from cachemgr_client.declared import Declared, OpOptions, own_options
from cachemgr_client.fingerprint import Fingerprint, fingerprint
from cachemgr_client.graph import keys
from cachemgr_client.graph.node import Node

_COROUTINE_FLAG = 0x80


class Step:
    def __init__(self, id: int, node: Node, inputs: tuple["Step", ...]) -> None:
        self.id = id
        """Its place in the job's steps, which is after those of its inputs."""
        self.number = id
        """As a user would count: hidden steps are left out."""
        self.kind = node.kind
        self.parameters = node.parameters
        self.source = node.source
        self.inputs = inputs
        self.function: Any = _undeclared(node.function)
        self.fingerprint = found = _fingerprint(node)
        self.declared: tuple[OpOptions, ...] = found.declared if found else ()
        self.options = _options(node.function, found)
        """Its own, with the side inputs, expiry and volatility declared by what it calls."""
        self.label = self.options.name or function_name(node.function) or node.kind.name
        self.batch = self.options.batch if node.kind.answer else None
        parameters = node.parameters | ({"batched": True} if self.batch and node.kind.operator else {})
        digest = keys.step_fingerprint(found.digest if found else None, parameters)
        self.operation = Operation(node.kind.name, digest)
        self.history: str = digest_of("history", node.kind.name, digest, [each.history for each in inputs])
        """The digest of this step and all before it."""

    def __repr__(self) -> str:
        return f"<step {self.id} {self.label}>"

    @functools.cached_property
    def first_operation(self) -> Operation:
        """As the first release had it."""
        if not (found := self.fingerprint) or found.first_digest == found.digest:
            return self.operation
        return Operation(self.kind.name, keys.step_fingerprint(found.first_digest, self.parameters))

    @property
    def obstacle(self) -> str | None:
        """Why it has no key."""
        if self.source and self.source.local:
            return "its records can neither be digested nor sent to a worker"
        return self.fingerprint.obstacle if self.fingerprint else None

    @property
    def always_runs(self) -> bool:
        return bool(self.obstacle) or self.options.volatile

    @property
    def always_stored(self) -> bool:
        return self.options.keep or self.options.store is True

    @property
    def accepts_untracked(self) -> bool:
        return self.options.accepts_untracked

    @functools.cached_property
    def is_inert(self) -> bool:
        from cachemgr_client.graph.inert import is_inert

        return is_inert(self.function)

    @property
    def stateless(self) -> bool:
        return self.fingerprint is None or self.fingerprint.stateless

    @property
    def skips_errors(self) -> bool:
        return bool(self.kind.answer) and self.parameters.get("on_error") == "skip"

    @property
    def spreads_arguments(self) -> bool:
        """Its function is given several fields of a record."""
        return isinstance(self.parameters.get("on"), tuple) and bool(self.kind.answer)

    @functools.cached_property
    def is_async(self) -> bool:
        function = self.function
        while isinstance(function, Declared | functools.partial | types.MethodType):
            function = _inner(function)
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        return bool(code and code.co_flags & _COROUTINE_FLAG)

    @functools.cached_property
    def is_paced(self) -> bool:
        """Whether one owner must make all its calls: the driver, in threads or on an event loop."""
        return bool(self.kind.answer) and (self.is_async or self.calls_paced)

    @property
    def calls_paced(self) -> bool:
        """Whether it has limits on its calls, or calls a function that has."""
        return any(options.paces for options in (self.options, *self.declared))

    @property
    def is_paid(self) -> bool:
        """Whether its calls seem to cost money, so that none is made that is not needed."""
        return self.options.keep or self.calls_paced

    @functools.cached_property
    def concurrency(self) -> int:
        return min(
            (each.concurrency for each in (self.options, *self.declared) if each.concurrency), default=1
        )

    @functools.cached_property
    def table(self) -> str | None:
        """Where its rows go, if it can have any."""
        if not (self.kind.answer and self.fingerprint and self.fingerprint.digest) or self.options.volatile:
            return None
        calling = (bool(self.batch and self.kind.operator), self.spreads_arguments)
        return keys.row_table(self.fingerprint.digest, self.kind.answer, calling)


def _undeclared(function: Any) -> Any:
    """Without the wrappers whose options the step has taken as its own."""
    if type(function) is Declared:
        return _undeclared(function.function)
    if type(function) is functools.partial and (inner := _undeclared(function.func)) is not function.func:
        return functools.partial(inner, *function.args, **function.keywords)
    if (
        type(function) is types.MethodType
        and (inner := _undeclared(function.__func__)) is not function.__func__
    ):
        return types.MethodType(inner, function.__self__)
    return function


def _fingerprint(node: Node) -> Fingerprint | None:
    if node.source and node.source.classes:
        # Later steps call the methods of these, which no function of the job need name.
        return fingerprint(functools.partial(tuple, tuple(node.source.classes.values())))
    return None if node.function is None else fingerprint(node.function)


def _options(function: Any, found: Fingerprint | None) -> OpOptions:
    own = own_options(function)
    if not (found and found.declared):
        return own
    every = (own, *found.declared)
    volatile = any(options.volatile for options in every)
    return replace(
        own,
        files=tuple(dict.fromkeys(name for options in every for name in options.files)),
        env=tuple(dict.fromkeys(name for options in every for name in options.env)),
        ttl=min((options.ttl for options in every if options.ttl is not None), default=None),
        volatile=volatile,
        keep=own.keep or (found.costs_money and own.store is not False and not volatile),
    )


def _inner(function: Any) -> Any:
    if isinstance(function, Declared):
        return function.function
    return function.func if isinstance(function, functools.partial) else function.__func__


def function_name(function: Any) -> str | None:
    while isinstance(function, Declared | functools.partial):
        function = _inner(function)
    if function is None:
        return None
    name = getattr(function, "__name__", None)
    return None if name == "<lambda>" else name if isinstance(name, str) else type(function).__name__
