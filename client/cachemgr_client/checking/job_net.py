"""A job as a Petri net: two workers, each a run of the job, compete for one item of each stage."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cachemgr_client.graph.compile import Job
from cachemgr_estimator.petri.net import Net, Position
from cachemgr_estimator.petri.reachability import analyze_net

WORKERS = ("A", "B")
# Each stage multiplies the markings by about ten, and adds nothing to the protocol.
MAX_STAGES = 2
_STAGE_COLUMNS, _CHECK_COLUMNS, _ROWS = 13, 6, 9


def job_net(job: Job, *, leases_expire: bool = True) -> Net:
    """Stages past `MAX_STAGES` are folded into the last. One worker may die, at any step of a stage."""
    net = Net(job.name)
    stages = job.stages[:MAX_STAGES]
    end = _column(len(stages) + 1)
    for row, name in enumerate(("rejected", "finished", "dead")):
        net.place(name, at=_at(end + 1, 2 * row - 2))
    net.place("none has died", 1, at=_at(end + 1, 4))
    passed = {worker: _add_checks(net, worker) for worker in WORKERS}
    always_run = job.from_on(step for step in job.steps if step.always_runs)
    for number, stage in enumerate(stages, start=1):
        folded = job.stages[number - 1 :] if number == MAX_STAGES else [stage]
        steps = {step: None for each in folded for chain in each.chains for step in chain.steps}
        labels = ", ".join(step.label for step in steps if not step.kind.hidden) or stage.label
        if is_cached := any(step.inputs and step.id not in always_run for step in steps):
            _add_cache(net, number, leases_expire)
        for worker in WORKERS:
            lane = _Lane(net, worker, number)
            passed[worker] = (lane.cached if is_cached else lane.uncached)(passed[worker], labels)
    for worker in WORKERS:
        released = [name for name in net.initial if name[0] == worker and name.endswith("holds no lease")]
        net.transition(f"{worker} finish", passed[worker], "finished", reads=released, at=_at(end, 4, worker))
    return net


def _column(stage: int) -> int:
    return _CHECK_COLUMNS + _STAGE_COLUMNS * (stage - 1)


def _at(column: float, row: float, worker: str = "B") -> Position:
    """What the workers share lies around row 0, and they mirror each other above and below it."""
    return 80 + 130 * column, 80 + 80 * (_ROWS + (-row if worker == "A" else row))


def _add_checks(net: Net, worker: str) -> str:
    """The rules are checked after a fault in the files too, so that all faults are reported together."""
    start = net.place(f"{worker} start", 1, at=_at(0, 4, worker))
    sound = net.place(f"{worker} files sound", at=_at(2, 4, worker))
    faulty = net.place(f"{worker} files faulty", at=_at(2, 2, worker))
    checked = net.place(f"{worker} checked", at=_at(4, 4, worker))
    net.transition(f"{worker} pass file check", start, sound, at=_at(1, 4, worker))
    net.transition(f"{worker} fail file check", start, faulty, at=_at(1, 2, worker))
    net.transition(f"{worker} pass rule check", sound, checked, at=_at(3, 4, worker))
    net.transition(f"{worker} fail rule check", sound, "rejected", at=_at(3, 3, worker))
    net.transition(f"{worker} check rules and reject", faulty, "rejected", at=_at(3, 2, worker))
    return checked


def _add_cache(net: Net, stage: int, leases_expire: bool) -> None:
    left = _column(stage)
    names = ("unpublished", "stored", "evicted", "free", "taken", "orphaned")
    _, stored, evicted, free, taken, orphaned = (
        net.place(f"{stage} {name}", int(name in ("unpublished", "free")), at=_at(left + 2 * column, 0))
        for column, name in enumerate(names)
    )
    net.transition(f"{stage} evict", stored, evicted, at=_at(left + 3, 0))
    if leases_expire:
        net.transition(f"{stage} expire", (taken, orphaned), free, at=_at(left + 9, 0))


@dataclass(frozen=True)
class _Lane:
    """One worker's way through one stage."""

    net: Net
    worker: str
    stage: int

    def uncached(self, entry: str, labels: str) -> str:
        passed = self._place("passed", 12, 4)
        self._step(f"compute: {labels}", 6, 4, [entry], [passed])
        return passed

    def cached(self, entry: str, labels: str) -> str:
        place, step = self._place, self._step
        unpublished, stored, evicted, free, taken, orphaned = (
            f"{self.stage} {name}"
            for name in ("unpublished", "stored", "evicted", "free", "taken", "orphaned")
        )
        ready, found, missed = place("ready", 1, 4), place("found", 3, 2), place("missed", 3, 5)
        waiting, computing = place("waiting", 3, 7), place("computing", 7, 5)
        done, passed = place("done", 10, 4), place("passed", 12, 4)
        holds, unleased = place("holds the lease", 8, 2), place("holds no lease", 10, 2, tokens=1)

        step("begin", 0, 4, [entry], [ready])
        step("resume", 0, 2, [f"{self.worker} checked"], [found], [stored])
        step("hit", 2, 3, [ready], [found], [stored])
        step("miss", 2, 4, [ready], [missed], [unpublished])
        step("miss (evicted)", 2, 5, [ready], [missed], [evicted])
        step("read", 5, 2, [found], [done], [stored])
        step("lose", 5, 3, [found], [computing], [evicted])
        # A new holder looks again, since the last one may have published.
        step("claim", 1, 6, [missed, free, unleased], [ready, taken, holds])
        step("hand back", 2, 6, [ready, taken, holds], [missed, free, unleased])
        step("wait", 3, 6, [missed], [waiting], [taken, unleased])
        step("wake", 4, 6, [waiting], [missed], [free])
        step(f"compute: {labels}", 5, 5, [missed], [computing], [holds])
        step("skip the lease", 5, 4, [missed], [computing], [unleased])
        step("retry", 6, 6, [computing], [ready], [holds])
        step("publish", 8, 3, [computing, unpublished], [done, stored])
        step("publish (evicted)", 8, 4, [computing, evicted], [done, stored])
        step("publish (stored)", 8, 5, [computing], [done], [stored])
        step("decline", 8, 6, [computing], [done])
        step("release", 10, 3, [taken, holds], [free, unleased], [done])
        step("merge", 11, 4, [done], [passed], [unleased])
        # The release follows the upload, in another thread, while the job goes on.
        releasing = place("releasing", 12, 2)
        step("merge (holding)", 11, 3, [done, holds], [passed, releasing])
        step("release (late)", 11, 1, [releasing, taken], [free, unleased])
        # A death without the lease only takes a competitor away.
        for column, state in enumerate((ready, found, missed, computing, done)):
            name = f"die ({state.split()[-1]})"
            step(name, 1 + 2 * column, 8, [state, holds, "none has died"], ["dead", orphaned])
        return passed

    def _place(self, name: str, column: int, row: int, tokens: int = 0) -> str:
        at = _at(_column(self.stage) + column, row, self.worker)
        return self.net.place(f"{self.worker}{self.stage} {name}", tokens, at=at)

    def _step(
        self, name: str, column: int, row: int, takes: list[str], gives: list[str], reads: Iterable[str] = ()
    ) -> None:
        at = _at(_column(self.stage) + column, row, self.worker)
        self.net.transition(f"{self.worker}{self.stage} {name}", takes, gives, reads=reads, at=at)


