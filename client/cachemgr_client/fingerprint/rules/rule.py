"""What a row of the table of rules says."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from ..attributes import attribute_of, slots_of
from ..tokens import MISSING

Reduction = tuple[Any, ...]


class Rule(NamedTuple):
    """How the instances of a library's class count, and how they travel to a worker.

    Attributes that the user or a subclass has added always count as well.
    """

    counts: Callable[[Any], object] | None = None
    """Returns all of an instance that can change an answer, or None. It stands in for the pickled state."""
    sends: Callable[[Any], Reduction] | None = None
    """Stands in for `__reduce__`."""
    state: Callable[[Any], Any] | None = None
    """For an instance that counts by its pickled state: returns that state, less what is incidental."""
    adds: Callable[[Any], object] | None = None
    """Returns what the pickled state leaves out, or None."""
    caches: tuple[str, ...] = ()
    """Attributes that reading an instance may fill."""
    tidies: Callable[[Any], Callable[[], dict[str, Any]] | None] | None = None
    """If a read may rearrange this instance, a function that then returns those attributes as they were."""
    displays: bool = False
    """Code that only calls its methods sees nothing of it."""
    connects: bool = False
    """It keeps sockets open, which two processes must not share."""
    limits: bool = False
    """It limits the calls of one process, so each copy would allow as many again."""


def nothing(value: object) -> None:
    return None


def fields(*names: str) -> Callable[[Any], object]:
    """Those of these attributes that the installed version of the library has."""
    return lambda value: [(name, getattr(value, name)) for name in names if hasattr(value, name)]


def afresh(**makers: Callable[[], object] | None) -> Callable[[Any], Reduction]:
    """Send an instance as it is, but for these attributes, which the worker makes anew or leaves unset."""

    def reduce(value: Any) -> Reduction:
        slots = {name: attribute_of(value, name) for name in slots_of(type(value))}
        state = {name: item for name, item in slots.items() if item is not MISSING}
        state.update(getattr(value, "__dict__", ()))
        present = [name for name in makers if state.pop(name, MISSING) is not MISSING]
        made = {name: makers[name] for name in present if makers[name]}
        return object.__new__, (type(value),), (state, made), None, None, _restore

    return reduce


def _restore(value: object, parts: tuple[dict[str, Any], dict[str, Callable[[], object]]]) -> None:
    state, makers = parts
    for name, item in (state | {name: make() for name, make in makers.items()}).items():
        object.__setattr__(value, name, item)


def stays(value: object) -> NoReturn:
    raise TypeError(f"it is a {type(value).__module__}.{type(value).__name__}, which belongs to this process")
