"""Get a feed's leaves through their chains: load what is stored, run the rest, and resume what pauses."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.keys import item_key
from cachemgr_client.graph.stages import Chain, Feed
from cachemgr_client.graph.step import Step
from cachemgr_client.planning.modes import estimate, leaf_task
from cachemgr_client.planning.plan import ChainPlan, Wanted
from cachemgr_client.planning.run_log import EXACT, outcome_of
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.scheduler.dispatch import Group
from cachemgr_client.scheduler.fills import Fillers
from cachemgr_client.scheduler.loop import Promise
from cachemgr_client.scheduler.open_leaves import Arrival
from cachemgr_client.scheduler.state import RunState, changed_too_late
from cachemgr_client.storage.tiers import CLUSTER
from cachemgr_client.tasks import TASK_SECONDS, LeafTask, Pause, Reply

# A lease costs a few round trips, which a shorter task does not repay.
_LEASED_SECONDS = 0.002
_RESUMING_SECONDS_PER_RECORD = 3e-6

Delivery = dict[Subtree, Promise[Result]]
"""In input order, nodes that cover all the leaves of a chain, each with its result to come."""


class Turn(NamedTuple):
    """A leaf's turn at a step that must get its records in order."""

    chain: Chain
    begun: Promise[None]
    ended: Promise[None]


async def take_turns(step: Step, turns: list[Turn]) -> None:
    for turn in turns:
        turn.begun.set(None)
        await turn.ended


class _Leaf(NamedTuple):
    node: Subtree
    wanted: dict[Chain, Wanted]
    results: dict[int, Promise[Result]]


