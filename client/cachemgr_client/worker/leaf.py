"""Take one leaf through its wanted chains: from the best items where it has any, storing what pays."""

from collections.abc import Iterator
from itertools import chain as concatenated
from typing import Any

from cachemgr_client.codec import Unreadable
from cachemgr_client.data.places import located, split_at
from cachemgr_client.data.provenance import Cost, Provenance, Result, Skipped
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain
from cachemgr_client.operators import operator_class
from cachemgr_client.sources import Source
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.results import load_result
from cachemgr_client.tasks import LeafTask, Pause, Reply
from cachemgr_client.worker.chain import PassError, Pipeline
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import blame
from cachemgr_client.worker.leaf_outputs import LeafOutputs
from cachemgr_client.worker.passes import Pass, StepPass
from cachemgr_client.worker.step import ready_to_observe
from cachemgr_client.worker.waiting import Waiting, answers_in, places_in
from cachemgr_estimator.rates import Work

BATCH_RECORDS = 256
# An error message is worth running earlier steps again for this long, to find its line.
_RETRACE_SECONDS = 2.0


class Start:
    """Where a tree of passes gets its records: the leaf's input, an item, or the records of a pause."""

    def __init__(
        self, context: WorkerContext, chain: Chain, match: Match | None, given: Result | None
    ) -> None:
        self.top = Pass(chain)
        self.pipeline = Pipeline(context, self.top)
        self.match = match
        self.given = given
        """None for the input of a reader or a join, which has yet to make the records."""
        self.work = Work()
        self.failed = 0


