"""Checks of what a `Dataset`'s methods are given."""

import numbers
from collections.abc import Callable
from typing import Any

from cachemgr.errors import InputError

_HOWS = ("inner", "left", "outer", "semi", "anti")


def function(who: str, given: Any) -> Callable[..., Any]:
    if not callable(given):
        raise InputError(f"{who} takes a function, not {given!r:.80}")
    return given  # type: ignore[no-any-return]


def on_error(given: Any) -> dict[str, str]:
    """As a step's parameters. The default is none, as it was before there was a choice."""
    if given not in ("raise", "skip"):
        raise InputError(f'on_error={given!r:.80} is neither "raise" nor "skip"')
    return {"on_error": "skip"} if given == "skip" else {}


def fields(name: str, given: Any) -> tuple[Any, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not names or not all(isinstance(each, str | int) for each in names):
        raise InputError(f"{name} takes the name of a field, or a list of names, not {given!r:.80}")
    return names


def how(given: Any) -> str:
    if given not in _HOWS:
        swap = ". For a right join, swap the sides" if given == "right" else ""
        raise InputError(f"how={given!r:.80} is not one of {', '.join(_HOWS)}{swap}")
    return str(given)


def fraction(given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not 0 <= float(given) <= 1:
        raise InputError(f"fraction must be a number from 0 to 1, not {given!r:.80}")
    return float(given)
