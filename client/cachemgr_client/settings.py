"""Settings: a `with` block wins over `configure`, which wins over the environment."""

import opcode
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from types import FrameType
from typing import Any, Literal, TypedDict, Unpack

from cachemgr.errors import InputError
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.cores import usable_cores
from cachemgr_client.limits import Clock, Limits
from cachemgr_estimator.units import parse_duration, parse_size

POLICIES = ("auto", "always", "refresh", "off")
_UNSET = object()


class SettingKeywords(TypedDict, total=False):
    dir: str | os.PathLike[str] | None
    server: str | None
    token: str | None
    job: str | None
    workers: int | None
    engine: Any
    policy: Literal["auto", "always", "refresh", "off"] | None
    max_size: int | str | None
    ttl: float | str | None
    strict: bool | None
    allow_pickle: bool | None
    progress: bool | None


@quick_dataclass(frozen=True)
class Settings:
    dir: str
    workers: int | None = None
    """None for the usable cores, which only a run that computes needs to count."""
    server: str | None = None
    token: str | None = field(default=None, repr=False)
    job: str | None = None
    engine: Any = "local"
    policy: str = "auto"
    max_size: int = 20 * 10**9
    ttl: float | None = None
    strict: bool = False
    allow_pickle: bool = False
    progress: bool | None = None
    limits: Limits = field(default=Limits(), repr=False)
    clock: Clock = field(default=Clock(), repr=False)

    @property
    def worker_count(self) -> int:
        return self.workers or usable_cores()


def _flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"{value!r} is neither true nor false")
    return word in ("1", "true", "yes", "on")


def _workers(value: Any) -> int:
    if not str(value).strip().isdecimal() or int(value) < 1:
        raise ValueError(f"{value!r} is not a whole number of 1 or more")
    return int(value)


def _policy(value: Any) -> str:
    word = str(value).strip().lower()
    if word not in POLICIES:
        raise ValueError(f"{value!r} is not one of {', '.join(POLICIES)}")
    return word


def _server(value: Any) -> str:
    if not str(value).lower().startswith(("http://", "https://")):
        raise ValueError(f"{value!r} does not start with http:// or https://")
    return str(value).rstrip("/")


def _engine(value: Any) -> Any:
    if not isinstance(value, str):
        if hasattr(value, "scheduler_info"):
            return value
    elif value.strip().lower() in ("local", "dask"):
        return value.strip().lower()
    elif ":" in value:
        return value
    raise ValueError(f"{value!r} is not local, dask, a scheduler's address or a distributed.Client")


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "dir": lambda value: os.path.abspath(os.path.expanduser(os.fsdecode(value))),
    "server": _server,
    "token": lambda value: str(value).strip(),
    "job": str,
    "workers": _workers,
    "engine": _engine,
    "policy": _policy,
    "max_size": parse_size,
    "ttl": parse_duration,
    "strict": _flag,
    "allow_pickle": _flag,
    "progress": _flag,
}


def _parse(name: str, value: Any, source: str) -> Any:
    try:
        return None if value is None or value == "" else _PARSERS[name](value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: {error}") from None


_for_good: dict[str, Any] = {}
_in_block: ContextVar[dict[str, Any] | None] = ContextVar("cachemgr_settings", default=None)


@contextmanager
def settings_block(changes: dict[str, Any]) -> Iterator[None]:
    token = _in_block.set((_in_block.get() or {}) | changes)
    try:
        yield
    finally:
        _in_block.reset(token)


class Configured:
    """What `configure` returns. Entering it confines the change to the block."""

    def __init__(self, changes: dict[str, Any], *, for_good: bool) -> None:
        self._changes = changes
        self._replaced = {name: _for_good.get(name, _UNSET) for name in changes} if for_good else {}
        if for_good:
            _for_good.update(changes)

    def __enter__(self) -> None:
        for name, value in self._replaced.items():
            if value is _UNSET:
                _for_good.pop(name, None)
            else:
                _for_good[name] = value
        self._replaced = {}
        self._block = settings_block(self._changes)
        self._block.__enter__()

    def __exit__(self, *error: object) -> None:
        self._block.__exit__(None, None, None)


def configure(**settings: Unpack[SettingKeywords]) -> Configured:
    """Change settings for good, or for a `with` block. None means the built-in default.

    The settings are dir, server, token, job, workers, engine, policy, max_size, ttl, strict,
    allow_pickle and progress. Each is also read from a variable CACHEMGR_<NAME>.
    """
    given: dict[str, Any] = dict(settings)
    for_tests = {name: given.pop(name) for name in ("limits", "clock") if name in given}
    if unknown := [name for name in given if name not in _PARSERS]:
        raise InputError(f"unknown setting {unknown[0]!r}: the settings are {', '.join(_PARSERS)}")
    changes = {name: _parse(name, value, name) for name, value in given.items()} | for_tests
    return Configured(changes, for_good=not _opens_a_block(sys._getframe(1)))


def _opens_a_block(caller: FrameType) -> bool:
    """Whether the call stands in a `with` statement, whose settings no other thread may glimpse.

    A block entered some other way (`ExitStack`) is set for good first, and taken back on entry.
    """
    following = caller.f_code.co_code[caller.f_lasti + 2 :: 2]
    names = (opcode.opname[code] for code in following if opcode.opname[code] != "CACHE")
    first = next(names, "")
    # From Python 3.14 on, the manager is copied and its `__exit__` is loaded.
    return first == "BEFORE_WITH" or (first == "COPY" and next(names, "") == "LOAD_SPECIAL")


def chosen_settings() -> dict[str, Any]:
    """What `configure` has set for this thread or task."""
    return _for_good | (_in_block.get() or {})


def block_settings() -> dict[str, Any]:
    """What the enclosing `with` blocks have set."""
    return _in_block.get() or {}


def settings_sources() -> tuple[dict[Any, Any], ...]:
    """All that settings come from. Comparing these with copies is far quicker than reading them."""
    return _for_good, _in_block.get() or {}, os.environ._data  # type: ignore[attr-defined]


def current_settings() -> Settings:
    return _completed(chosen_settings())


def environment_settings() -> Settings:
    """The settings as they would be without any call of `configure`."""
    return _completed({})


def variable_settings() -> dict[str, Any]:
    """What the environment has set."""
    variables = {name: f"CACHEMGR_{name.upper()}" for name in _PARSERS}
    return {name: _parse(name, os.environ[v], v) for name, v in variables.items() if os.environ.get(v)}


def settings_over(chosen: dict[str, Any], variables: dict[str, Any]) -> Settings:
    """With what another process had set, by `configure` and in its environment."""
    return _completed(variables | variable_settings() | _for_good | chosen | block_settings())


def _completed(chosen: dict[str, Any]) -> Settings:
    for name in _PARSERS.keys() - chosen.keys():
        variable = f"CACHEMGR_{name.upper()}"
        chosen[name] = _parse(name, os.environ.get(variable), variable)
    if chosen["dir"] is None:
        import platformdirs

        chosen["dir"] = platformdirs.user_cache_dir("cachemgr")
    return Settings(**{name: value for name, value in chosen.items() if value is not None})
