"""Compute the stages that a plan needs. Each is a coroutine that waits for its leaves, and merges them."""

from collections import deque
from collections.abc import Callable, Coroutine, Hashable, Iterator
from itertools import chain as concatenated
from itertools import pairwise
from typing import Any, TypeVar

from cachemgr_client.data.pieces import Piece
from cachemgr_client.data.provenance import Cost, Provenance, Result
from cachemgr_client.graph import keys
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain, Feed, Scope, Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.shuffle import Shuffle
from cachemgr_client.planning.parts import part_origins, parts_of
from cachemgr_client.planning.plan import ChainPlan
from cachemgr_client.planning.run_log import across
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.scheduler.fills import Fillers
from cachemgr_client.scheduler.leaves import Delivery, FeedRun
from cachemgr_client.scheduler.loop import Promise
from cachemgr_client.scheduler.state import RunState
from cachemgr_client.storage.policy import SMALL_RESULT_BYTES
from cachemgr_estimator.rates import Work

T = TypeVar("T")


class Scheduler:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.fillers = Fillers(state)
        self._planner, self._plan = state.planner, state.planner.plan
        self._started: dict[Hashable, Promise[Any]] = {}
        self._streams: dict[Stage, list[deque[Piece]]] = {}
        self._feed_runs: dict[Feed, FeedRun] = {}
        self._joins: dict[Feed, Any] = {}
        self._earlier: dict[Feed, Provenance] = {}
        self._served: dict[Step, tuple[int, int]] = {}

    def outputs(self) -> list[Iterator[Piece]]:
        """For each output, its pieces as they come. All outputs advance while any one is being read."""
        streams = [(stage, deque[Piece]()) for stage in self.state.job.outputs]
        for stage, pieces in streams:
            self._streams.setdefault(stage, []).append(pieces)
        return [self._stream(self._result(stage), pieces) for stage, pieces in streams]

    def _stream(self, result: Promise[Result], pieces: deque[Piece]) -> Iterator[Piece]:
        def is_ready() -> bool:
            reading = any(feed.source and run.unfinished for feed, run in self._feed_runs.items())
            self.state.phase = "map" if reading else "reduce"
            return bool(pieces) or result.done

        while self.state.run_until(is_ready) or pieces:  # type: ignore[func-returns-value]
            yield self.state.dispatcher.engine.fetch(pieces.popleft())

    def _once(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, T]]) -> Promise[T]:
        if key not in self._started:
            self._started[key] = self.state.loop.spawn(make())
        return self._started[key]

    def _result(self, stage: Stage) -> Promise[Result]:
        return self._once(stage, lambda: self._compute(stage))

    async def _compute(self, stage: Stage) -> Result:
        state, result = self.state, self._plan.stored.get(stage)
        if result is None and stage.step is None:
            return await self._emit(stage)
        if result is None:
            merge = {Shape.TREE: self._tree, Shape.FIRST: self._first}.get(stage.shape, self._flat)
            result = await merge(stage)
            state.log.used(result.provenance)
            # Each segment is an item already, and a copy of them all would be written anew every day.
            if "segments" not in result.facts or result.length <= SMALL_RESULT_BYTES:
                await state.store(self._planner.origin(stage), stage.scope, result, whole=True)
        self._give(stage, result.pieces)
        return result

    def _give(self, stage: Stage, pieces: list[Piece]) -> None:
        for stream in self._streams.get(stage, ()):
            stream += pieces

    async def _leaves(self, feed: Feed) -> None:
        """Find a feed's leaves, once the stages that it takes from have ended."""
        state, plan = self.state, self._plan
        if feed.step and feed.stages:
            from cachemgr_client.scheduler.joins import JoinFeed

            sides = [await side for side in [self._once(s, lambda s=s: self._apart(s)) for s in feed.stages]]  # type: ignore[misc]
            self._joins[feed] = join = JoinFeed(state, feed, [results for results, _ in sides])
            plan.leaves[feed] = await join.leaves()
            self._earlier[feed] = Provenance.overlaid(provenance for _, provenance in sides)
        elif feed.stages:
            result = await self._result(feed.stages[0])
            self._earlier[feed] = result.provenance
            if feed not in plan.leaves:
                plan.leaves[feed] = await state.drive(parts_of(feed, result, state.session.limits))
        if feed.stages:
            self._planner.validity.world.look_again()

    async def _start_feed(self, feed: Feed) -> dict[Chain, Delivery]:
        state = self.state
        await self._once(("leaves", feed), lambda: self._leaves(feed))
        plans = [plan for chain, plan in self._plan.chains.items() if chain.feed is feed]
        plans = plans or list(
            map(state.explainer.explained, self._planner.plan_feed(feed, state.modes.ordered))
        )
        self._feed_runs[feed] = run = FeedRun(state, self.fillers, feed, self._served)
        return await run.start(plans, self._joins[feed].supply if feed in self._joins else None)

    async def _deliveries(self, chains: list[Chain]) -> list[Delivery]:
        feeds = [self._once(chain.feed, lambda feed=chain.feed: self._start_feed(feed)) for chain in chains]  # type: ignore[misc]
        return [dict((await feed).get(chain, {})) for chain, feed in zip(chains, feeds, strict=True)]

    def _provenance(self, chains: list[tuple[Chain, Provenance]]) -> Provenance:
        """Of a stage: its chains' own, and that of all before their feeds."""
        earlier = [self._earlier[chain.feed] for chain, _ in chains if chain.feed in self._earlier]
        return Provenance.overlaid([*earlier, across(chains)])

    async def _emit(self, stage: Stage) -> Result:
        """An output's narrow end. Its leaves are the result, which is also kept whole if it is small."""
        wanted_whole = any(other.inner is stage for other in self._plan.needed)
        kept, length, provenances = list[Piece](), 0, []
        for chain, delivery in zip(stage.chains, await self._deliveries(stage.chains), strict=True):
            leaves = []
            for node in list(delivery):
                result = await delivery.pop(node)
                length += result.length
                leaves.append(result.provenance)
                kept += result.pieces
                if not wanted_whole and length > SMALL_RESULT_BYTES:
                    kept = []
                self._give(stage, result.pieces)
                if not wanted_whole and sum(other.chains.count(chain) for other in self._plan.needed) == 1:
                    result.pieces = []
            provenances.append((chain, Provenance.joined(leaves)))
        whole = Result([piece for piece in kept if piece.records], self._provenance(provenances))
        self.state.log.used(whole.provenance)
        if length <= SMALL_RESULT_BYTES:
            await self.state.store(self._planner.origin(stage), stage.scope, whole, whole=True)
        return whole

    async def _apart(self, stage: Stage) -> tuple[list[Result], Provenance]:
        deliveries = await self._deliveries(stage.chains)
        chains = [[await result for result in delivery.values()] for delivery in deliveries]
        joined = [Provenance.joined(result.provenance for result in results) for results in chains]
        return list(concatenated.from_iterable(chains)), self._provenance(
            list(zip(stage.chains, joined, strict=True))
        )

    async def _merged(self, stage: Stage, results: list[Result], *, small: bool = False) -> Result:
        """Its provenance is only that of the merging. The results give up their pieces."""
        assert stage.step
        shuffle = Shuffle(stage.step, self.state.session.limits)
        self.state.log.metrics.work[stage.step.id].merged_bytes += sum(result.length for result in results)
        merging = shuffle.merge([piece for result in results for piece in result.pieces], small)
        for result in results:
            result.pieces = []
        return Result(await self.state.drive(merging), shuffle.provenance)

    async def _tree(self, stage: Stage) -> Result:
        deliveries = await self._deliveries(stage.chains)
        plans, several = [self._plan.chains[chain] for chain in stage.chains], len(stage.chains) > 1
        roots = await self.state.loop.gather(
            self._node(stage, plan, plan.root, delivery, stores=several)
            for plan, delivery in zip(plans, deliveries, strict=True)
        )
        provenance = self._provenance(
            [(plan.chain, root.provenance) for plan, root in zip(plans, roots, strict=True)]
        )
        merged = await self._merged(stage, roots) if several else Result(roots[0].pieces)
        return self._ended(stage, merged, provenance)

    async def _node(
        self, stage: Stage, plan: ChainPlan, node: Subtree, delivery: Delivery, *, stores: bool
    ) -> Result:
        if node in delivery:
            return await delivery[node]
        below = (self._node(stage, plan, child, delivery, stores=True) for child in node.children)
        results = await self.state.loop.gather(below)
        source = plan.chain.feed.source
        merged = await self._merged(
            stage, results, small=bool(source) and 0 < node.size <= self._planner.full_size(plan.chain.feed)
        )
        merged.provenance = Provenance.joined([merged.provenance, *(result.provenance for result in results)])
        if stores and node.digested:
            await self.state.store(node.origin, plan.chain.scope, merged)
        return merged

    async def _flat(self, stage: Stage) -> Result:
        results, provenance = await self._apart(stage)
        ends = await self._segment_ends(stage, results)
        if len(ends) < 2:
            return self._ended(stage, await self._merged(stage, results), provenance)
        segments = await self.state.loop.gather(
            self._segment(stage, results[a:b]) for a, b in pairwise([0, *ends])
        )
        merged = Result(
            [piece for segment in segments for piece in segment.pieces],
            Provenance.joined(segment.provenance for segment in segments),
            {"segments": [len(segment.pieces) for segment in segments if segment.pieces]},
        )
        return self._ended(stage, merged, provenance)

    async def _segment_ends(self, stage: Stage, results: list[Result]) -> list[int]:
        if not stage.codes or len(results) < 2:
            return []
        from cachemgr_client.operators.segments import MOST_CODES, segment_ends

        state = self.state
        codes = [
            await result for delivery in await self._deliveries(stage.codes) for result in delivery.values()
        ]
        if sum(result.records for result in results) > MOST_CODES:
            return []
        pieces = [state.dispatcher.engine.fetch(result.pieces[0]) for result in codes]
        return segment_ends([batch[0] for batch in state.context.tools.batches(pieces)])

    async def _segment(self, stage: Stage, results: list[Result]) -> Result:
        assert stage.step
        state, scope = self.state, Scope.of((stage.step,))
        pieces = [piece for result in results for piece in result.pieces]
        origin = keys.segment_origin(part_origins(stage, pieces))
        # A lone leaf's groups are merged already.
        lone = len(results) == 1 and stage.step.function is None and stage.step.kind.takes_pairs
        storable = (
            not lone and self._planner.is_cached(scope) and not any(piece.unstorable for piece in pieces)
        )
        matches = self._planner.matcher.find([origin], scope, exact=True)[0].matches[:1] if storable else []
        self._planner.matcher.touch(matches)
        if matches and (stored := await state.load(matches[0])):
            return stored
        merged = await self._merged(stage, results)
        if storable:
            await state.store(origin, scope, merged)
        return merged

    def _ended(self, stage: Stage, merged: Result, provenance: Provenance) -> Result:
        assert stage.step
        merged.provenance = provenance.add(merged.provenance)
        self._planner.rates.saw_merge(
            stage.step, provenance.costs.get(stage.step.id, Cost()).records, merged.records
        )
        return merged

    async def _first(self, stage: Stage) -> Result:
        assert stage.inner and stage.step
        state, limit = self.state, stage.step.parameters["n"]
        lazy = self._plan.is_lazy(stage)
        inner = await (self._lazily(stage.inner, limit) if lazy else self._result(stage.inner))
        records: list[Any] = []
        for piece in inner.pieces:
            batches = state.context.tools.batches(
                [state.dispatcher.engine.fetch(piece)] if len(records) < limit else []
            )
            while len(records) < limit and (batch := next(batches, None)) is not None:
                records += batch[: limit - len(records)]
        provenance = Provenance().add(inner.provenance)
        if stage.inner.step is None and stage.inner in self._plan.stored:
            steps = {step.id for chain in stage.inner.chains for step in chain.steps}
            provenance = provenance.in_part(len(records) / max(inner.records, 1), steps)
        provenance.spend(stage.step.id, Cost(records=len(records)))
        state.log.metrics.work[stage.step.id].add(Work(0.0, len(records), len(records)))
        return Result([state.context.tools.writer().write(records).finish()], provenance)

    async def _lazily(self, stage: Stage, limit: int) -> Result:
        from cachemgr_client.scheduler.first import first_of_leaf

        state, pieces, provenances, needed = self.state, list[Piece](), [], limit
        for chain in stage.chains:
            feed, leaves = chain.feed, []
            if needed > 0:
                await self._once(("leaves", feed), lambda feed=feed: self._leaves(feed))  # type: ignore[misc]
            for node in self._plan.leaves.get(feed, ()):
                if needed <= 0:
                    break
                plan = ChainPlan(chain, node, self._planner.frontier(chain, [node]))
                [wanted] = state.explainer.explained(plan).frontier
                if feed in self._joins:
                    await self._joins[feed].supply([node])
                result = await first_of_leaf(state, self.fillers, chain, wanted, needed)
                state.log.served(chain, result.provenance)
                pieces += result.pieces
                needed -= result.records
                leaves.append(result.provenance)
            provenances.append((chain, Provenance.joined(leaves)))
        return Result(pieces, self._provenance(provenances))

    def halt(self, *, kill: bool) -> None:
        """Let no task, call or lease outlive the attempt, and lose no answer that has come."""
        state, fillers = self.state, self.fillers.by_step.values()
        state.progress.close()
        try:
            state.pacings.stop()
            state.dispatcher.abandon(wait_for_calls=not kill)
        finally:
            try:
                for filler in fillers:
                    filler.close()
                state.dispatcher.engine.stop(kill=kill)
                for table in state.tables.values():
                    table.seal()
            finally:
                state.loop.close()
                state.session.leases.close(upload=not kill)
