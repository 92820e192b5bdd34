"""One run of a job. An unchanged one ends here, without importing anything that computes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cachemgr.run_record import RunError
from cachemgr_client.api.enclosing import tell_inputs, tell_provenance
from cachemgr_client.codec import Codec
from cachemgr_client.data.metrics import Metrics
from cachemgr_client.data.notices import Notice
from cachemgr_client.data.pieces import Piece
from cachemgr_client.data.provenance import Result
from cachemgr_client.data.scratch import Scratch
from cachemgr_client.graph.checks import inputs_and_faults, raise_faults
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.node import Node
from cachemgr_client.graph.stages import Stage
from cachemgr_client.latest import set_latest
from cachemgr_client.planning.adoption import adopt
from cachemgr_client.planning.explain import Explainer
from cachemgr_client.planning.failures import failures_in
from cachemgr_client.planning.forecast import forecast_of_hits
from cachemgr_client.planning.phases import Phases
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.planning.run_log import RunLog, advice
from cachemgr_client.settings import Settings
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.results import load_result
from cachemgr_client.storage.session import Session
from cachemgr_estimator.units import format_size

if TYPE_CHECKING:
    from cachemgr_client.engines.dask.cluster import Cluster
    from cachemgr_client.outputs import Output
    from cachemgr_client.scheduler.stages import Scheduler

T = TypeVar("T")
Batches = Iterator[list[Any]]
_OVERFLOW_BYTES = 64 * 1024**2


class Request(NamedTuple):
    """What an action asks for."""

    nodes: Sequence[Node]
    settings: Settings
    outputs: Sequence["Output"] = ()


class Run:
    def __init__(self, request: Request) -> None:
        settings = request.settings
        self._request = request
        self.phases = Phases(settings.clock)
        with self.phases("start-up"):
            self.job = Job(request.nodes, settings.job)
            self.cluster: Cluster | None = None
            workers: Any = None
            if settings.engine != "local":
                from cachemgr_client.engines.dask import cluster

                self.cluster = cluster.Cluster(settings)
                workers = None if settings.policy == "off" else cluster.WorkerCaches(self.cluster)
            self.session = Session(settings, workers)
            self.planner = Planner(self.job, self.session, self.phases)
            self.log = RunLog(self.planner)
            self.explainer = Explainer(self.planner)
        self.scratch = Scratch()
        self.rescans = False
        """Whether to trust no recalled scan, since a file has turned out to differ from one."""
        self._scheduler: Scheduler | None = None

    def resolve(
        self,
        load: Callable[[Stage, Match], Result | None],
        *,
        own_checks: bool = True,
        counts_uses: bool = True,
    ) -> None:
        """Check the job, scan its inputs, and find which stages have work to do."""
        planner, log = self.planner, self.log
        log.begin()
        with self.phases("start-up"):
            tell_inputs(self.job, self.session)
            inputs, faults = inputs_and_faults(
                self.job, self._request.outputs, self.session.settings.dir, own_checks
            )
            raise_faults(faults)
            log.note_what_always_runs()
        with self.phases("scan"):
            plan = planner.scan(
                inputs, self.scratch.path, self.cluster.map if self.cluster else None, fresh=self.rescans
            )
        # A plan keeps nothing of what it reads, and counts no use.
        self.session.read_only = not counts_uses
        with self.phases("load"):
            planner.resolve(load)
            for stage, result in plan.stored.items():
                log.stored(stage, result.provenance)
            if plan.needed:
                self.explainer.borrow_history()
                log.job_causes = self.explainer.job_causes()
        for text in self.explainer.baseline.edits_under_a_version() if self.session.policy.caches else ():
            log.note(advice(text))

    def outputs(self, *, pausing: bool = False) -> list[Batches]:
        """The records of each output. A `pausing` caller may take any time over them."""
        self.session.deliver_backlog()
        self.resolve(self._load)
        plan = self.planner.plan
        if plan.needed:
            from cachemgr_client.scheduler.start import start

            streams = start(self._scheduling(), pausing=pausing)
        else:
            hits = (plan.wholes[stage].matches[0] for stage in plan.stored)
            self.log.forecast = forecast_of_hits(hits, self.phases.so_far() | {"load": 0.0})
            adopt(self.planner)
            fetch = self._scheduler.state.dispatcher.engine.fetch if self._scheduler else lambda piece: piece
            streams = [map(fetch, plan.stored[stage].pieces) for stage in self.job.outputs]
        return list(map(self._batches, streams))

    def _batches(self, pieces: Iterable[Piece]) -> Batches:
        codec = Codec(self.job.classes)
        for piece in pieces:
            with self.phases("write"):
                yield from piece.batches(codec)

    def _load(self, stage: Stage, match: Match) -> Result | None:
        if not match.notes.whole:
            state = self._scheduling().state
            loading = state.loop.spawn(state.load(match))
            state.run_until(lambda: loading.done)
            return loading.value
        result = load_result(self.session, match, metrics := Metrics())
        self.log.absorb(metrics)
        return result

    def _scheduling(self) -> "Scheduler":
        if self._scheduler is None:
            with self.phases("start-up"):
                from cachemgr_client.scheduler.stages import Scheduler
                from cachemgr_client.scheduler.state import RunState

                state = RunState(self.planner, self.explainer, self.log, self.scratch, self.cluster)
                self._scheduler = Scheduler(state)
        return self._scheduler

    @property
    def has_changed_state(self) -> bool:
        """State that a step has changed cannot be put back for a second attempt."""
        return self._scheduler is not None and self._scheduler.state.has_changed_state

    def halt(self, *, kill: bool = False) -> None:
        """Let no task or lease outlive this attempt."""
        scheduler, self._scheduler = self._scheduler, None
        if scheduler:
            scheduler.halt(kill=kill)

    def close(self, status: str, error: RunError | None = None) -> None:
        planner, log, session = self.planner, self.log, self.session
        computed = self._scheduler is not None and bool(planner.plan.needed)
        try:
            with self.phases("write"):
                self.halt(kill=status == "killed")
        finally:
            self.scratch.close()
        provenance = log.provenance
        failed = status not in ("succeeded", "stopped")
        tell_provenance(self.job, provenance, unstorable="a job inside it failed" if failed else None)
        if status == "succeeded":
            self.explainer.remember()
        self._touch_rows(provenance.costs)
        # A limit reads a split only in part, which would pass for a split of few records.
        if computed and not any(map(planner.plan.is_lazy, planner.plan.needed)):
            planner.rates.save(log.metrics.work)
            session.remember_speeds()
            if status == "succeeded" and log.forecast and log.forecast.learn:
                log.forecast.learn(log.metrics)
        record = log.record(status, error, self.explainer.evicted_seconds)
        if computed and status == "succeeded" and session.tiers.server:
            record = replace(record, details=record.details | {"baseline": self.explainer.lent_history()})
        session.record(record)
        failures = failures_in(planner, provenance)
        set_latest(lambda: record, failures)
        for notice in (*session.tiers.failures, *self._overflow()):
            log.note(notice)

    def _touch_rows(self, costs: dict[int, Any]) -> None:
        """Rows must not go cold while the items that were built from them hit."""
        least, steps = self.session.limits.costly_seconds / 2, self.job.steps
        costly = [
            steps[id] for id, cost in costs.items() if cost.records and cost.seconds > least * cost.records
        ]
        if tables := [str(step.table) for step in costly if self.session.policy.has_table(step)]:
            for tier in self.session.tiers.by_name.values():
                tier.tell(lambda cache: cache.touch_rows(tables))

    def _overflow(self) -> Iterator[Notice]:
        if self.scratch.overflow > _OVERFLOW_BYTES:
            size = format_size(self.scratch.overflow)
            yield Notice(
                "scratch", f"{size} stayed in memory: {self.scratch.path} is full or unusable. Set TMPDIR"
            )
