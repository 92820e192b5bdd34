"""Warnings: one for each topic in a run, and errors in their place under `strict`."""

import sys
import warnings
from typing import NamedTuple

from cachemgr.errors import CacheError, CacheWarning
from cachemgr.run_record import Reason
from cachemgr_client.settings import Settings
from cachemgr_estimator.units import format_size

GENERATOR = "a shared random generator"
OPTION = "an option of a library"


class Notice(NamedTuple):
    """Something that the user should hear of once."""

    topic: str
    """Notices on one topic make one warning."""
    detail: str
    kind: str | None = None
    """The kind of reason under which the report lists it. With none, it is a note."""
    operation: str = ""
    warns: bool = True
    fatal_if_strict: bool = False
    fatal: bool = False
    """A step that is paid for would go on uncached."""

    def raise_if_fatal(self, settings: Settings) -> None:
        if settings.policy == "off":
            return
        if self.fatal:
            raise CacheError(self.detail)
        if self.fatal_if_strict and settings.strict:
            raise CacheError(f"{self.detail} (strict is on)")


class Notices:
    def __init__(self, settings: Settings, warned: set[str] | None = None) -> None:
        """`warned` are the topics already warned of, where several calls make one run."""
        self._settings = settings
        self._warned = set() if warned is None else warned
        self.heard: dict[Notice, None] = {}

    def note(self, notice: Notice) -> None:
        notice.raise_if_fatal(self._settings)
        if notice in self.heard or (self._settings.policy == "off" and notice.topic != "scratch"):
            return
        self.heard[notice] = None
        if notice.warns and notice.topic not in self._warned:
            self._warned.add(notice.topic)
            warnings.warn(notice.detail, CacheWarning, stacklevel=_depth_of_caller())

    @property
    def reasons(self) -> list[Reason]:
        return [Reason(notice.kind, notice.operation, notice.detail) for notice in self.heard if notice.kind]

    @property
    def advice(self) -> list[str]:
        return [notice.detail for notice in self.heard if not notice.kind]


def _depth_of_caller() -> int:
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("cachemgr_client", "contextlib")):
        frame, depth = frame.f_back, depth + 1
    return depth


def volatile(label: str) -> Notice:
    detail = f"{label} is volatile, so it and what follows always run"
    return Notice("uncacheable", detail, "uncacheable", label, warns=False)


def uncacheable(label: str, why: str, *, keep: bool) -> Notice:
    if keep:
        return cannot_be_kept(label, why)
    detail = f"{label} and what follows run uncached: {why}"
    return Notice("uncacheable", detail, "uncacheable", label, fatal_if_strict=True)


def cannot_be_kept(label: str, why: str) -> Notice:
    detail = f"{label} is keep=True but cannot be cached, so the run stops before it pays for more: {why}"
    return Notice("uncacheable", detail, "uncacheable", label, fatal=True)


def changes_state(label: str, variable: str, *, keep: bool) -> Notice:
    if variable == GENERATOR:
        why = (
            f"it draws from {variable}, so each record depends on those before it. Use random.Random(record)"
        )
        return uncacheable(label, why, keep=keep)
    if variable == OPTION:
        why = f"it sets {variable} for some records, and so for those after them. Set it in a with block"
        return uncacheable(label, why, keep=keep)
    why = (
        f"it changes {variable} while it runs. If that does not affect its result, declare"
        f" cm.op(ignore=[{variable.rpartition('.')[2]!r}]). To drop repeats use distinct(), and to load"
        " something once use functools.cache"
    )
    return uncacheable(label, why, keep=keep)


def bad_argument(label: str, why: str, *, keep: bool) -> Notice:
    why = f"{why}. If that does not affect its result, name the parameter or attribute in ignore=[...]"
    if keep:
        return cannot_be_kept(label, why)
    return Notice("argument", f"{label} runs uncached: {why}", "uncacheable", label, fatal_if_strict=True)


def not_stored(label: str, why: str, *, warns: bool = False) -> Notice:
    detail = f"the output of {label} was not stored: {why}"
    return Notice("tainted", detail, "not-stored", label, warns, fatal_if_strict=warns)


def not_shared(label: str) -> Notice:
    detail = f"the output of {label} is pickled, so the server gets it only with allow_pickle"
    return Notice("pickled", detail, "not-stored", label, warns=False)


def held(label: str, what: str, declaration: str) -> Notice:
    detail = (
        f"{label} uses {what}, which the cache cannot track, so its results are held: stored, but not"
        f' reused. To reuse them, add @{declaration}(keep=True) or @{declaration}(ttl="1d") above it'
    )
    return Notice(f"held {label}", detail, None, label, fatal_if_strict=True)


def unstorable(label: str, why: str, *, wanted: bool, keep: bool = False) -> Notice:
    """A middle step that yields, say, regex matches is ordinary, so only a wanted output warns."""
    if keep:
        return cannot_be_kept(label, f"its output cannot be stored: {why}. Return plain data")
    detail = f"the output of {label} cannot be stored: {why}"
    return Notice("unstorable", detail, "uncacheable" if wanted else "not-stored", label, wanted, wanted)


def no_room(label: str, size: int, *, keep: bool, full: bool = True) -> Notice:
    """`full` is False when the cache has failed altogether, which has its own warning."""
    why = f"at {format_size(size)} it does not fit the cache" if full else "the cache cannot be written"
    if keep:
        return cannot_be_kept(label, f"its output was not stored: {why}. Raise max_size, or set another dir")
    return Notice("local", f"the output of {label} was not stored: {why}", "not-stored", label, warns=full)


def runs_in_driver(why: str) -> Notice:
    return Notice("driver", f"work runs in this process, not on the cluster: {why}")


def differs_on_workers(name: str) -> Notice:
    detail = (
        f"{name} is not the same on the workers as here. The result is by the workers' view of it, and"
        " cannot be reused until the two agree"
    )
    return Notice("workers' view", detail, fatal_if_strict=True)
