"""The latest report. It is made, and its module imported, only when it is asked for."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from cachemgr.run_record import RunRecord

if TYPE_CHECKING:
    from cachemgr_client.report import Report

Failures = Callable[[], list[tuple[str, str, str]]]
_latest: ContextVar[tuple[Callable[[], RunRecord], Failures] | None] = ContextVar(
    "cachemgr_latest", default=None
)


def set_latest(record: Callable[[], RunRecord], failures: Failures = list) -> None:
    _latest.set((record, failures))


def last_report() -> "Report | None":
    """The report of the latest run or call in this thread or task, or None before the first."""
    from cachemgr_client.report import Report

    latest = _latest.get()
    return Report.of(latest[0](), latest[1]()) if latest else None