class FeedRun:
    def __init__(
        self, state: RunState, fillers: Fillers, feed: Feed, served: dict[Step, tuple[int, int]]
    ) -> None:
        """`served` has, for each step that could change its state, the furthest leaf that is past it."""
        self._state = state
        self._fillers = fillers
        self._feed = feed
        self._served = served
        self._groups: dict[int | None, Group] = {}
        self.unfinished = 0

    async def start(
        self, plans: list[ChainPlan], supply: Callable[[list[Subtree]], Awaitable[None]] | None
    ) -> dict[Chain, Delivery]:
        """`supply` gives input to the leaves that turn out to need it."""
        state, deliveries, leaves = self._state, dict[Chain, Delivery](), dict[int, _Leaf]()
        for plan in plans:
            deliveries[plan.chain] = delivery = {}
            for wanted, result in await self._loaded(plan, plan.frontier):
                node = wanted.node
                delivery[node] = promise = state.loop.promise()
                if result:
                    self._deliver(plan.chain, node, promise, result)
                    state.log.count(self._feed, node, EXACT)
                else:
                    leaf = leaves.setdefault(node.first, _Leaf(node, {}, {}))
                    leaf.wanted[plan.chain], leaf.results[plan.chain.id] = wanted, promise
        if supply:
            await supply(
                [
                    leaf.node
                    for leaf in leaves.values()
                    if not all(w.finding.matches for w in leaf.wanted.values())
                ]
            )
        self.unfinished = len(leaves)
        for _, leaf in sorted(leaves.items()):
            state.loop.spawn(self._run(leaf))
        return deliveries

    async def _loaded(self, plan: ChainPlan, frontier: list[Wanted]) -> list[tuple[Wanted, Result | None]]:
        """Inner nodes are loaded at once, since one that has gone is replaced by its children."""
        state = self._state
        state.planner.matcher.touch(match for each in frontier for match in each.finding.matches[:1])
        inner = [each for each in frontier if not each.node.is_leaf]
        results = iter(await state.loop.gather(state.load(each.finding.matches[0]) for each in inner))
        loaded: list[tuple[Wanted, Result | None]] = []
        for each in frontier:
            if each.node.is_leaf or (result := next(results)):
                loaded.append((each, None if each.node.is_leaf else result))
            else:
                below = plan._replace(frontier=state.planner.frontier(plan.chain, each.node.children))
                loaded += await self._loaded(plan, state.explainer.explained(below).frontier)
        return loaded

    async def _run(self, leaf: _Leaf) -> None:
        state = self._state
        task = leaf_task(state.planner, state.modes, leaf.wanted)
        state.progress.expect(seconds := task.seconds, self._feed)
        turn = await self._early_turn(leaf, task)
        reply = await self._follow(leaf, task, turn, None)
        for promise in leaf.results.values():
            await promise
        depths = [(reply.loaded[chain.id], chain) for chain in leaf.wanted]
        own = [(depth, chain) for depth, chain in depths if chain.step and not chain.step.kind.aside]
        outcome = max((outcome_of(chain, depth) for depth, chain in own), default=EXACT)
        state.log.count(
            self._feed, leaf.node, outcome, [c for each in leaf.wanted.values() for c in each.causes]
        )
        state.progress.advance(seconds)
        self.unfinished -= 1

    async def _early_turn(self, leaf: _Leaf, task: LeafTask) -> Turn | None:
        """A leaf pauses before an ordered step. One whose item lies past that step waits before it starts."""
        state, modes = self._state, self._state.modes
        in_order = modes.ordered - modes.by_row
        if not in_order:
            return None
        links = {
            link for end in leaf.wanted for link in end.upward() if link.step and link.step.id in in_order
        }
        first = min(links, key=lambda link: link.steps[-1].id, default=None)
        if first and sum(chain.step is first.step for chain in state.job.chains) > 1:
            first = None
        past = False
        for end in leaf.wanted:
            stop = min(
                (link.depth for link in end.upward() if link in links - {first}), default=end.depth + 1
            )
            task.ends[end.id] = matches = [match for match in task.ends[end.id] if match.depth < stop]
            past |= any(link is first and m.depth >= link.depth for link in end.upward() for m in matches)
        estimate(state.planner, modes, task, leaf.node.extent, leaf.node.size)
        if first is None:
            return None
        # Pausing pays only where workers can run the steps before it meanwhile.
        before = [step for step in first.steps[:-1] if step.function]
        alone = state.dispatcher.engine.workers == 1 and not any(step.id in modes.by_row for step in before)
        if not (past or alone or not before):
            return None
        turn = await self._turn(leaf, first)
        state.drop_stale_matches(task)
        return turn

    async def _turn(self, leaf: _Leaf, chain: Chain) -> Turn:
        state = self._state
        turn = Turn(chain, state.loop.promise(), state.loop.promise())
        state.arrive(chain.steps[-1], self._position(chain, leaf.node), turn, take_turns)
        await turn.begun
        state.changed_here |= bool(chain.steps[-1].obstacle)
        return turn

    def _position(self, chain: Chain, node: Subtree) -> tuple[int, int]:
        return self._state.job.ranks.get(chain, 0), node.first

    async def _follow(self, leaf: _Leaf, task: LeafTask, turn: Turn | None, resumed: int | None) -> Reply:
        state, chains = self._state, [self._state.job.chains[id] for id in task.ends]
        steps = {step for chain in chains for step in chain.steps}
        task.in_turn = turn and turn.chain.id
        task.in_driver = turn is not None or state.in_driver(steps)
        if resumed not in self._groups:
            stateless = all(step.stateless for step in steps)
            loads = any(step.fingerprint and step.fingerprint.memos for step in steps)
            whole = self._feed.source is not None and self._feed.source.whole_files
            self._groups[resumed] = Group(
                self._refresh, blind=loads or (whole and stateless), stateless=stateless
            )
        reply = await state.submit(task, self._groups[resumed], None if turn else self._lease(task, chains))
        for id in reply.changed:
            self._check_order(state.job.steps[id], chains, leaf.node)
        for id, result in reply.results.items():
            self._deliver(state.job.chains[id], leaf.node, leaf.results[id], result)
        for pause in reply.pauses:
            leads_on = turn is not None and state.job.chains[pause.chain] in turn.chain.upward()
            state.loop.spawn(self._resume(leaf, task, pause, turn if leads_on else None))
            turn = None if leads_on else turn
        if turn:
            turn.ended.set(None)
        return reply

    async def _resume(self, leaf: _Leaf, paused: LeafTask, pause: Pause, turn: Turn | None) -> None:
        state = self._state
        chain, inputs = state.job.chains[pause.chain], [*pause.records, pause.index]
        step, records = chain.steps[-1], sum(piece.records for piece in pause.records)
        bare = replace(pause, records=[], index=replace(pause.index, data=b""), head=None)
        task = LeafTask(
            origin=paused.origin, ends={id: [] for id in pause.ends}, splits=paused.splits, resumes=bare
        )
        if pause.head or step.id in state.modes.by_row:
            state.by_row(step)
            arrival = Arrival(chain, paused.splits, pause, state.loop.promise())
            state.arrive(step, self._position(chain, leaf.node), arrival, self._fillers.fill)
            answers, task.answered = await arrival.answered
            inputs, task.answer_pieces = [*inputs, *answers], len(answers)
        elif step.id in state.modes.ordered and not (turn and turn.chain is chain):
            turn = await self._turn(leaf, chain)
        later = state.job.chains[pause.ends[0]].steps[chain.depth :]
        seconds, _ = state.planner.rates.seconds(
            [s for s in later if s.id not in state.modes.by_row], records
        )
        task.inputs, task.guessed = inputs, seconds is None
        task.seconds = TASK_SECONDS + (seconds or 0.0) + records * _RESUMING_SECONDS_PER_RECORD
        await self._follow(leaf, task, turn, pause.chain)

    def _lease(self, task: LeafTask, chains: list[Chain]) -> str | None:
        planner = self._state.planner
        if not planner.matcher.enabled or task.light or task.origin is None:
            return None
        for chain in chains:
            steps = planner.cached_scope(chain).steps
            always = not planner.session.policy.weighs or any(step.always_stored for step in steps)
            missing = len(steps) > max(
                task.ends[chain.id][0].depth if task.ends[chain.id] else 0, bool(chain.feed.source)
            )
            if missing and (always or task.guessed or task.seconds > _LEASED_SECONDS):
                return item_key(task.origin, [step.operation for step in steps])
        return None

    def _refresh(self, tasks: list[LeafTask]) -> None:
        """A cluster's workers are not asked: that would be a call to every host before every task."""
        planner, ordered = self._state.planner, self._state.modes.ordered
        for id in {id for task in tasks for id in task.ends}:
            wanting, scope = (
                [task for task in tasks if id in task.ends],
                planner.cached_scope(planner.job.chains[id]),
            )
            scope = scope.first(
                next((at for at, step in enumerate(scope.steps) if step.id in ordered), len(scope.steps))
            )
            findings = planner.matcher.find([str(task.origin) for task in wanting], scope, without=CLUSTER)
            for task, finding in zip(wanting, findings, strict=True):
                if finding.depth > (task.ends[id][0].depth if task.ends[id] else 0):
                    task.ends[id] = finding.matches

    def _deliver(self, chain: Chain, node: Subtree, promise: Promise[Result], result: Result) -> None:
        self._state.log.served(chain, result.provenance)
        for link in chain.upward():
            if link.step and not link.step.stateless:
                self._served[link.step] = max(self._served.get(link.step, (0, 0)), self._position(link, node))
        promise.set(result)

    def _check_order(self, step: Step, chains: list[Chain], node: Subtree) -> None:
        for link in (link for chain in chains for link in chain.upward() if link.step is step):
            if self._served.get(step, (0, 0)) > self._position(link, node):
                raise changed_too_late(self._state, step)