@dataclass(frozen=True)
class Analysis:
    places: int
    transitions: int
    states: int
    edges: int
    bound: int
    """The most tokens that any place holds."""
    can_always_end: bool
    deadlock: list[str] | None
    """A shortest firing sequence after which a worker waits for ever."""
    early_read: list[str] | None
    """A shortest firing sequence after which a worker is to read an item that was never published."""

    @property
    def faults(self) -> list[str]:
        faults = [] if self.can_always_end else ["the net has markings from which the job cannot end"]
        if self.deadlock:
            faults.append(f"the net deadlocks after: {' -> '.join(self.deadlock)}")
        if self.early_read:
            faults.append(f"an item is read before it is published after: {' -> '.join(self.early_read)}")
        return faults


def has_ended(marking: Mapping[str, int]) -> bool:
    """Whether every living worker has finished or been rejected. At least one lives."""
    return marking["finished"] + marking["rejected"] + marking["dead"] == len(WORKERS)


def analyze_job_net(net: Net) -> Analysis:
    graph = analyze_net(net)
    readers = [
        (place, f"{place.split()[0][1:]} unpublished") for place in net.initial if place.endswith("found")
    ]
    return Analysis(
        len(net.initial),
        len(net.transitions),
        graph.states,
        graph.edges,
        max(graph.bounds.values()),
        all(graph.can_reach(has_ended)),
        graph.deadlock(has_ended),
        graph.sequence_to(lambda marking: any(marking[found] and marking[item] for found, item in readers)),
    )
