"""A plan is a value: what is stored, and what is missing and why."""

from dataclasses import field
from typing import NamedTuple

from cachemgr.quick_classes import quick_dataclass
from cachemgr.run_record import Reason
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph.stages import Chain, Feed, Stage
from cachemgr_client.graph.step import Step
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.sources import InputFile, Split
from cachemgr_client.storage.matcher import Finding

Scanned = dict[Step, list[tuple[InputFile, list[Split]]]]
"""For each reader, its files and their splits."""


class Wanted(NamedTuple):
    """A leaf, or the highest node above some leaves that has an item."""

    node: Subtree
    finding: Finding
    causes: tuple[Reason, ...] = ()


class ChainPlan(NamedTuple):
    chain: Chain
    root: Subtree
    frontier: list[Wanted]
    """In input order, it covers all leaves."""


@quick_dataclass()
class JobPlan:
    """One value for `plan()`, the forecast and the run."""

    scanned: Scanned
    wholes: dict[Stage, Finding] = field(default_factory=dict)
    """The stored results of whole stages, for those that were looked up."""
    stored: dict[Stage, Result] = field(default_factory=dict)
    needed: list[Stage] = field(default_factory=list)
    """The stages with work to do, each after its inputs."""
    leaves: dict[Feed, list[Subtree]] = field(default_factory=dict)
    chains: dict[Chain, ChainPlan] = field(default_factory=dict)
    """With `leaves`: for the feeds whose input is there. A run adds the others as it reaches them."""

    @property
    def input_bytes(self) -> int:
        return sum(split.size for files in self.scanned.values() for _, splits in files for split in splits)

    def is_lazy(self, stage: Stage) -> bool:
        """Whether a limit runs the steps before it itself, on no more records than it needs."""
        return stage.inner is not None and stage.inner not in self.needed and stage.inner not in self.stored

    def wanted_of(self, feed: Feed) -> list[tuple[Chain, Stage]]:
        return [(chain, stage) for stage in self.needed for chain in stage.chains if chain.feed is feed]

    def feeds(self) -> list[Feed]:
        stages = [stage.inner if stage.inner and self.is_lazy(stage) else stage for stage in self.needed]
        return list(dict.fromkeys(chain.feed for stage in stages for chain in stage.chains))
