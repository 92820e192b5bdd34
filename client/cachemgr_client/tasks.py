"""What the driver asks of a worker, and what comes back. All of it pickles, and steps and chains go by id."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

from cachemgr.item import Item, SideInput
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.answers import Filled
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.pieces import Piece
from cachemgr_client.data.provenance import Provenance, Result
from cachemgr_client.graph.node import FlatGraph
from cachemgr_client.settings import Settings
from cachemgr_client.sources import Split
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.results import Entry
from cachemgr_client.storage.tiers import TierState
from cachemgr_estimator.rates import Rates

if TYPE_CHECKING:
    from cachemgr_client.side_inputs.ambient.generators import State

TASK_SECONDS = 0.0002
"""Roughly what any task costs, however little it does."""


@quick_dataclass(frozen=True)
class JobSpec:
    """What every worker of a run is told."""

    graph: FlatGraph
    settings: Settings
    name: str
    digests: tuple[str, ...]
    """The driver's fingerprints. A worker that finds others publishes nothing."""
    declared: dict[int, tuple[SideInput, ...]]
    chances: dict[int, float]
    """By step: the chance that its output is wanted again, where that is not the usual one."""
    pace: float
    generators: dict[str, "State"]
    """The script's shared generators, as the attempt found them."""


class Modes(NamedTuple):
    """How each step is run. The driver learns more as a run goes on, and sends this with each unit."""

    uncached: frozenset[int] = frozenset()
    """No item holds their output."""
    ordered: frozenset[int] = frozenset()
    """They may change their state, so they get their records in order, in the driver."""
    by_row: frozenset[int] = frozenset()
    """A leaf pauses before them, and the driver gets their answers."""
    cheap: frozenset[int] = frozenset()
    """Earlier runs found them too quick for rows."""


@quick_dataclass(slots=True, kw_only=True)
class Task:
    inputs: list[Piece] = field(default_factory=list)
    seconds: float = TASK_SECONDS
    guessed: bool = False
    """Its steps were never measured."""
    light: bool = False
    """It only moves bytes, so a local worker would add nothing."""
    in_driver: bool = False


@quick_dataclass(slots=True)
class Pause:
    """A leaf that waits before a step, for its answers or for its turn."""

    chain: int
    ends: list[int]
    """The wanted chains that go through it."""
    provenance: Provenance
    records: list[Piece]
    index: Piece
    """Each record's row key, and its place in the leaf."""
    starts: list[int]
    """The place of the first record of each of the leaf's splits."""
    head: Filled | None = None
    """The answers for the first records, which showed that the step is costly."""


@quick_dataclass(slots=True, kw_only=True)
class LeafTask(Task):
    """Take one leaf through some chains. Its input is its splits, or else the task's pieces."""

    origin: str | None
    """None for a part that cannot be digested."""
    ends: dict[int, list[Match]]
    """The wanted chains, each with the items that it may start from."""
    splits: list[Split] = field(default_factory=list)
    arguments: tuple[Any, ...] = ()
    """For a join's probe."""
    resumes: Pause | None = None
    """Without its pieces: the inputs are then its records, its index and, for a step by row, the answers."""
    answered: Provenance | None = None
    """What the answers cost and depend on."""
    answer_pieces: int = 0
    in_turn: int | None = None
    """The chain whose ordered step this leaf may go through now."""


@quick_dataclass(slots=True, kw_only=True)
class KernelTask(Task):
    kernel: Callable[..., list[Piece]]
    step: int
    arguments: tuple[Any, ...] = ()


@quick_dataclass(slots=True, kw_only=True)
class FillTask(Task):
    """Call a step's function on the values in the one input."""

    step: int
    backlog: float = 0.0
    """The seconds of all the fills that are yet to be made."""


@quick_dataclass(slots=True, kw_only=True)
class LoadTask(Task):
    match: Match
    item: Item
    light: bool = True


@quick_dataclass(slots=True, kw_only=True)
class StoreTask(Task):
    item: Item
    light: bool = True


class SampledLeaves(NamedTuple):
    """Some leaves of one chain, of whose records a `share` is used."""

    leaves: list[LeafTask]
    share: float
    size: float
    leaf_count: int
    """With `size`, of all the chain's leaves."""


@quick_dataclass(slots=True, kw_only=True)
class SampleTask(Task):
    """Time the steps of some chains, and those that follow from them."""

    chains: list[SampledLeaves]
    wanted: frozenset[int]
    """The steps to call."""


def store_task(entry: Entry) -> StoreTask:
    return StoreTask(item=entry.item, inputs=list(entry.pieces))


@quick_dataclass(slots=True)
class Reply:
    """To one task."""

    results: dict[int, Result] = field(default_factory=dict)
    """By chain. Other tasks than a leaf's give one result under 0, or none for an item that is gone."""
    loaded: dict[int, int] = field(default_factory=dict)
    """By wanted chain: how many of its steps came from an item."""
    pauses: list[Pause] = field(default_factory=list)
    filled: Filled | None = None
    sampled: dict[int, Rates] | None = None
    changed: Collection[int] = ()
    """The steps that changed their state in its unit."""

    @property
    def result(self) -> Result:
        return self.results[0]

    def pieces(self) -> Iterator[Piece]:
        for result in self.results.values():
            yield from result.pieces
        for pause in self.pauses:
            yield from (*pause.records, pause.index)


class TimedRows(NamedTuple):
    """Answers that a leaf computed itself, while it found out that a step is costly, or a sample."""

    step: int
    keys: list[bytes | None]
    filled: Filled


@quick_dataclass()
class Outcome:
    """Of a unit: the tasks that a worker is given at once. It has fewer replies if it ended early."""

    replies: list[Reply] = field(default_factory=list)
    metrics: Metrics = field(default_factory=Metrics)
    rows: list[TimedRows] = field(default_factory=list)
    changed: dict[int, str] = field(default_factory=dict)
    """By step: a captured variable that is no longer as it was fingerprinted."""
    live: set[int] = field(default_factory=set)
    """The steps whose output could not be encoded."""
    seconds: float = 0.0
    check_seconds: float = 0.0
    """The time spent on large captured values, which does not grow with the tasks."""
    error: Any = None
    """What the next task raised. It is packed while it crosses between processes."""
    unshared: list[Item] = field(default_factory=list)
    tiers: TierState = field(default_factory=dict)
