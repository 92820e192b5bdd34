"""Warnings: one for each topic in a run, and errors in their place under `strict`."""

import sys
import warnings
from collections.abc import Iterator

from cachemgr.errors import CacheError, CacheWarning
from cachemgr.run_record import Reason
from cachemgr_client.runner.job import Job, Op
from cachemgr_client.runner.lineage import Lineage
from cachemgr_client.runner.tally import Notice
from cachemgr_client.settings import Settings


class Notices:
    def __init__(self, settings: Settings, warned: set[str] | None = None) -> None:
        """`warned` are the topics already warned of, where several calls make one run."""
        self._settings = settings
        self._warned = set() if warned is None else warned
        self.heard: dict[Notice, None] = {}

    def note(self, notice: Notice) -> None:
        if notice in self.heard or self._settings.policy == "off":
            return
        self.heard[notice] = None
        if notice.fatal_if_strict and self._settings.strict:
            raise CacheError(f"{notice.detail} (strict is on)")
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


def always_runs(job: Job) -> Iterator[Notice]:
    """Why the first operation that is never cached is so, if there is one."""
    for op in job.ops[job.cacheable : job.cacheable + 1]:
        if op.options.volatile:
            detail = f"{op.label} is volatile, so it and what follows always run"
            yield Notice("uncacheable", detail, "uncacheable", op.label, warns=False)
        else:
            yield _uncacheable(op, str(op.obstacle))


def changes_state(op: Op, variable: str) -> Notice:
    return _uncacheable(
        op,
        f"it changes {variable} while it runs. If that does not affect its result, declare"
        f" cm.op(ignore=[{variable.rpartition('.')[2]!r}]). To drop repeats use distinct(), and to load"
        " something once use functools.cache",
    )


def bad_argument(op: Op, why: str) -> Notice:
    detail = (
        f"{op.label} runs uncached: {why}. If that does not affect its result, name the parameter or"
        " attribute in ignore=[...]"
    )
    return Notice("argument", detail, "uncacheable", op.label, fatal_if_strict=True)


def changed_meanwhile(op: Op, name: str) -> Notice:
    detail = f"the output of {op.label} was not stored: {name} changed while it ran"
    return Notice("tainted", detail, "not-stored", op.label, warns=False)


def _uncacheable(op: Op, why: str) -> Notice:
    detail = f"{op.label} and what follows run uncached: {why}"
    return Notice("uncacheable", detail, "uncacheable", op.label, fatal_if_strict=True)


def untracked(job: Job, lineage: Lineage, cacheable: int) -> Iterator[Notice]:
    for index, what in sorted(lineage.untracked):
        op = job.ops[index]
        if index < cacheable and not op.accepted:
            detail = (
                f"{op.label} uses {what}, which the cache cannot track, so its results are not reused. To"
                ' reuse them, add @cm.op(ttl="1d") or @cm.op(keep=True); or say @cm.op(volatile=True)'
            )
            yield Notice(f"untracked {index}", detail, None, op.label, fatal_if_strict=True)


def unstorable(op: Op, why: str, *, wanted: bool) -> Notice:
    """A middle step that yields, say, regex matches is ordinary, so only a wanted output warns."""
    detail = f"the output of {op.label} cannot be stored: {why}"
    return Notice("unstorable", detail, "uncacheable" if wanted else "not-stored", op.label, wanted, wanted)


def runs_in_driver(why: str) -> Notice:
    return Notice("driver", f"the job runs in this process, not on the cluster: {why}")


def differs_on_workers(name: str) -> Notice:
    detail = (
        f"{name} is not the same on the workers as here. The result is by the workers' view of it, and"
        " cannot be reused until the two agree"
    )
    return Notice("workers' view", detail, fatal_if_strict=True)
