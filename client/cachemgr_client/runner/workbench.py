"""What one process needs to run a job's tasks."""

import time
from collections.abc import Iterable
from typing import Any

from cachemgr.cache import Memo
from cachemgr.item import Item
from cachemgr_client.codec import Codec
from cachemgr_client.fingerprint import Fingerprint
from cachemgr_client.runner.job import Job, Op
from cachemgr_client.runner.lineage import Lineage
from cachemgr_client.runner.matcher import Match
from cachemgr_client.runner.pieces import Piece
from cachemgr_client.runner.publisher import Publisher
from cachemgr_client.runner.recording import Recorder
from cachemgr_client.runner.tally import Notice, Tally
from cachemgr_client.runner.tasks import QUICK_SECONDS, Brief
from cachemgr_client.runner.tiers import Tiers
from cachemgr_client.side_inputs.observer import Observer
from cachemgr_client.side_inputs.process import CodeFacts, ProcessWatch, is_variation, scan_code

# One slow split may only have been descheduled.
_SLOW_IN_A_ROW = 2
_WORK_PER_CHECK = 10


class Watching:
    def __init__(self, observer: Observer, facts: CodeFacts) -> None:
        self.observer, self.process = observer, ProcessWatch(facts)
        self.untracked = facts.untracked

    def __enter__(self) -> None:
        self.observer.__enter__()
        self.process.__enter__()

    def __exit__(self, *error: object) -> None:
        self.process.__exit__(*error)
        self.observer.__exit__(*error)


