"""What the parts of the scheduler share in one attempt: the loop, the queue, and each step's mode."""

import time
from collections.abc import Callable, Collection, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from cachemgr.errors import CacheError
from cachemgr_client.data import notices
from cachemgr_client.data.errors import StepNeedsDriverError
from cachemgr_client.data.provenance import Result
from cachemgr_client.data.scratch import Scratch
from cachemgr_client.engines.local.engine import LocalEngine
from cachemgr_client.engines.protocol import Engine
from cachemgr_client.graph.stages import Scope
from cachemgr_client.graph.step import Step
from cachemgr_client.operators.flows import Flow
from cachemgr_client.planning.explain import Explainer
from cachemgr_client.planning.modes import job_spec, modes_of
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.planning.run_log import RunLog
from cachemgr_client.scheduler.dispatch import Dispatcher, Group, Ticket
from cachemgr_client.scheduler.loop import Loop, Promise
from cachemgr_client.scheduler.progress import Progress
from cachemgr_client.side_inputs.ambient import generators
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.notes import Notes
from cachemgr_client.storage.policy import SMALL_RESULT_BYTES
from cachemgr_client.storage.results import entries_for, result_of
from cachemgr_client.tasks import KernelTask, LeafTask, LoadTask, Modes, Outcome, Reply, Task, store_task
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.pacings import Pacings

if TYPE_CHECKING:
    from cachemgr_client.engines.dask.cluster import Cluster
    from cachemgr_client.storage.rows import RowTable

T = TypeVar("T")
_IDLE_SECONDS = 0.02


