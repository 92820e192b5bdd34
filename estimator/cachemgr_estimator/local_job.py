"""The phase model of a job on measured rates: its stages' tasks, laid on the workers."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachemgr_estimator.decisions import RESULT_CHANCE, should_pool, should_store
from cachemgr_estimator.rates import Link, Rates
from cachemgr_estimator.schedule import makespan

_TASK_SECONDS = 0.0002
_WARM_START_SECONDS = 0.003
PARTS = 96
"""What a large result is cut into for the steps after it, give or take a half."""
_MERGE_WAYS = 16
_TRIED_PARTITIONS = 4
_MERGE_PER_ENCODING = 2.0
"""Until a merge has been timed: it decodes its input and encodes its output."""


class Leaf(NamedTuple):
    """A split, in bytes, or a part, in records."""

    size: float
    start: int = 0
    """How many of the stage's steps an item covers."""
    load_seconds: float = 0.0


class Merge(NamedTuple):
    height: int
    sizes: Sequence[float]
    """Of the input under each of the results that it merges."""


class Step(NamedTuple):
    rates: Rates
    store: bool | None = None
    """None where the costs decide."""
    chance: float = RESULT_CHANCE


@dataclass(frozen=True)
class Workload:
    """What a stage has left to do. It has merges unless it is the narrow end of a job."""

    size: float
    leaves: Sequence[Leaf]
    merges: Sequence[Merge] = ()


@dataclass
class Pool:
    workers: int
    start_seconds: float
    always: bool = False
    """A cluster gets the tasks whether that pays or not."""
    started: bool = False
    partition_weight: float = math.inf
    """What one task holds in memory."""

    def seconds(self, tasks: Sequence[float], setup_seconds: float = 0.0) -> float:
        """The tasks' wall time, here or on the workers, by the same choice that a run makes."""
        if not tasks:
            return 0.0
        serial, start = sum(tasks), _WARM_START_SECONDS if self.started else self.start_seconds
        if not (self.always or should_pool(serial, len(tasks), self.workers, start)):
            return setup_seconds + serial
        self.started = True
        return start + setup_seconds + makespan(tasks, self.workers)


@dataclass
class StageCost:
    load_seconds: float = 0.0
    leaf_seconds: float = 0.0
    merge_seconds: float = 0.0
    decode_seconds: float = 0.0
    """Turning its result into records for the caller."""
    records: float = 0.0
    stored_bytes: float = 0.0
    ran: set[int] = field(default_factory=set)
    """The steps that have records to work on."""


def dividing_passes(weight_in: float, weight_kept: float, partition: float) -> int:
    """How often a merge scatters its input. A few partitions are merged at once if one can keep the keys."""
    if weight_kept <= partition and weight_in <= _TRIED_PARTITIONS * partition:
        return 0
    return max(1, math.ceil(math.log(max(weight_in / partition, 1.0), _MERGE_WAYS)))


def stage_cost(steps: Sequence[Step], workload: Workload, pool: Pool, disk: Link) -> StageCost:
    cost, reaching = StageCost(), records_reaching([step.rates for step in steps], workload.size)
    by_start = defaultdict[int, list[Leaf]](list)
    for leaf in workload.leaves:
        by_start[leaf.start].append(leaf)
    cost.load_seconds = sum(leaf.load_seconds + _TASK_SECONDS for leaf in by_start.pop(len(steps), ()))
    rates: dict[int, float] = {}
    for start, leaves in by_start.items():
        size = sum(leaf.size for leaf in leaves) / len(leaves)
        load = sum(leaf.load_seconds for leaf in leaves) / len(leaves)
        seconds, stored = _leaf_cost(steps, Leaf(size, start, load), disk)
        rates[start] = seconds / size if size else 0.0
        cost.stored_bytes += stored * len(leaves)
        cost.ran.update(at for at in range(start, len(steps)) if reaching[at])
    tasks = [
        _TASK_SECONDS + leaf.load_seconds + leaf.size * rates[leaf.start]
        for leaf in workload.leaves
        if leaf.start in rates
    ]
    cost.leaf_seconds = pool.seconds(tasks, sum(steps[at].rates.setup_seconds for at in cost.ran))
    last = steps[-1].rates
    whole = last.work.scaled_to(reaching[-2])
    cost.records = last.growth.at(reaching[-2]) if workload.merges else whole.records_out
    if whole.records_out:
        encoding = max(whole.coding_seconds, whole.recording_seconds)
        cost.decode_seconds = encoding * min(1.0, cost.records / whole.records_out)
        _add_merges(cost, steps[-1], workload, reaching[-2], pool, disk)
    return cost