class Workbench:
    def __init__(self, brief: Brief, job: Job, tiers: Tiers, memo: Memo | None) -> None:
        self.brief = brief
        self.job = job
        self.tiers = tiers
        self.memo = memo
        self.codec = Codec(job.classes)
        self.publisher = Publisher(job, brief.settings, tiers, brief.pace)
        self.tally = Tally()
        self._slow_splits = _SLOW_IN_A_ROW
        self.recorder = Recorder(self.codec, brief.chances)
        self.feed_rates: dict[int, float] = {}
        """By the first operation to run: the seconds that getting a record took on the last split."""
        self.unloaded = {op.index for op in job.ops if op.fingerprint and op.fingerprint.memos}
        """The operations that have a memo, which they have yet to fill in this process."""
        self.untracked: dict[int, CodeFacts] = {}
        self.effects: list[object] | None = None
        self._mutated: tuple[int, str] | None = None
        self.next_resumes: int | None = None
        """The `stop` of the next task's match, or 0. None unless that task directly follows in this unit."""
        self.unchecked: tuple[int, int] | None = None
        """Operations that have run since their large values were looked through. Nothing may be flushed."""
        self.check_seconds = self.patience = self._check_due = 0.0
        self.differing = {op.index for op in job.ops if op.operation.fingerprint != brief.digests[op.index]}

    @property
    def quick(self) -> bool:
        """Whether the latest splits took too little time to deserve items, were they among thousands."""
        return self._slow_splits < _SLOW_IN_A_ROW

    def timed_a_split(self, seconds: float) -> None:
        self._slow_splits = 0 if seconds < QUICK_SECONDS else self._slow_splits + 1

    def check_stop(self) -> None:
        """Called between batches. A worker process raises here once its run has ended."""

    def observer(
        self,
        op: Op,
        exempt: Iterable[str] = (),
        *,
        given: Iterable[Fingerprint] = (),
        values: Any = (),
        kind: type[Observer] = Observer,
    ) -> Any:
        """`given` is the code among a call's arguments."""
        if op.fingerprint is None or self.brief.settings.policy == "off":
            return None
        # A record may be an earlier step's object, whose methods reach what that step does.
        earlier = [each.fingerprint for each in self.job.ops[: op.index] if each.fingerprint]
        reached = [*(found for found in earlier if found.defines_methods), *given, op.fingerprint]
        memos = {id(memo): memo for found in reached for memo in found.memos}
        holders = {code: keeps for found in reached for code, keeps in found.holders.items()}
        if op.index not in self.untracked:
            self.untracked[op.index] = scan_code(op.function, accepted=op.accepted)
        facts = self.untracked[op.index]
        if given:
            facts = scan_code(op.function, accepted=op.accepted, given=values)
        return Watching(kind(memos.values(), exempt, self.memo, holders), facts)

    def lineage(self, op: Op, observer: Any, seconds: float) -> Lineage:
        """What running this operation once adds to a result's lineage."""
        lineage = Lineage({op.index: seconds}, frozenset(self.brief.declared.get(op.index, ())))
        for ttl in (op.options.ttl, self.brief.settings.ttl):
            if ttl is not None:
                lineage.expire_by(time.time() + ttl)
        if op.index in self.differing:
            self._taint(
                lineage, op, "a worker's Python, packages or code differ from the driver's", warns=True
            )
        if observer is not None:
            observed = observer.observer.finish()
            used = observer.process.finish()
            self.effects = used.effects
            lineage.side_inputs |= frozenset(observed.side_inputs)
            untracked = (*observed.untracked, *observer.untracked, *used.untracked)
            lineage.side_inputs |= {s for s in used.side_inputs if not (untracked and is_variation(s))}
            if used.draws and used.effects and op.step.kind != "cached":
                self._mutated = op.index, "a shared generator"
                lineage.tainted = True
            if used.unstable:
                self._taint(lineage, op, f"{used.unstable} changed while it ran", warns=False)
            lineage.untracked = frozenset((op.index, what) for what in untracked)
            lineage.expire_by(observed.expires)
            if observed.unstable:
                self._taint(lineage, op, f"{observed.unstable} changed while it ran", warns=False)
            if observed.unstorable:
                self._taint(lineage, op, observed.unstorable, warns=False)
        return lineage

    def _taint(self, lineage: Lineage, op: Op, why: str, *, warns: bool) -> None:
        lineage.tainted = True
        detail = f"the output of {op.label} was not stored: {why}"
        self.tally.notice(Notice("tainted", detail, "not-stored", op.label, warns, fatal_if_strict=warns))

    def mutated(self, start: int, stop: int) -> tuple[int, str] | None:
        """Once state has changed, all that this process computes later rests on the change."""
        if change := self._first_change(start, stop, skim=False):
            self._mutated = change
            if self.unchecked:  # any of the waiting items may rest on it
                self.publisher.discard()
        self.unchecked = None
        return self._mutated

    def mutated_by_leaf(self, start: int, resumed: int, stop: int) -> tuple[int, str] | None:
        """Large values are looked through once for a row of short tasks.

        The next task must run all the operations that this one has. The row's results are then those of a
        plain loop whichever of its tasks changes a value, and only its items are in doubt.
        """
        if not any(op.fingerprint and op.fingerprint.large for op in self.job.ops[start:stop]):
            return self.mutated(start, stop)
        began = time.perf_counter()
        continues = self.next_resumes is not None and self.next_resumes <= resumed
        if continues and began < self._check_due and not self._first_change(start, stop, skim=True):
            self.unchecked = (start, stop)
            return self._mutated
        self.mutated(start, stop)
        seconds = time.perf_counter() - began
        self.check_seconds += seconds
        self.patience = _WORK_PER_CHECK * seconds
        self._check_due = began + seconds + self.patience
        return self._mutated

    def _first_change(self, start: int, stop: int, *, skim: bool) -> tuple[int, str] | None:
        for op in self.job.ops[start : min(stop, self._mutated[0]) if self._mutated else stop]:
            found = op.fingerprint
            if found and found.digest and (variable := found.changed_state(skim=skim)):
                return op.index, variable
        return None

    def load(self, match: Match, item: Item, *, mapped: bool = False) -> list[Piece] | None:
        return self.publisher.load(match, item, self.tally, mapped=mapped)
