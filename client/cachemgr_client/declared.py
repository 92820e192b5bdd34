"""`cm.op`: what an author declares about an operation."""

import functools
import os
import types
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import fields
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from cachemgr.errors import InputError
from cachemgr.quick_classes import quick_dataclass
from cachemgr_estimator.units import parse_duration

P = ParamSpec("P")
R = TypeVar("R")
Retried = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Exception], object]

call_in_run = ContextVar[Callable[..., Any] | None]("call_in_run", default=None)
"""While a job runs: what calls an operation within its limits."""


class OpKeywords(TypedDict, total=False):
    name: str | None
    version: str | int | None
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    env: str | Iterable[str]
    ignore: str | Iterable[str]
    ttl: float | str | None
    store: bool | None
    keep: bool
    volatile: bool
    check: Callable[[], object] | None
    per_record: bool | None
    batch: int | None
    concurrency: int | None
    rate: str | float | None
    retries: int | None
    retry_on: Retried | None
    timeout: float | str | None
    max_calls: int | None


@quick_dataclass(frozen=True)
class OpOptions:
    name: str | None = None
    version: str | None = None
    files: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    ttl: float | None = None
    store: bool | None = None
    keep: bool = False
    volatile: bool = False
    check: Callable[[], object] | None = None
    per_record: bool | None = None
    batch: int | None = None
    concurrency: int | None = None
    rate: tuple[int, float] | None = None
    """So many calls in so many seconds."""
    retries: int | None = None
    retry_on: Retried | None = None
    timeout: float | None = None
    max_calls: int | None = None

    @property
    def paces(self) -> bool:
        """Whether it says how, how fast or how often the function is called."""
        return (
            bool(self.concurrency or self.rate or self.retries or self.timeout) or self.max_calls is not None
        )

    @property
    def accepts_untracked(self) -> bool:
        """Whether the author has said what to do about inputs that cannot be tracked."""
        return self.version is not None or self.ttl is not None or self.keep or self.volatile


def parse_options(keywords: OpKeywords) -> OpOptions:
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    known = [field.name for field in fields(OpOptions)]
    if unknown := [name for name in keywords if name not in known]:
        raise InputError(f"unknown option {unknown[0]!r}: the options are {', '.join(known)}")
    for name in given.keys() & {"files", "env", "ignore"}:
        given[name] = _names(name, given[name])
    for name in given.keys() & {"store", "keep", "volatile", "per_record"}:
        if not isinstance(given[name], bool):
            raise InputError(f"{name} must be True or False, not {given[name]!r}")
    if not isinstance(given.get("name", ""), str):
        raise InputError(f"name must be text, not {given['name']!r}")
    if "version" in given:
        if not given.get("name"):
            raise InputError('version needs a name that is unique across the cache, such as "corpus.clean"')
        given["version"] = str(given["version"])
    for name in given.keys() & {"ttl", "timeout", "rate"}:
        try:
            given[name] = (_rate if name == "rate" else parse_duration)(given[name])
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None
    if given.get("timeout") == 0:
        raise InputError("timeout must be more than 0")
    for name in given.keys() & {"batch", "concurrency", "retries", "max_calls"}:
        given[name] = whole_number(name, given[name], least=int(name in ("batch", "concurrency")))
    if "retry_on" in given:
        given["retry_on"] = _retried(given["retry_on"])
    if "check" in given and not callable(given["check"]):
        raise InputError(f"check must be a function, not {given['check']!r}")
    return OpOptions(**given)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r:.80}")
    return int(value)


def _rate(given: Any) -> tuple[int, float]:
    """From `"500/min"`, `"20 per 10s"`, or a number of calls a second."""
    calls, _, period = str(given).lower().replace(" per ", "/").partition("/")
    period = period.strip() or "s"
    try:
        count, seconds = float(calls), parse_duration(period if period[0].isdigit() else f"1{period}")
    except ValueError:
        count = seconds = 0.0
    if not (0 < count < float("inf") and seconds > 0):
        raise ValueError(f'{given!r} is not a rate such as "500/min"')
    whole = max(1, int(count))
    return whole, seconds * whole / count


def _retried(given: Any) -> Retried:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        return kinds
    if isinstance(given, type) or not callable(given):
        raise InputError(f"retry_on takes exception classes, or a function of the exception, not {given!r}")
    return given  # type: ignore[no-any-return]


def _names(option: str, given: Any) -> tuple[str, ...]:
    try:
        return tuple(map(os.fsdecode, [given] if isinstance(given, str | os.PathLike) else given))
    except TypeError:
        raise InputError(f"{option} must be a name or a list of names, not {given!r}") from None


class Declared(Generic[P, R]):
    """A function with options. It wraps rather than marks, so one function can have several sets."""

    def __init__(self, function: Callable[P, R], options: OpOptions) -> None:
        if not callable(function):
            raise InputError(f"expected a function, not {function!r}; options are given by keyword")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.options = options

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.options.paces and (paced := call_in_run.get()):
            return paced(self, args, kwargs)  # type: ignore[no-any-return]
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def own_options(function: Any) -> OpOptions:
    """What is declared of the callable itself, through partials and bound methods. The outermost wins."""
    given: dict[str, Any] = {}
    while isinstance(function, Declared | functools.partial | types.MethodType):
        if isinstance(function, Declared):
            options = vars(function.options).items()
            given = {name: value for name, value in options if value != getattr(OpOptions, name)} | given
            function = function.function if type(function) is Declared else None
        else:
            function = function.func if isinstance(function, functools.partial) else function.__func__
    return OpOptions(**given)


@overload
def op(function: Callable[P, R], /, **options: Unpack[OpKeywords]) -> Callable[P, R]: ...
@overload
def op(**options: Unpack[OpKeywords]) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def op(function: Callable[..., Any] | None = None, /, **options: Unpack[OpKeywords]) -> Any:
    """Declare what the cache cannot see for itself about an operation.

    name: the name in reports.
    version: with a unique `name`, stands in for all code, packages and the interpreter.
    files, env: side inputs; `files` takes files, directories and globs.
    ignore: globals or attributes that do not affect the result.
    ttl: items computed through this operation expire after this long.
    store: overrides the estimator for this operation's output.
    keep: always stored and reused, never evicted.
    volatile: always run it, and what follows it.
    check: called before the job starts; it raises to stop the job.
    per_record: overrides the choice to store its results record by record.
    batch: the function takes a list of so many records, and returns a result for each.
    concurrency: calls in flight, for the whole run.
    rate: such as "500/min", for the whole run.
    retries, retry_on: further tries after an exception, with backoff; and after which.
    timeout: for one call.
    max_calls: the run stops before it would make more.

        @cm.op(keep=True, concurrency=16, rate="500/min", retries=5)
        def label(text): ...

        reviews.with_field("label", label, on="text")

    Called outside a job, the function runs as it is. To cache such calls, use `cached`.
    """
    parsed = parse_options(options)
    if function is None:
        return lambda function: Declared(function, parsed)
    return Declared(function, parsed)