def records_reaching(rates: Sequence[Rates], size: float) -> list[float]:
    """The records into each step, and then those out of the last."""
    reaching = [size]
    for work in (each.work for each in rates):
        reaching.append(reaching[-1] * work.records_out / work.records_in if work.records_in else 0.0)
    return reaching


def _leaf_cost(steps: Sequence[Step], leaf: Leaf, disk: Link) -> tuple[float, float]:
    """The seconds after the load, and the bytes stored."""
    reaching = records_reaching([step.rates for step in steps], leaf.size)
    seconds = stored = 0.0
    recompute = leaf.load_seconds
    for at in range(leaf.start, len(steps)):
        step, is_last = steps[at], at + 1 == len(steps)
        work = step.rates.work.scaled_to(reaching[at])
        encoding = max(work.coding_seconds, work.recording_seconds)
        # The last step's output is encoded in any case, for the next task.
        running = work.seconds + is_last * encoding
        seconds, recompute = seconds + running, recompute + running
        write = disk.seconds(round(work.bytes_out)) + (not is_last) * encoding
        if should_store(step.chance, recompute, write, write) if step.store is None else step.store:
            seconds, stored, recompute = seconds + write, stored + work.bytes_out, min(recompute, write)
    return seconds, stored


def _add_merges(
    cost: StageCost, step: Step, workload: Workload, records_in: float, pool: Pool, disk: Link
) -> None:
    work, growth = step.rates.work, step.rates.growth
    if not (work.bytes_out and workload.size):
        return
    rate = work.merge_seconds / work.merged_bytes if work.merged_bytes else 0.0
    rate = rate or _MERGE_PER_ENCODING * work.coding_seconds / work.bytes_out
    per_size, split = records_in / workload.size, work.records_in / max(work.splits, 1e-9)

    def output_bytes(size: float) -> float:
        """Up to a split's worth it is as measured, and beyond that keys repeat."""
        records = size * per_size
        repeats = (records / split) ** (growth.exponent - 1) if records > split else 1.0
        return records * work.bytes_out / work.records_in * float(repeats)

    levels, ways, density = (
        defaultdict[tuple[int, int], list[float]](list),
        1,
        work.weight_out / work.bytes_out,
    )
    for merge in workload.merges:
        given, merged = sum(map(output_bytes, merge.sizes)), output_bytes(sum(merge.sizes))
        seconds, partitions = rate * given, given * density / pool.partition_weight
        passes = dividing_passes(given * density, merged * density, pool.partition_weight)
        ways = max(_MERGE_WAYS, math.ceil(partitions)) if passes else 1
        # Each pass reads and writes it all, a partition to a task, and so does the merging of the buckets.
        for level, tasks in enumerate([*[math.ceil(partitions) or 1] * passes, ways]):
            levels[merge.height, level] += [_TASK_SECONDS + seconds / (passes + 1) / tasks] * tasks
        if step.store is not False:
            cost.stored_bytes += merged
            cost.merge_seconds += disk.seconds(round(merged))
    cost.merge_seconds += sum(pool.seconds(levels[level]) for level in sorted(levels))
    if levels and step.rates.cutting_seconds:  # the last merge is the root's
        cost.merge_seconds += pool.seconds([step.rates.cutting_seconds * cost.records / ways] * ways)
