"""From nodes to a job: steps, fused into chains and stages."""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from cachemgr.digests import digest_of
from cachemgr.errors import InputError
from cachemgr_client.fingerprint import Fingerprint
from cachemgr_client.graph import kinds
from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.node import Node, in_order
from cachemgr_client.graph.stages import Chain, Feed, Stage
from cachemgr_client.graph.step import Step

MAX_PATHS = 1024


class _Path(NamedTuple):
    """One way that records reach a step: from a source, a join or a stage's end, through narrow steps."""

    start: Step
    unmatched: bool = False
    steps: tuple[tuple[Step, int], ...] = ()
    """Each with the number of this way among those that reach it."""


class Job:
    """Compiling the same nodes gives the same ids, in the driver and in a worker."""

    def __init__(self, nodes: Sequence[Node], name: str | None = None) -> None:
        self.nodes = list(nodes)
        self.steps: list[Step] = []
        self.chains: list[Chain] = []
        self.stages: list[Stage] = []
        """Each after those that it takes from."""
        self._paths: dict[Step, list[_Path]] = {}
        self._ended_by: dict[Step, Stage] = {}
        self._emitting: dict[Step, Stage] = {}
        self._feeds: dict[object, Chain] = {}
        self._links: dict[tuple[Chain, Step, int], Chain] = {}
        compiled: dict[Node, Step] = {}
        self._least: dict[Step, int] = {}
        least = _least_parts(ordered := in_order(nodes))
        for node in ordered:
            compiled[node] = step = self._step(node, tuple(compiled[each] for each in node.inputs))
            self._least[step] = 1 if node.function is None else least[node]
            self._paths[step] = self._paths_through(step)
        self.outputs = [self._stage_giving(compiled[node]) for node in nodes]
        self.shown = [step for step in self.steps if not step.kind.hidden]
        self.reported = told = [step for step in self.shown if not step.kind.part_of]
        """The steps that a report has a line for."""
        named = [step.label for step in told if step.inputs] or [step.label for step in told]
        self.name = name or job_name(main_script(), named)

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        return [step.fingerprint for step in self.steps if step.fingerprint]

    @cached_property
    def classes(self) -> dict[str, type]:
        return {name: kind for found in self.fingerprints for name, kind in found.classes.items()}

    @cached_property
    def inert(self) -> set[int]:
        """The ids of the steps that get only plain records, and can reach nothing else."""
        ids: set[int] = set()
        for step in self.steps:
            plain = step.source.is_plain if step.source else bool(step.inputs)
            if plain and all(each.id in ids for each in step.inputs) and step.is_inert:
                ids.add(step.id)
        return ids

    @property
    def readers(self) -> list[Step]:
        return [step for step in self.steps if step.source]

    def from_on(self, steps: Iterable[Step]) -> frozenset[int]:
        """The ids of these steps, and of all that follow them."""
        ids = {step.id for step in steps}
        for step in self.steps if ids else ():
            if any(each.id in ids for each in step.inputs):
                ids.add(step.id)
        return frozenset(ids)

    def before(self, step: Step) -> list[Step]:
        ids = {each.id for each in step.inputs}
        for earlier in reversed(self.steps[: step.id]):
            if earlier.id in ids:
                ids.update(each.id for each in earlier.inputs)
        return [self.steps[id] for id in sorted(ids)]

    def _step(self, node: Node, inputs: tuple[Step, ...]) -> Step:
        step, last = Step(len(self.steps), node, inputs), self.steps[-1] if self.steps else None
        if last:
            continues = (last.kind.hidden and last.inputs) or (step.kind.part_of and not step.kind.hidden)
            step.number = last.number + (not continues)
        self.steps.append(step)
        return step

    def _paths_through(self, step: Step) -> list[_Path]:
        """A narrow step after a union goes into each branch, so `a.union(b).map(f)` hits `a.map(f)`."""
        arriving = [path for each in step.inputs for path in self._paths[each]]
        if len(arriving) > max(MAX_PATHS, len(self.steps)):
            raise InputError(
                f"records reach a union by more than {MAX_PATHS:,} ways, since each round of branching and"
                " uniting doubles them. Use one step that chooses what to do for each record"
            )
        match step.kind.shape:
            case Shape.UNION:
                return arriving
            case Shape.NARROW:
                return [path._replace(steps=(*path.steps, (step, n))) for n, path in enumerate(arriving)]
            case Shape.JOIN if step.parameters["how"] == "outer":
                return [_Path(step), _Path(step, unmatched=True)]
            case Shape.SOURCE | Shape.JOIN:
                pass
            case Shape.FIRST:
                self._ended_by[step] = self._stage(step, [], self._stage_giving(step.inputs[0]))
            case _:
                chains = [self._link(self._chain(path), step, n) for n, path in enumerate(arriving)]
                self._ended_by[step] = stage = self._stage(step, chains)
                if stage.shape is Shape.SEGMENTED:
                    codes = self._step(Node(kinds.KEY_CODES), (step,))
                    stage.codes = [self._link(chain, codes, 0) for chain in chains]
        return [_Path(step)]

    def _stage(self, step: Step | None, chains: list[Chain], inner: Stage | None = None) -> Stage:
        self.stages.append(Stage(len(self.stages), step, chains, inner))
        return self.stages[-1]

    def _stage_giving(self, step: Step) -> Stage:
        if step not in self._ended_by and step not in self._emitting:
            self._emitting[step] = self._stage(None, [self._chain(path) for path in self._paths[step]])
        return self._ended_by.get(step) or self._emitting[step]

    def _chain(self, path: _Path) -> Chain:
        """Parts are cut for each consumer, or adding an output would change another's `map_batches`.

        Only those that share a function share their parts too, since it must see each record once.
        """
        stage = self._ended_by.get(path.start)
        least = max((self._least.get(step, 1) for step, _ in path.steps), default=0) if stage else 0
        identity = (path.start, path.unmatched, least)
        if identity not in self._feeds:
            sides = () if stage else tuple(self._ended_by[side] for side in path.start.inputs)
            feed = Feed(None, (stage,), least) if stage else Feed(path.start, sides, 0, path.unmatched)
            self._feeds[identity] = self._new_chain(feed, None, feed.step)
        chain = self._feeds[identity]
        for step, number in path.steps:
            chain = self._link(chain, step, number)
        return chain

    def _link(self, parent: Chain, step: Step, number: int) -> Chain:
        if (parent, step, number) not in self._links:
            self._links[parent, step, number] = self._new_chain(parent.feed, parent, step)
        return self._links[parent, step, number]

    def _new_chain(self, feed: Feed, parent: Chain | None, step: Step | None) -> Chain:
        self.chains.append(Chain(len(self.chains), feed, parent, step))
        return self.chains[-1]

    @cached_property
    def ranks(self) -> dict[Chain, int]:
        """For each chain: where its records come among all that reach its last step."""
        return {chain: number for (_, _, number), chain in self._links.items()}


def _least_parts(ordered: Sequence[Node]) -> dict[Node, int]:
    """For each node: the largest batch that it, or a narrow step after it, asks for."""
    least = {
        node: node.parameters.get("size", 1) if node.kind.shape is Shape.NARROW else 1 for node in ordered
    }
    for node in reversed(ordered):
        for each in node.inputs if node.kind.shape in (Shape.NARROW, Shape.UNION) else ():
            least[each] = max(least[each], least[node])
    return {node: size if node.kind.shape is Shape.NARROW else 1 for node, size in least.items()}


def main_script() -> str:
    script: str = getattr(sys.modules.get("__main__"), "__file__", None) or "interactive"
    script = os.path.dirname(script) if os.path.basename(script) == "__main__.py" else script
    # Our own command puts the job's file in its place.
    return sys.argv[0] if os.path.basename(script) in ("cachemgr", "cachemgr_client") else script


def job_name(script: str, labels: Sequence[str]) -> str:
    name = f"{os.path.splitext(os.path.basename(script))[0]}:{'.'.join(labels)}"
    return name if len(name) <= 80 else f"{name[:72]}~{digest_of('name', name)[:7]}"
