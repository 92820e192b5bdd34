"""How steps are fused: a feed gives leaves, chains take each leaf through steps, and a stage gathers them."""

from collections.abc import Iterator
from typing import NamedTuple

from cachemgr.description import Operation
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.step import Step


class Scope(NamedTuple):
    """What an item stands for."""

    steps: tuple[Step, ...]
    """The operations of its description."""
    covers: tuple[Step, ...]
    """All steps behind it. Where inputs meet, there are more of these, and the origin stands for them."""

    @classmethod
    def of(cls, steps: tuple[Step, ...]) -> "Scope":
        return cls(steps, steps)

    @property
    def operations(self) -> tuple[Operation, ...]:
        return tuple([step.operation for step in self.steps])

    @property
    def spellings(self) -> Iterator[tuple[Operation, ...]]:
        """Its operations, and then those under which the first release kept it, if they differ."""
        yield self.operations
        if any(step.options.keep for step in self.steps):
            first = tuple([step.first_operation for step in self.steps])
            yield from [first] * (first != self.operations)

    def first(self, depth: int) -> "Scope":
        return self if depth == len(self.steps) else Scope.of(self.steps[:depth])


class Feed:
    """Leaves: the splits of a source, the parts of a stage's result, or the probes of a join."""

    def __init__(
        self, step: Step | None, stages: tuple["Stage", ...] = (), least: int = 0, unmatched: bool = False
    ) -> None:
        self.step = step
        """The reader or the join. Parts have none."""
        self.source = step.source if step else None
        self.stages = stages
        """The stage that is cut into parts, or a join's two sides."""
        self.least = least
        """The fewest records in a part. With 0, the result's pieces are taken as they are."""
        self.unmatched = unmatched
        """It gives the right records that an outer join matches with none."""


class Chain:
    """A feed's leaves after some steps. Chains that begin alike share a parent, which runs once."""

    def __init__(self, id: int, feed: Feed, parent: "Chain | None", step: Step | None) -> None:
        self.id = id
        self.feed = feed
        self.parent = parent
        self.step = step
        self.steps: tuple[Step, ...] = (*(parent.steps if parent else ()), *([step] if step else ()))
        self.children: list[Chain] = []
        if parent:
            parent.children.append(self)

    @property
    def depth(self) -> int:
        return len(self.steps)

    @property
    def scope(self) -> Scope:
        return Scope.of(self.steps)

    def upward(self) -> Iterator["Chain"]:
        """Itself first, and its feed's first chain last."""
        chain: Chain | None = self
        while chain:
            yield chain
            chain = chain.parent


class Stage:
    """Chains in the order of their records, and the step that needs them all. An output may have none."""

    def __init__(self, id: int, step: Step | None, chains: list[Chain], inner: "Stage | None" = None) -> None:
        self.id = id
        self.step = step
        self.shape = step.kind.shape if step else Shape.NARROW
        self.chains = chains
        self.inner = inner
        """For a limit: the stage whose first records it takes."""
        self.codes: list[Chain] = []
        """For a segmented stage: after each chain, the one that gives the codes of its keys."""
        self.inputs: list[Stage] = [inner] if inner else [s for c in chains for s in c.feed.stages]
        self.scope = _scope(self)

    @property
    def label(self) -> str:
        return next(step.label for step in reversed(self.scope.covers) if not step.kind.hidden)


def chain_scope(chain: Chain) -> Scope:
    """Of a chain over all its feed's leaves. While nothing meets, a description goes back to the source."""
    before = [stage.scope for stage in chain.feed.stages]
    covers = tuple(dict.fromkeys([*(step for scope in before for step in scope.covers), *chain.steps]))
    return Scope((*before[0].steps, *chain.steps) if len(before) == 1 else chain.steps, covers)


def _scope(stage: Stage) -> Scope:
    if stage.inner and stage.step:
        return Scope((*stage.inner.scope.steps, stage.step), (*stage.inner.scope.covers, stage.step))
    scopes = list(map(chain_scope, stage.chains))
    if len(scopes) == 1:
        return scopes[0]
    covers = dict.fromkeys(step for scope in scopes for step in scope.covers)
    last = stage.chains[-1].steps[-1:] if stage.step else ()
    return Scope(last, (*(step for step in covers if step not in last), *last))
