"""What `wrap` and `cached` return: a function with its settings and its latest fingerprint."""

import copyreg
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cachemgr_client.api.preparation import Preparation
from cachemgr_client.declared import Declared, OpOptions
from cachemgr_client.graph import kinds
from cachemgr_client.graph.compile import Job, main_script
from cachemgr_client.graph.node import Node
from cachemgr_client.settings import (
    Settings,
    block_settings,
    chosen_settings,
    settings_over,
    settings_sources,
    variable_settings,
)
from cachemgr_client.side_inputs import unobserved

_CARRIED = ("dir", "server", "token", "job", "policy", "max_size", "ttl", "strict", "allow_pickle")


def carried(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that matter to a call. An engine may be a client, which cannot be pickled."""
    return {name: settings[name] for name in _CARRIED if name in settings}


class _ByValue:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self._value),)


def by_value(value: Any) -> Any:
    """A stand-in for what plain pickle refuses, such as a lambda. All else travels as the framework likes."""
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return _ByValue(value)
    return value


class Caller(Declared[..., Any]):
    """To a fingerprint it is a declared function, so an operation that calls it covers its code."""

    def __init__(
        self, function: Callable[..., Any], options: OpOptions, steps: list[tuple[kinds.Kind, Any]]
    ) -> None:
        super().__init__(function, options)
        self._steps = steps
        self._script = main_script()
        self._chosen: dict[str, Any] = {}
        """Set where it was made or pickled. Only a `with` block around the call wins over these."""
        self._variables: dict[str, Any] = {}
        """From the environment that pickled it. This process's own wins, so a host keeps its directory."""
        self._latest: tuple[tuple[dict[Any, Any], ...], Preparation] | None = None

    def _prepared(self) -> Preparation:
        """Threads that race here each prepare for themselves, and agree."""
        job = None
        if self._latest:
            sources, preparation = self._latest
            if not preparation.outdated():
                if sources == settings_sources() and preparation.session.open:
                    return preparation
                job = preparation.job
        with unobserved():
            sources = tuple(map(dict, settings_sources()))
            preparation = Preparation(job or self._job(), self._settings(), self._script, self._chosen)
        self._latest = sources, preparation
        return preparation

    def _job(self) -> Job:
        node = Node(kinds.INPUT)
        for kind, function in self._steps:
            node = Node(kind, (node,), function)
        return Job([node], "calls")

    def _settings(self) -> Settings:
        settings = settings_over(self._chosen, self._variables)
        server = None if settings.policy == "off" else settings.server
        return replace(settings, server=server, engine="local", workers=1, progress=False)

    def _code(self) -> Any:
        """What a pickle holds of the user's functions."""
        raise NotImplementedError

    def _restore(self, code: Any) -> None:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        """Built empty and then filled, because a recursive function leads back to it."""
        with unobserved():
            chosen = carried(chosen_settings() | self._chosen | block_settings())
            variables = carried(self._variables | variable_settings())
            state = (self._code(), chosen, variables, self._script)
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._restore(state[0])
        self._chosen, self._variables, self._script = state[1:]

    def __repr__(self) -> str:
        return f"<{self._steps[-1][0].name} {vars(self).get('__qualname__', self.function)}>"
