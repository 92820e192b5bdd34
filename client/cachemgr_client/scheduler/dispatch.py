"""The one ready queue of a run. It runs tasks here or on an engine, a unit at a time.

Order is what keeps the answer that of a plain loop: of several errors, the earliest task's is raised.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from cachemgr.errors import CacheError
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.errors import StepNeedsDriverError, WorkerLostError
from cachemgr_client.data.scratch import Scratch
from cachemgr_client.engines.protocol import Engine
from cachemgr_client.tasks import FillTask, Modes, Outcome, Reply, Task
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import unpack_error
from cachemgr_client.worker.unit import run_unit
from cachemgr_estimator.decisions import should_pool

if TYPE_CHECKING:
    from concurrent.futures import Future

MAX_RETRIES = 3
UNIT_SECONDS, REMOTE_UNIT_SECONDS = 0.05, 1.0
_QUICK_START_SECONDS = 0.1
_POLL_SECONDS = 0.05
_MOST_AWAITED = 500
# Large captured values are looked through once for each unit, which must repay that.
WORK_PER_CHECK = 10


@quick_dataclass(eq=False)
class Group:
    """Tasks of one sort. They may share a unit, and what some take corrects the estimates of the rest."""

    refresh: Callable[[list[Any]], None] = lambda tasks: None
    """Looks tasks up again once their leases are granted: another holder may have published them."""
    blind: bool = False
    """A first task cannot be cut short, so timing it here could lose more than starting workers does."""
    stateless: bool = False
    confined: bool = False
    """A worker has left one of them to the driver, which then does the rest too."""
    estimated: float = 0.0
    observed: float = 0.0
    patience: float = 0.0

    @property
    def correction(self) -> float:
        return self.observed / self.estimated if self.estimated else 1.0


@quick_dataclass(eq=False, slots=True)
class Ticket:
    task: Task
    group: Group
    on_reply: Callable[[Reply], None]
    key: str | None = None
    """The lease to hold while it runs."""
    number: int = 0


class Dispatcher:
    def __init__(
        self,
        context: WorkerContext,
        engine: Engine,
        scratch: Scratch,
        on_outcome: Callable[[Outcome, bool], None],
    ) -> None:
        """`on_outcome` is also told whether the unit ran in the driver."""
        self.context = context
        self.engine = engine
        self.modes = Modes()
        self.pooled = False
        self._leases = context.session.leases
        self._scratch = scratch
        self._on_outcome = on_outcome
        self._numbers = count()
        self._here: deque[Ticket] = deque()
        self._away: deque[Ticket] = deque()
        self._away_seconds: defaultdict[Group, float] = defaultdict(float)
        self._deferred: list[Ticket] = []
        self._running: dict[Future[Outcome], list[Ticket]] = {}
        self._watched: dict[Future[Any], Callable[[Any], None]] = {}
        self._finished: SimpleQueue[Future[Any]] = SimpleQueue()
        self._losses = Counter[Ticket]()
        self._failure: tuple[int, BaseException] | None = None

    def submit(self, ticket: Ticket) -> None:
        ticket.number = next(self._numbers)
        if not self._failure:
            self._append(ticket)

    def watch(self, future: "Future[Any]", on_result: Callable[[Any], None]) -> None:
        """For a call that runs beside the queue, in a thread of the driver."""
        self._watched[future] = on_result
        future.add_done_callback(self._finished.put)

    @property
    def failing(self) -> bool:
        return self._failure is not None

    def queued(self) -> list[Task]:
        return [ticket.task for ticket in (*self._here, *self._away, *self._deferred)]

    def _append(self, ticket: Ticket) -> None:
        task = ticket.task
        if (
            task.in_driver
            or ticket.group.confined
            or not self.engine.takes(task)
            or any(p.live for p in task.inputs)
        ):
            self._here.append(ticket)
        else:
            self._away.append(ticket)
            self._away_seconds[ticket.group] += task.seconds

    def _requeue(self, tickets: Iterable[Ticket] = ()) -> None:
        waiting = sorted([*tickets, *self._here, *self._away], key=lambda ticket: ticket.number)
        self._here, self._away, self._away_seconds = deque(), deque(), defaultdict(float)
        for ticket in waiting:
            # Nothing after an error will be wanted, and nothing more is paid for.
            if not self._failure or (
                ticket.number < self._failure[0] and not isinstance(ticket.task, FillTask)
            ):
                self._append(ticket)

    def step(self, *, hurry: bool = False) -> bool:
        """Do the next thing, or wait for it unless in a `hurry`. False if there is nothing to do."""
        if self._failure and not self._owes_a_wait():
            raise self._failure[1]
        if self._collect(0.0) or self._feed_pool() or self._run_here():
            return True
        if self._running or self._watched:
            self._collect(0.0 if hurry else _POLL_SECONDS if self._deferred else 1.0)
            self._resume(0.0)
        elif self._deferred:
            self._resume(0.0 if hurry else 1.0)
        else:
            return False
        return True

    def _owes_a_wait(self) -> bool:
        """For an earlier task, which may raise too, and for calls in flight, which must be stored."""
        assert self._failure
        running = (ticket for unit in self._running.values() for ticket in unit)
        self._deferred = [ticket for ticket in self._deferred if ticket.number < self._failure[0]]
        return bool(self._here or self._away or self._deferred or self._watched) or any(
            ticket.number < self._failure[0] or isinstance(ticket.task, FillTask) for ticket in running
        )

    def _pool_pays(self, busy_seconds: float) -> bool:
        """`busy_seconds` is how long the driver's own task has taken so far."""
        engine, first = self.engine, self._away[0]
        # What has killed a worker would kill the driver.
        if engine.remote or self._losses or self.context.session.limits.always_pools:
            return True
        seconds = sum(group.correction * each for group, each in self._away_seconds.items())
        tasks = len(self._away) + bool(busy_seconds)
        if isinstance(first.task, FillTask):
            seconds, tasks = (
                first.task.backlog,
                max(2, round(first.task.backlog / max(first.task.seconds, 1e-6))),
            )
        elif first.task.guessed and not first.group.estimated:
            few = first.group.blind and tasks < 8 * engine.workers
            if not (busy_seconds or (few and engine.start_seconds < _QUICK_START_SECONDS)):
                return False  # the first task shows what the rest cost, and whether they can leave the driver
            seconds = max(seconds, busy_seconds * tasks or 1.0)
        return should_pool(seconds, tasks, engine.workers, engine.start_seconds)

    def _feed_pool(self, busy_seconds: float = 0.0) -> bool:
        if not self._away or not (self._running or self._pool_pays(busy_seconds)):
            return False
        self.pooled, fed = True, False
        while self._away and len(self._running) < 2 * self.engine.workers:
            if unit := self._claimed(self._unit(self._away, pooled=True)):
                future = self.engine.submit([ticket.task for ticket in unit], self.modes)
                self._running[future], fed = unit, True
                # By callback, so that a consumer who pauses keeps nobody waiting for a finished task.
                future.add_done_callback(partial(self._give_up_leases, unit))
        return fed

    def _run_here(self) -> bool:
        queues = [queue for queue in (self._here, None if self._running else self._away) if queue]
        if not queues:
            return False
        unit = self._claimed(self._unit(min(queues, key=lambda queue: queue[0].number), pooled=False))
        if unit:
            tasks = [ticket.task for ticket in unit]
            if self.engine.remote:
                tasks = [replace(task, inputs=list(map(self.engine.fetch, task.inputs))) for task in tasks]
            self.context.between_batches = partial(self._meanwhile, time.perf_counter(), unit[0].group)
            outcome = run_unit(self.context, tasks, self.modes)
            self.context.between_batches = lambda: None
            if isinstance(outcome.error, StepNeedsDriverError):  # a worker's news, heard meanwhile
                raise outcome.error
            self._leases.finish(_keys(unit), outcome.unshared)
            if rest := self._accept(unit, outcome, in_driver=True):
                self._requeue(rest)
        return True

    def _meanwhile(self, began: float, group: Group) -> None:
        """A task that takes long in the driver need not keep the workers idle, unless it may change state."""
        busy = time.perf_counter() - began
        if busy > UNIT_SECONDS and group.stateless and not self.context.outcome.live:
            self._collect(0.0)
            self._feed_pool(busy)

    def _unit(self, queue: deque[Ticket], *, pooled: bool) -> list[Ticket]:
        """Short tasks travel together, but never so many that a worker is left idle."""
        unit = [first := queue.popleft()]
        group, seconds = first.group, first.task.seconds
        room = max(REMOTE_UNIT_SECONDS if pooled and self.engine.remote else UNIT_SECONDS, group.patience)
        correction = 1.0 if first.task.light else group.correction
        room /= correction
        if pooled:
            least = UNIT_SECONDS / correction if self.engine.remote else 0.0  # less would not repay the trip
            room = min(room, max(least, self._away_seconds[group] / (2 * self.engine.workers)))
        joins = not isinstance(first.task, FillTask) and (group.estimated or not first.task.guessed)
        place: Hashable = self.engine.place(first.task)
        while joins and queue and queue[0].group is group and seconds + queue[0].task.seconds <= room:
            # In the driver, a task between these two may be waiting in the other queue.
            if self.engine.place(queue[0].task) != place or not (
                pooled or queue[0].number == unit[-1].number + 1
            ):
                break
            unit.append(queue.popleft())
            seconds += unit[-1].task.seconds
        if queue is self._away:
            self._away_seconds[group] -= seconds
        return unit

    def _claimed(self, unit: list[Ticket]) -> list[Ticket]:
        """The tasks that this run may compute. Those that another run holds are put off."""
        if not (leased := [ticket for ticket in unit if ticket.key]):
            return unit
        refused = {
            ticket for ticket, ours in zip(leased, self._leases.claim(_keys(leased)), strict=True) if not ours
        }
        self._deferred += refused
        unit[0].group.refresh([ticket.task for ticket in leased if ticket not in refused])
        return [ticket for ticket in unit if ticket not in refused]

    def _resume(self, seconds: float) -> None:
        """Queue the tasks whose leases have ended."""
        if self._deferred:
            self._deferred.sort(key=lambda ticket: ticket.number)
            if free := set(self._leases.wait(_keys(self._deferred[:_MOST_AWAITED]), seconds)):
                self._requeue(ticket for ticket in self._deferred if ticket.key in free)
                self._deferred = [ticket for ticket in self._deferred if ticket.key not in free]

    def _give_up_leases(self, unit: list[Ticket], future: "Future[Outcome]") -> None:
        if future.exception() is None:
            self._leases.finish(_keys(unit), future.result().unshared)
        self._finished.put(future)

    def _collect(self, seconds: float) -> bool:
        collected = False
        while True:
            try:
                future = self._finished.get(seconds > 0 and not collected, seconds)
            except Empty:
                return collected
            collected = True
            if on_result := self._watched.pop(future, None):
                on_result(future.result())
            elif unit := self._running.pop(future, None):
                if isinstance(future.exception(), WorkerLostError):
                    self._retry(unit)
                elif rest := self._accept(unit, future.result(), in_driver=False):
                    rest[0].group.confined = True
                    self._requeue(rest)

    def _retry(self, unit: list[Ticket]) -> None:
        """One death breaks the whole pool, so all its units are lost together."""
        from concurrent.futures import wait

        self.engine.stop(kill=True)
        for future in wait(self._running).done:
            if isinstance(future.exception(), WorkerLostError):
                unit = [*unit, *self._running.pop(future)]
        self._losses.update(unit)
        if max(self._losses[ticket] for ticket in unit) > MAX_RETRIES:
            raise CacheError(
                f"worker processes died {MAX_RETRIES + 1} times on the same tasks: an operation crashes,"
                " exits or runs out of memory. With workers=1 it runs in this process, to be debugged."
            )
        self._requeue(unit)

    def _accept(self, unit: list[Ticket], outcome: Outcome, *, in_driver: bool) -> list[Ticket]:
        """Hand out the replies. Returns the tasks that were not reached, unless an error ended the unit."""
        reached, group = unit[: len(outcome.replies)], unit[0].group
        if reached and not any(ticket.task.light for ticket in reached):
            group.estimated += sum(ticket.task.seconds for ticket in reached)
            group.observed += outcome.seconds
            group.patience = WORK_PER_CHECK * outcome.check_seconds
        if not reached and outcome.error is None:  # the driver does it all again, and may fare better
            outcome.metrics.notices = [each for each in outcome.metrics.notices if not each.operation]
        self._on_outcome(outcome, in_driver)
        for ticket, reply in zip(reached, outcome.replies, strict=True):
            for piece in reply.pieces():
                piece.data = self._scratch.hold(piece.data)
            if reply.filled:
                reply.filled.error = self._unpacked(reply.filled.error)
            reply.changed = outcome.changed.keys()
            ticket.on_reply(reply)
        rest = unit[len(reached) :]
        if outcome.error is None:
            return rest
        if not self._failure or rest[0].number < self._failure[0]:
            self._failure = rest[0].number, self._unpacked(outcome.error)
            self._requeue()
        return []

    def _unpacked(self, error: Any) -> Any:
        return unpack_error(error, self.context.job.classes) if isinstance(error, bytes) else error

    def settle_calls(self, *, wait: bool) -> None:
        """Take in the calls that have been answered and, with `wait`, those in flight. Nothing new starts."""
        self._collect(0.0)
        while wait and (
            self._watched or any(isinstance(u[0].task, FillTask) for u in self._running.values())
        ):
            self._collect(1.0)

    def abandon(self, *, wait_for_calls: bool) -> None:
        """The attempt has ended. Only answers are still worth taking, and only to be stored."""
        self._running = {f: unit for f, unit in self._running.items() if isinstance(unit[0].task, FillTask)}
        while self._running or self._watched:
            before = len(self._running) + len(self._watched)
            with suppress(Exception):
                self.settle_calls(wait=wait_for_calls)
            if len(self._running) + len(self._watched) == before:
                return


def _keys(tickets: list[Ticket]) -> list[str]:
    return [ticket.key for ticket in tickets if ticket.key]