class LeafRun:
    def __init__(self, context: WorkerContext, task: LeafTask, *, partial: bool = False) -> None:
        """A `partial` run is driven a few records at a time, in the driver, and stores no item."""
        self.context = context
        self.task = task
        self.reply = Reply()
        self.starts: list[Start] = []
        self.passes: dict[Chain, Pass] = {}
        self._partial = partial
        self._outputs = LeafOutputs(context, str(task.origin), measured=not partial)
        self._split_starts = task.resumes.starts if task.resumes else []
        ends = [context.job.chains[id] for id in task.ends]
        self._source = ends[0].feed.source
        if task.resumes:
            self._resume(task.resumes)
        # Those that run most come first, so that no item is loaded for what has to be computed anyway.
        for end in sorted(ends, key=lambda end: max((m.depth for m in task.ends[end.id][:1]), default=0)):
            self._reach(end)
        for at in self.passes.values():
            self._equip(at)

    def run(self) -> Reply:
        calling = (at for at in self.passes.values() if isinstance(at, StepPass) and not at.answered)
        with ready_to_observe(self.context.setups[at.step.id] for at in calling if not at.waiting):
            for start in self.starts:
                if start.top.children or start.top.output:
                    for batch in self.batches(start):
                        self.push(start, batch)
                    self.push(start, [], last=True)
        return self.finish()

    def _begin(self, chain: Chain, match: Match | None, given: Result | None) -> Pass:
        self.starts.append(start := Start(self.context, chain, match, given))
        self.passes[chain] = start.top
        return start.top

    def _resume(self, pause: Pause) -> None:
        chain, count = self.context.job.chains[pause.chain], len(self.task.inputs) - self.task.answer_pieces
        inputs, answers = self.task.inputs[:count], self.task.inputs[count:]
        assert chain.parent
        top = self._begin(chain.parent, None, Result(inputs[:-1], pause.provenance))
        top.places = places_in(inputs[-1])
        resumed = self.passes[chain] = StepPass(self.context, chain, top, self._own_files())
        if self.task.answered:
            resumed.answers, resumed.answered = answers_in(answers), True
            resumed.inherited = self.task.answered

    def _reach(self, end: Chain) -> None:
        path = list(end.upward())
        known = next((chain for chain in path if chain in self.passes), None)
        at = self.passes[known] if known else None
        for match in self.task.ends[end.id]:
            if match.depth > (known.depth if known else -1) and (
                given := load_result(self.context.session, match, self.context.metrics)
            ):
                at = self._begin(path[end.depth - match.depth], match, given)
                break
        at = at or self._begin(path[-1], None, None if end.feed.step else Result(self.task.inputs))
        for chain in reversed(path[: end.depth - at.chain.depth]):
            at = self.passes[chain] = StepPass(self.context, chain, at, self._own_files())
        at.wanted = True
        start = next(start for start in self.starts if self._feeds(start, at))
        self.reply.loaded[end.id] = start.match.depth if start.match else 0

    @staticmethod
    def _feeds(start: Start, at: Pass) -> bool:
        while isinstance(at, StepPass):
            at = at.parent
        return at is start.top

    def _own_files(self) -> list[str]:
        return [split.path for split in self.task.splits] if self._source and self._source.whole_files else []

    def _equip(self, at: Pass) -> None:
        context, modes = self.context, self.context.modes
        if not isinstance(at, StepPass):
            given = next(start.given for start in self.starts if start.top is at)
            at.output = context.tools.pieces_writer() if at.wanted and (self._partial or not given) else None
            return
        step = at.step
        if at.wanted and step.kind.shape is Shape.NARROW:
            at.output = context.tools.pieces_writer()
        elif not at.wanted and step.kind.shape is Shape.NARROW and self.task.origin and not self._partial:
            at.recording = context.recording(step, forks=len(at.chain.children) > 1)
        if at.answered:
            return
        out_of_turn = step.id in modes.ordered and self.task.in_turn != at.chain.id and not self._partial
        # What is paid for is stored before a later step can raise.
        follows_paid = isinstance(at.parent, StepPass) and context.session.policy.keeps_items(at.parent.step)
        if step.id in modes.by_row or out_of_turn or (follows_paid and not self._partial):
            at.waiting = Waiting(context.tools)
        elif step.id not in modes.ordered and context.session.policy.may_be_by_row(step):
            at.may_pause = True
            if step.id in modes.cheap:
                context.timings[step.id].take_as_cheap()

    def batches(self, start: Start) -> Iterator[list[Any]]:
        tools = self.context.tools
        batches = tools.batches(start.given.pieces) if start.given else self._input(start)
        for batch in start.pipeline.timed(batches):
            # An item's frames are large, and a costly step should not wait for a whole one.
            yield from (batch[at : at + 4 * BATCH_RECORDS] for at in range(0, len(batch), 4 * BATCH_RECORDS))

    def _input(self, start: Start) -> Iterator[list[Any]]:
        step, task = start.top.chain.step, self.task
        assert step
        if self._source is None:
            if not task.inputs:
                raise Unreadable("the stored result of a join went between lookup and read")
            probe = operator_class(step)(step, self.context.tools, task.inputs, *task.arguments)
            for batch in probe:
                start.work.records_in = probe.records_in
                yield batch
            start.work.records_in = probe.records_in
            return
        batches = self._read(start, self._source)
        yield from _filled(batches) if len(task.splits) > 1 else batches

    def _read(self, start: Start, source: Source) -> Iterator[list[Any]]:
        records = 0
        for split in self.task.splits:
            self._split_starts.append(records)
            start.work.records_in += split.size
            for batch in (reading := source.read(split, BATCH_RECORDS)):
                records += len(batch)
                yield batch
            start.failed += reading.skipped

    def push(self, start: Start, batch: list[Any], *, last: bool = False, at: StepPass | None = None) -> None:
        """With `at`, the batch is one that this pass held back."""
        try:
            if at:
                start.pipeline.descend(at, batch, last)
            else:
                start.pipeline.push(batch, last=last)
        except PassError as failure:
            self._confirm_input()
            for each in self.passes.values():
                if isinstance(each, StepPass):
                    each.end_timing()
            place = self._whereabouts(start, failure.place)
            raise blame(failure.error, failure.failed.step, place, record=failure.record) from None

    def _confirm_input(self) -> None:
        for split in self.task.splits if self._source else ():
            self._source.confirm(split)  # type: ignore[union-attr]

    def finish(self) -> Reply:
        """Account for each pass, and publish each output under the provenance that leads up to it."""
        self._confirm_input()
        finished: list[tuple[Pass, Provenance, float]] = []
        for start in self.starts:
            pending: list[tuple[Pass, Provenance]] = [(start.top, self._provenance_of(start))]
            while pending:
                at, provenance = pending.pop()
                if isinstance(at, StepPass):
                    if at.waiting and not self._partial:
                        self.reply.pauses.append(self.pause(start, at, provenance))
                        continue
                    provenance = Provenance().add(provenance).add(self._account(start, at))
                finished.append((at, provenance, start.pipeline.feed_seconds))
                pending += [(child, provenance) for child in at.children]
        # Only now is it known which steps have changed their state.
        costs: dict[Pass, float] = {}
        for at, provenance, recompute in finished:
            if isinstance(at, StepPass):
                recompute = costs[at.parent] + provenance.costs[at.step.id].seconds
            costs[at] = self._give(at, provenance, recompute)
        return self.reply

    def _provenance_of(self, start: Start) -> Provenance:
        context, seconds, step = self.context, start.pipeline.feed_seconds, start.top.chain.step
        if start.given:
            is_part = not (start.match or self.task.resumes)
            if is_part and start.top.children:
                start.top.children[0].work.seconds += seconds
            else:
                context.metrics.load_seconds += seconds
            return Provenance().add(start.given.provenance)
        assert step
        start.work.seconds, start.work.records_out = seconds, start.top.records_out
        context.metrics.work[step.id].add(start.work)
        records = start.top.records_out if self._source else int(start.work.records_in)
        return context.observation(step).provenance(Cost(seconds, records, start.failed))

    def _account(self, start: Start, at: StepPass) -> Provenance:
        context, provenance = self.context, at.provenance()
        provenance.skipped = tuple(self._skipped(start, at, *failure) for failure in at.failures)
        if not at.answered:
            at.work.records_out = at.records_out if at.step.kind.shape is Shape.NARROW else 0
            if at.work.records_in and at.step.id in context.unloaded:
                context.unloaded.remove(at.step.id)
                at.work.mark_first()
            context.metrics.work[at.step.id].add(at.work)
        return provenance

    def _skipped(self, start: Start, at: StepPass, place: int, error: str) -> Skipped:
        if not self.task.splits:
            return Skipped(at.step.id, "", place, error)
        split, within = split_at(
            self.task.splits, self._split_starts, place if self._is_aligned(start) else ~0
        )
        return Skipped(at.step.id, split.origin, within, error)

    def pause(self, start: Start, at: StepPass, provenance: Provenance) -> Pause:
        assert at.waiting
        ends = [id for id in self.task.ends if at.chain in self.context.job.chains[id].upward()]
        records, index = at.waiting.writer.finish(), at.waiting.index(aligned=self._is_aligned(start))
        return Pause(at.chain.id, ends, provenance, records, index, self._split_starts, at.waiting.head)

    def _give(self, at: Pass, provenance: Provenance, recompute: float) -> float:
        """Returns what the pass's output now costs to get again."""
        context, step = self.context, at.chain.step
        start = next((start for start in self.starts if start.top is at), None)
        if start and start.given and not at.output:
            if at.wanted:
                self.reply.results[at.chain.id] = Result(start.given.pieces, provenance, start.given.facts)
            return recompute
        storable = bool(
            step and self.task.origin and not self._partial and step.id not in context.modes.uncached
        )
        storable = storable and step is not None and context.session.policy.admits(step, provenance)
        if at.wanted:
            result = self.reply.results[at.chain.id] = self._outputs.result(at, provenance)
            if storable:
                self._outputs.store_result(at, result)
        elif at.recording and storable:
            return self._outputs.store_recording(at, provenance, recompute)
        return recompute

    def _is_aligned(self, start: Start) -> bool:
        """Whether the number of a record that is fed in is that of a record of the leaf's splits."""
        if start.match is None:
            return True
        return len(self.task.splits) == 1 and all(
            step.kind.outputs == (1, 1) and not step.skips_errors for step in start.top.chain.steps[1:]
        )

    def _whereabouts(self, start: Start, place: int) -> str:
        if not (self._source and self.task.splits):
            return ""
        if not self._is_aligned(start):
            place = self._retrace(start, place)
        return located(self._source, *split_at(self.task.splits, self._split_starts, place))

    def _retrace(self, start: Start, wanted: int) -> int:
        """The leaf's record behind one of an item's. An item holds no lines, so its steps run for once."""
        context, end = self.context, start.top.chain
        assert start.match
        if (
            wanted < 0
            or start.match.covered_seconds > _RETRACE_SECONDS
            or any(step.options.keep or step.id in context.modes.by_row for step in end.steps)
        ):
            return ~0
        again = LeafRun(
            context, LeafTask(origin=None, ends={end.id: []}, splits=self.task.splits), partial=True
        )
        last = again.passes[end]
        assert isinstance(last, StepPass)
        for at in again.passes.values():
            at.output = None
            if isinstance(at, StepPass):
                at.may_pause = False
        self._split_starts = again._split_starts
        try:
            for batch in concatenated(again.batches(again.starts[0]), [[]]):
                before = last.records_out
                again.starts[0].pipeline.push(batch, last=not batch)
                if wanted < last.records_out:
                    return last.place(last.operator.source(wanted - before))
        except PassError:
            pass
        return ~0


def _filled(batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
    """Small files share batches, since each step is observed anew for each batch."""
    waiting: list[Any] = []
    try:
        for batch in batches:
            waiting += batch
            if len(waiting) >= BATCH_RECORDS:
                yield waiting
                waiting = []
    except Exception:
        yield waiting  # an earlier record's error comes first
        raise
    yield waiting