class RunState:
    def __init__(
        self, planner: Planner, explainer: Explainer, log: RunLog, scratch: Scratch, cluster: "Cluster | None"
    ) -> None:
        self.planner, self.explainer, self.log, self.scratch = planner, explainer, log, scratch
        self.job, self.session = planner.job, planner.session
        self.loop = Loop()
        self.progress = Progress(self.session.settings, planner.job.name, planner.phases)
        spec = job_spec(planner, explainer.baseline.chances())
        self.context = WorkerContext(spec, self.job, self.session, scratch.hold, log.note)
        self.dispatcher = Dispatcher(self.context, self._engine(cluster), scratch, self.absorb)
        self.dispatcher.modes = modes_of(planner, planner.rates.changes)
        self.phase = "map"
        self.changed_here = False
        """Whether a step may have changed state in this process, which no second attempt could undo."""
        self._drew_here = False
        self.tables: dict[Step, RowTable] = {}
        self._driver_only = {step.id for step in self.job.steps if self._needs_one_process(step)}
        self.pacings = Pacings()
        self._groups: dict[object, Group] = {}
        self._gates: dict[tuple[int, Any], list[tuple[Any, Any]]] = {}
        self._ticks: list[tuple[Promise[None], bool]] = []

    def _engine(self, cluster: "Cluster | None") -> Engine:
        if cluster:
            from cachemgr_client.engines.dask.engine import DaskEngine

            return DaskEngine(self.context, cluster)
        return LocalEngine(self.context, self.scratch, self.session.settings.worker_count)

    def _needs_one_process(self, step: Step) -> bool:
        """Each worker would get a copy of a rate limiter, and so multiply the limit."""
        own = self.planner.rates.own(step)
        limits = step.calls_paced or (step.fingerprint is not None and step.fingerprint.holds_limiter)
        return bool((own and own.live) or limits or (step.source and step.source.local))

    @property
    def modes(self) -> Modes:
        return self.dispatcher.modes

    @property
    def has_changed_state(self) -> bool:
        return self.changed_here or self._drew_here

    def in_driver(self, steps: Collection[Step]) -> bool:
        return any(step.id in self._driver_only for step in steps)

    def table(self, step: Step) -> "RowTable | None":
        from cachemgr_client.storage.rows import RowTable

        if step not in self.tables and self.session.policy.has_table(step):
            self.tables[step] = RowTable(self.session, self.job.name, step)
        return self.tables.get(step)

    def run_until(self, condition: Callable[[], object]) -> None:
        with self.pacings.in_force():
            self._run_until(condition)

    def _run_until(self, condition: Callable[[], object]) -> None:
        self.loop.run_ready()
        while not condition():
            self.progress.show_leaves()
            with self.planner.phases(self.phase):
                ticks, self._ticks = self._ticks, []
                hurry = any(hurry for _, hurry in ticks)
                if not self.dispatcher.step(hurry=hurry):
                    if not ticks:
                        self._open_gate()
                    elif not hurry:
                        time.sleep(_IDLE_SECONDS)
                for promise, _ in ticks:
                    promise.set(None)
                self.loop.run_ready()

    def tick(self, *, hurry: bool) -> Promise[None]:
        """Kept after the dispatcher's next step. Unless in a `hurry`, that may be a wait."""
        self._ticks.append((promise := self.loop.promise(), hurry))
        return promise

    def arrive(
        self,
        step: Step,
        position: Any,
        arrival: T,
        opened: Callable[[Step, list[T]], Coroutine[Any, Any, None]],
    ) -> None:
        """Wait at a step's gate. It opens, for all who came and in their order, once nobody else can come."""
        self._gates.setdefault((step.id, opened), []).append((position, arrival))

    def _open_gate(self) -> None:
        """Nothing else can run. Whoever might yet reach the earliest gate would be at an earlier one."""
        id, opened = gate = min(self._gates, key=lambda gate: gate[0])
        arrivals = sorted(self._gates.pop(gate), key=lambda pair: pair[0])
        self.loop.spawn(opened(self.job.steps[id], [arrival for _, arrival in arrivals]))

    def submit(self, task: Task, group: Group | None = None, key: str | None = None) -> Promise[Reply]:
        if isinstance(task, KernelTask):
            task.in_driver = task.step in self.modes.ordered | self._driver_only
        sort = (type(task), getattr(task, "step", None), getattr(task, "kernel", None))
        promise = self.loop.promise()
        self.dispatcher.submit(
            Ticket(task, group or self._groups.setdefault(sort, Group()), promise.set, key)
        )
        return promise

    async def drive(self, flow: Flow[T]) -> T:
        try:
            tasks = next(flow)
            while True:
                tasks = flow.send([await reply for reply in [self.submit(task) for task in tasks]])
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]

    async def load(self, match: Match) -> Result | None:
        replies = [self.submit(LoadTask(match=match, item=item)) for item in (match.item, *match.more)]
        results = [(await reply).results.get(0) for reply in replies]
        return result_of(match, [result.pieces if result else None for result in results])

    async def store(self, origin: str, scope: Scope, result: Result, *, whole: bool = False) -> None:
        policy, small = self.session.policy, whole and result.length <= SMALL_RESULT_BYTES
        step = next(step for step in reversed(scope.covers) if not step.kind.hidden)
        accepted = self.planner.is_cached(scope) and policy.accepts(step, result, self.log.note)
        if accepted and policy.pays(step, result, whole=whole):
            entries = entries_for(self.session, self.job.name, origin, scope, result, Notes(whole=small))
            for reply in [self.submit(store_task(entry)) for entry in entries]:
                await reply

    def absorb(self, outcome: Outcome, in_driver: bool) -> None:
        self.session.tiers.learn(outcome.tiers)
        self.planner.rates.live |= outcome.live
        for id, keys, filled in outcome.rows:
            self.by_row(step := self.job.steps[id])
            if table := self.table(step):
                table.add(keys, filled, outcome.metrics)
        self.log.absorb(outcome.metrics)
        if not in_driver:  # the first of them ends the attempt, and the next must know of them all
            self.planner.rates.changes |= outcome.changed
        for id, variable in outcome.changed.items():
            self.changed(self.job.steps[id], variable, in_driver=in_driver)

    def by_row(self, step: Step) -> None:
        if step.id not in self.modes.by_row:
            self.dispatcher.modes = self.modes._replace(by_row=self.modes.by_row | {step.id})

    def changed(self, step: Step, variable: str, *, in_driver: bool) -> None:
        """From now on the step runs uncached, in order, in the driver."""
        planner, modes = self.planner, self.modes
        draws = variable == notices.GENERATOR
        self.changed_here |= in_driver and not draws
        self._drew_here |= in_driver and draws
        known = step.id in planner.rates.changes and step.id in modes.uncached and step.id in modes.ordered
        if known and (in_driver or not draws):
            return
        planner.rates.changes[step.id] = variable
        self.log.note(notices.changes_state(step.label, variable, keep=step.options.keep))
        later = (self.job.steps[id] for id in sorted(self.job.from_on([step])))
        if kept := next(filter(self.session.policy.keeps_items, later), None):
            self.log.note(notices.cannot_be_kept(kept.label, f"{step.label}, before it, changes {variable}"))
        if not in_driver:
            if draws:  # the driver may have been drawing for an earlier leaf meanwhile
                generators.rewind(self.context.spec.generators)
                self._drew_here = False
            raise StepNeedsDriverError(f"{step.label} changes {variable}")
        planner.uncached |= self.job.from_on([step])
        self.dispatcher.modes = modes._replace(uncached=planner.uncached, ordered=modes.ordered | {step.id})
        for task in self.dispatcher.queued():
            if isinstance(task, LeafTask):
                self.drop_stale_matches(task)

    def drop_stale_matches(self, task: LeafTask) -> None:
        for id, matches in task.ends.items():
            depth = len(self.planner.cached_scope(self.job.chains[id]).steps)
            task.ends[id] = [match for match in matches if match.depth <= depth]


def changed_too_late(state: RunState, step: Step) -> CacheError:
    return CacheError(
        f"{step.label} changes {state.planner.rates.changes[step.id]} for only some records, and later"
        " records were served before that showed. Run the job again: the step will then get them in order"
    )
