"""One process's calls of one function, which history keeps as one run with a split for each call."""

import os
import threading
from collections import Counter
from dataclasses import field, replace

from cachemgr.quick_classes import quick_dataclass
from cachemgr.run_record import Reason, RunError, RunRecord, StepRecord
from cachemgr_client.graph.compile import Job
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.session import Session
from cachemgr_client.storage.tiers import LOCAL

_WRITE_SECONDS = 1.0
# Beside a call this long, a write costs nothing, and many frameworks end their workers without notice.
_LONG_CALL_SECONDS = 0.02
_MOST_REASONS = 40


@quick_dataclass(slots=True)
class CallMetrics:
    """What one call, or all of them so far, did."""

    depths: Counter[int] = field(default_factory=Counter)
    """How many calls began after so many steps, which came from the cache."""
    seconds: float = 0.0
    evicted_seconds: float = 0.0
    input_bytes: int = 0
    spent: dict[int, float] = field(default_factory=dict)
    avoided: dict[int, float] = field(default_factory=dict)
    """Like `spent`, in seconds by step."""
    reasons: dict[Reason, int] = field(default_factory=dict)
    advice: dict[str, None] = field(default_factory=dict)
    error: RunError | None = None

    def add(self, other: "CallMetrics") -> None:
        self.seconds += other.seconds
        self.evicted_seconds += other.evicted_seconds
        self.input_bytes += other.input_bytes
        self.error = other.error or self.error
        for depth, calls in other.depths.items():
            self.depths[depth] += calls
        for own, others in ((self.spent, other.spent), (self.avoided, other.avoided)):
            for step, seconds in others.items():
                own[step] = own.get(step, 0.0) + seconds
        for reason, splits in other.reasons.items():
            if reason in self.reasons or len(self.reasons) < _MOST_REASONS:
                self.reasons[reason] = self.reasons.get(reason, 0) + splits
        if other.advice and len(self.advice) < _MOST_REASONS:
            self.advice |= other.advice


class CallLog:
    """It is written after calls 1, 2, 4, 8 and so on, after a long call, once a second, and at exit."""

    def __init__(self, job: Job, session: Session) -> None:
        self.warned: set[str] = set()
        self.tables: set[str] = set()
        """Those whose rows were used since the last write."""
        self._job = job.name
        self._steps = [(step.label, step.kind.name) for step in job.steps]
        self._session = session
        self._id = os.urandom(8).hex()
        self._started = session.clock.now()
        self._lock = threading.RLock()
        self._total = CallMetrics()
        self._reads = Counter[str]()
        self._used: set[str] = set()
        self._calls = self._written = 0
        self._due = 0.0

    def enter(self, call: CallMetrics, tier: str | None, match: Match | None, now: float) -> bool:
        """`tier` served the call, from `match` or else from a row. Returns whether a write is due."""
        with self._lock:
            self._total.add(call)
            if tier:
                self._reads[tier] += 1
            if match and tier == LOCAL:
                self._used.add(match.item.key)
            calls = self._calls = self._calls + 1
        return now > self._due or call.seconds > _LONG_CALL_SECONDS or not calls & (calls - 1)

    def write(self) -> None:
        session, local = self._session, self._session.tiers.local
        with self._lock:
            if self._written == self._calls:
                return
            self._written, self._due = self._calls, session.clock.timer() + _WRITE_SECONDS
            used, tables, self._used, self.tables = list(self._used), list(self.tables), set(), set()
            if used:
                local.touch(used)
            if tables:
                local.tell(lambda cache: cache.touch_rows(tables))
            reads = {f"{tier}_reads": count for tier, count in self._reads.items()}
            session.record(replace(self.record(self._total), details=reads))

    def record(self, calls: CallMetrics) -> RunRecord:
        avoided: dict[str, float] = {}
        for id, seconds in calls.avoided.items():
            if seconds:
                avoided[self._steps[id][0]] = avoided.get(self._steps[id][0], 0.0) + seconds
        steps = []
        for id, (label, kind) in enumerate(self._steps[1:], 1):
            reused = sum(count for depth, count in calls.depths.items() if depth > id)
            inputs = (id - 2,) if id > 1 else ()
            steps.append(
                StepRecord(
                    label, calls.depths.total() - reused, reused, calls.spent.get(id, 0.0), kind, inputs
                )
            )
        exact, computed = calls.depths[len(self._steps)], calls.depths[0]
        return RunRecord(
            id=self._id,
            job=self._job,
            started=self._started,
            seconds=calls.seconds,
            status="failed" if calls.error else "succeeded",
            kind="calls",
            input_bytes=calls.input_bytes or None,
            splits_exact=exact,
            splits_subset=calls.depths.total() - exact - computed,
            splits_computed=computed,
            reasons=tuple(replace(reason, splits=splits) for reason, splits in calls.reasons.items()),
            advice=tuple(calls.advice),
            compute_seconds=sum(calls.spent.values()),
            avoided_seconds=sum(calls.avoided.values()),
            overhead_seconds=max(0.0, calls.seconds - sum(calls.spent.values())),
            avoided_by_operation=avoided,
            evicted_seconds=calls.evicted_seconds,
            steps=tuple(steps),
            error=calls.error,
        )
