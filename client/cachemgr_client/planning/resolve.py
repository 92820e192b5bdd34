"""From a job to its plan: scan the inputs, and look up from the outputs back. A hit prunes all before it."""

from collections.abc import Callable, Iterator, Sequence

from cachemgr_client.data.provenance import Result
from cachemgr_client.graph import keys
from cachemgr_client.graph.checks import Inputs
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain, Feed, Scope, Stage, chain_scope
from cachemgr_client.planning.laziness import run_whole
from cachemgr_client.planning.phases import Phases
from cachemgr_client.planning.plan import ChainPlan, JobPlan, Wanted
from cachemgr_client.planning.tree import Subtree, grow_tree, leaf_of_split, parent, with_small_files_together
from cachemgr_client.sources import scan_files
from cachemgr_client.sources.scanning import Mapper
from cachemgr_client.storage.matcher import Finding, Match, Matcher
from cachemgr_client.storage.rates import StepRates
from cachemgr_client.storage.session import Session
from cachemgr_client.storage.validity import Validity

_MANY_FILES = 1000


class Planner:
    def __init__(self, job: Job, session: Session, phases: Phases) -> None:
        self.job = job
        self.session = session
        self.phases = phases
        self.validity = Validity(session)
        self.matcher = Matcher(session, self.validity)
        self.rates = StepRates(job, session.hints)
        self.uncached = job.from_on(
            step for step in job.steps if step.always_runs or not session.policy.caches
        )
        """The steps whose output no item holds."""
        self.plan = JobPlan({})
        self._trees: dict[tuple[Feed, bool], Subtree] = {}
        self._origins: dict[Stage, str] = {}

    def scan(self, inputs: Inputs, spool: str, mapper: Mapper | None, *, fresh: bool) -> JobPlan:
        self.plan, self._trees, self._origins = JobPlan({}), {}, {}
        for feed in (chain.feed for chain in self.job.chains if chain.feed.source and not chain.parent):
            assert feed.step and feed.source
            files, remote = inputs[feed.step], mapper if feed.source.paths else None
            splits = scan_files(
                feed.source, files, self.session.memo, spool=spool, mapper=remote, fresh=fresh
            )
            self.plan.scanned[feed.step] = list(zip(files, splits, strict=True))
            every = (split for each in splits for split in each)
            self.plan.leaves[feed] = [leaf_of_split(number, split) for number, split in enumerate(every)]
        return self.plan

    def resolve(self, load: Callable[[Stage, Match], Result | None]) -> None:
        """Find the stages with work to do. `load` gives a stored result, or None if it has gone."""
        plan, needed = self.plan, set[Stage]()
        waiting = list(self.job.outputs)
        while waiting:
            stage = waiting.pop()
            if stage in needed or self._is_stored(stage, load):
                continue
            needed.add(stage)
            lazy = (
                stage.inner is not None
                and stage.inner.step is None
                and not self._is_stored(stage.inner, load)
            )
            waiting += stage.inner.inputs if stage.inner and lazy else stage.inputs
        limits = [stage for stage in self.job.stages if stage in needed and stage.inner]
        needed.update(
            run_whole(needed, [each for each in limits if each.inner not in plan.stored], self.rates)
        )
        plan.needed = [stage for stage in self.job.stages if stage in needed]

    def _is_stored(self, stage: Stage, load: Callable[[Stage, Match], Result | None]) -> bool:
        plan = self.plan
        if stage not in plan.wholes:
            plan.wholes[stage] = finding = self.find_whole(stage)
            while finding.matches and stage not in plan.stored:
                self.matcher.touch(finding.matches[:1])
                if result := load(stage, finding.matches[0]):
                    plan.stored[stage] = result
                else:
                    del finding.matches[0]
        return stage in plan.stored

    def find_whole(self, stage: Stage) -> Finding:
        if stage.shape is Shape.APART or not self.is_cached(stage.scope):
            return Finding()
        return self.matcher.find([self.origin(stage)], stage.scope, exact=True)[0]

    def is_cached(self, scope: Scope) -> bool:
        return not any(step.id in self.uncached for step in scope.covers)

    def cached_scope(self, chain: Chain) -> Scope:
        """As much of the chain as an item can hold."""
        depth = next((at for at, step in enumerate(chain.steps) if step.id in self.uncached), chain.depth)
        return chain.scope.first(depth)

    def origin(self, stage: Stage) -> str:
        """Of a stage's whole result. It rests on the job's inputs alone, so nothing need be computed."""
        if stage not in self._origins:
            origins = [self._origin_of_chain(chain, stage) for chain in stage.chains]
            if stage.inner:
                self._origins[stage] = self.origin(stage.inner)
            elif len(origins) == 1:
                self._origins[stage] = origins[0]
            else:
                scopes = (chain_scope(chain).operations for chain in stage.chains)
                self._origins[stage] = keys.combined_origin(
                    "union", list(map(keys.item_key, origins, scopes))
                )
        return self._origins[stage]

    def _origin_of_chain(self, chain: Chain, stage: Stage) -> str:
        feed = chain.feed
        if feed.source:
            return self.tree(feed, stage).origin
        # In the order of the stages, so that a long chain of them does not recurse.
        for earlier in self.job.stages[: stage.id] if feed.stages[-1] not in self._origins else ():
            self.origin(earlier)
        if feed.step is None:
            return self.origin(feed.stages[0])
        sides = [keys.item_key(self.origin(side), side.scope.operations) for side in feed.stages]
        return keys.combined_origin("unmatched" if feed.unmatched else "join", sides)

    def tree(self, feed: Feed, stage: Stage) -> Subtree:
        in_levels = stage.shape is Shape.TREE
        if (feed, in_levels) not in self._trees:
            leaves = self.plan.leaves[feed]
            self._trees[feed, in_levels] = (
                grow_tree(leaves, self.full_size(feed)) if in_levels else parent(leaves)
            )
        return self._trees[feed, in_levels]

    def full_size(self, feed: Feed) -> int:
        """The size of a leaf that is not small. The size of a file given whole says nothing of its cost."""
        if feed.source:
            return 0 if feed.source.whole_files else feed.source.split_size
        return self.session.limits.partition_weight // 2

    def plan_feed(self, feed: Feed, ordered: frozenset[int]) -> list[ChainPlan]:
        """Once its leaves are known. An `ordered` step's hits hold only until it changes its state."""
        wanted, plans = self.plan.wanted_of(feed), []
        together = self._takes_small_files_together(feed, [chain for chain, _ in wanted], ordered)
        for chain, stage in wanted:
            root = self.tree(feed, stage)
            root = with_small_files_together(root, self.full_size(feed)) if together else root
            by_leaf = any(step.id in ordered for step in chain.steps)
            # A lone chain's root is its stage's whole result, and was looked for as such.
            top = (
                [root]
                if root.is_leaf or (len(stage.chains) > 1 and stage.shape is Shape.TREE)
                else root.children
            )
            plans.append(ChainPlan(chain, root, self.frontier(chain, top, by_leaf=by_leaf)))
            if stage.codes and (len(stage.chains) > 1 or root.count > 1):
                codes = stage.codes[stage.chains.index(chain)]
                plans.append(ChainPlan(codes, root, self.frontier(codes, top)))
        self.plan.chains |= {plan.chain: plan for plan in plans}
        return plans

    def _takes_small_files_together(self, feed: Feed, chains: list[Chain], ordered: frozenset[int]) -> bool:
        """An item for each would cost more than the file. Rows protect a costly step all the same."""
        steps = {step for chain in chains for step in chain.steps}
        return (
            len(self.plan.leaves[feed]) >= _MANY_FILES
            and self.session.policy.weighs
            and feed.source is not None
            and all(chain.steps[-1].kind.shape is Shape.TREE for chain in chains)
            and all(step.kind.exact and not step.always_stored and step.id not in ordered for step in steps)
        )

    def frontier(self, chain: Chain, nodes: Sequence[Subtree], *, by_leaf: bool = False) -> list[Wanted]:
        scope, findings, level = self.cached_scope(chain), dict[Subtree, Finding](), nodes
        while level:
            leaves = [node for node in level if node.is_leaf and node.digested]
            whole = len(scope.steps) == chain.depth and not by_leaf
            inner = [node for node in level if not node.is_leaf and node.digested and whole]
            for group, exact in ((leaves, False), (inner, True)):
                found = self.matcher.find([node.origin for node in group], scope, exact=exact)
                findings.update(zip(group, found, strict=True))
            level = [child for node in level if not _is_matched(node, findings) for child in node.children]
        return list(_highest(nodes, findings))


def _is_matched(node: Subtree, findings: dict[Subtree, Finding]) -> bool:
    return node in findings and bool(findings[node].matches)


def _highest(nodes: Sequence[Subtree], findings: dict[Subtree, Finding]) -> Iterator[Wanted]:
    for node in nodes:
        if node.is_leaf or _is_matched(node, findings):
            yield Wanted(node, findings.get(node) or Finding())
        else:
            yield from _highest(node.children, findings)
