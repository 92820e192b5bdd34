"""Tasks on dask.distributed. All but the smallest pieces stay on the workers, and the driver holds futures.

Each of Dask's tasks costs the driver and the scheduler about a millisecond. So a unit is one task, and
more are added only to keep large data from moving.
"""

import math
import os
import pickle
import threading
import time
from collections import Counter
from collections.abc import Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakSet

from cachemgr.digests import digest_bytes
from cachemgr.errors import CacheError, MissingItemError
from cachemgr.item import Item
from cachemgr_client.data.errors import ClusterChangedError
from cachemgr_client.data.notices import differs_on_workers, runs_in_driver
from cachemgr_client.data.pieces import Piece
from cachemgr_client.engines.dask.cluster import Cluster
from cachemgr_client.engines.dask.views import DriversView, side_inputs_of
from cachemgr_client.engines.process_state import ScriptSettings
from cachemgr_client.storage.tiers import CLUSTER, LOCAL
from cachemgr_client.tasks import LeafTask, LoadTask, Modes, Outcome, StoreTask, Task
from cachemgr_client.worker.context import WorkerContext

_WATCH_SECONDS = 0.5
_SPARE_BYTES = 256 * 1024
"""Moving this much for nothing costs less than a task that would leave it behind."""


@dataclass(frozen=True)
class OnWorker:
    unit: Any
    """The future of the unit that computed the piece."""
    position: int
    unit_bytes: int
    """Of all that the unit gave."""


class DaskEngine:
    """A task that loads an item is bound to the hosts that hold it, since Dask would otherwise move it.

    A bound task waits for ever once they are gone. The run then starts again from what is stored, and
    from then on hosts are only preferred.
    """

    remote = True
    start_seconds = 0.0

    def __init__(self, context: WorkerContext, cluster: Cluster) -> None:
        self._context = context
        self._cluster = cluster
        self._view = DriversView(context)
        self._futures = WeakSet[Any]()
        self._threads: dict[str, int] = {}
        self._recount = -math.inf
        self._offered: dict[Future[Outcome], str] = {}
        """The worker that each running unit was offered to."""
        self._binds = True
        self._bound: set[frozenset[str]] = set()
        self._running: dict[Future[Outcome], Any] = {}
        self._lost = threading.Event()
        self._watching: threading.Event | None = None
        self._fetched: tuple[Any, list[bytes]] = (None, [])
        self._leaves_little: dict[Hashable, bool] = {}
        """By sort of task: whether its latest unit left little on the workers."""

    @property
    def workers(self) -> int:
        """Counted again as the run goes on, since a cluster may start empty and grow."""
        if time.monotonic() > self._recount:
            self._threads = self._cluster.client.nthreads()
            self._recount = time.monotonic() + _WATCH_SECONDS
        return max(1, sum(self._threads.values()))

    def takes(self, task: Task) -> bool:
        """A small result is stored by the driver, so that an unchanged job needs no cluster."""
        return not (isinstance(task, StoreTask) and task.item.notes.get("whole"))

    def place(self, task: Task) -> Hashable:
        return next((item.hosts for tier, item in _loads(task) if tier == CLUSTER), None)

    @cached_property
    def _setup(self) -> Any:
        """A task rather than scattered data, so that Dask can make it again."""
        from cachemgr_client.fingerprint.shipping import ship

        shipment, script = ship(self._context.spec), ScriptSettings(self._context)
        setup = (os.urandom(16).hex(), self._cluster.host_settings, shipment, script)
        return self._submit("job", pickle.loads, pickle.dumps(setup))

    def _submit(self, name: str, function: Any, *arguments: Any, **options: Any) -> Any:
        key = f"cachemgr-{name}-{os.urandom(16).hex()}"
        future = self._cluster.client.submit(function, *arguments, key=key, **options)
        self._futures.add(future)
        return future

    def submit(self, unit: list[Task], modes: Modes) -> Future[Outcome]:
        from cachemgr_client.engines.dask import in_worker
        from cachemgr_client.fingerprint.shipping import Unshippable

        delivered: Future[Outcome] = Future()
        try:
            setup = self._setup
        except Unshippable as error:
            outcome = Outcome()
            outcome.metrics.notice(runs_in_driver(str(error)))
            delivered.set_result(outcome)
            return delivered
        sources: dict[Any, list[Piece]] = {}
        for piece in (piece for task in unit for piece in task.inputs if isinstance(piece.data, OnWorker)):
            sources.setdefault(piece.data.unit, []).append(piece)
        sent = list(map(self._holding, sources.values()))
        bare = [replace(task, inputs=list(map(_without_handle, task.inputs))) for task in unit]
        message = pickle.dumps((bare, modes, self._gifts(unit), self._context.session.tiers.state))
        placement = self._placement(unit[0]) or ({} if sent else self._offer(delivered))
        computed = self._submit("unit", in_worker.run, setup, message, *sent, **placement)
        sort, reported = _sort(unit[0]), computed
        if not self._leaves_little.get(sort):
            # Ahead of the units in the worker's queue, or the driver would hear of each a unit late.
            reported = self._submit("outcome", in_worker.pick, computed, [], priority=100)
        self._running[delivered] = reported
        reported.add_done_callback(partial(self._deliver, delivered, computed, sort))
        if self._lost.is_set():
            _fail(delivered, ClusterChangedError())
        return delivered

    def _holding(self, pieces: list[Piece]) -> Any:
        """A future that holds these pieces of one unit, and not much else."""
        from cachemgr_client.engines.dask import in_worker

        source: OnWorker = pieces[0].data
        if source.unit_bytes - sum(piece.length for piece in pieces) <= _SPARE_BYTES:
            return source.unit
        positions = [piece.data.position for piece in pieces]
        return self._submit("pick", in_worker.pick, source.unit, positions)

    def _placement(self, task: Task) -> dict[str, Any]:
        hosts: Any = self.place(task) or ()
        addresses = [address for host in hosts for address in self._cluster.hosts.get(host, ())]
        if addresses and self._binds:
            self._bound.add(frozenset(addresses))
            if self._watching is None:
                self._watching = threading.Event()
                threading.Thread(target=self._watch, args=(self._watching,), daemon=True).start()
        return {"workers": addresses, "allow_other_workers": not self._binds} if addresses else {}

    def _offer(self, delivered: Future[Outcome]) -> dict[str, Any]:
        """To the least busy worker. Dask would choose among those that hold the setup, which may be one."""
        self._offered = {each: address for each, address in self._offered.items() if not each.done()}
        busy, threads = Counter(self._offered.values()), self._threads
        if not threads:
            return {}
        self._offered[delivered] = idlest = min(threads, key=lambda address: busy[address] / threads[address])
        return {"workers": [idlest], "allow_other_workers": True}

    def _gifts(self, unit: list[Task]) -> list[tuple[Item, bytes]]:
        """Items that only the driver holds go with the tasks that load them."""
        gifts = []
        for tier, item in (load for task in unit for load in _loads(task)):
            if tier == LOCAL and not self._cluster.shares_the_drivers_cache:
                with suppress(MissingItemError):
                    gifts.append((item, self._context.session.tiers.local.read(item)))
        return gifts

    def _deliver(self, delivered: Future[Outcome], computed: Any, sort: Hashable, reported: Any) -> None:
        try:
            outcome: Outcome = pickle.loads(message := self._result(reported)[0])
            left = [piece for reply in outcome.replies for piece in reply.pieces() if piece.data is None]
            size = len(message) + sum(piece.length for piece in left)
            self._leaves_little[sort] = size - len(message) <= _SPARE_BYTES
            for position, piece in enumerate(left):
                piece.data = OnWorker(computed, position, size)
            self._view.drop_other_views(outcome)
            if name := self._view.first_changed(side for r in outcome.replies for side in side_inputs_of(r)):
                outcome.metrics.notice(differs_on_workers(name))
            delivered.set_result(outcome)
        except BaseException as error:
            _fail(delivered, error)
        self._running.pop(delivered, None)

    def _result(self, future: Any) -> Any:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        while not self._lost.is_set():
            try:
                return future.result(_WATCH_SECONDS)
            except TimeoutError:
                continue
            except KilledWorker as error:
                raise CacheError(f"Dask workers kept dying on the same tasks: {error}") from None
            except FutureCancelledError as error:
                raise CacheError(f"the Dask cluster gave the job up: {error}") from None
        raise ClusterChangedError

    def _watch(self, ended: threading.Event) -> None:
        while not ended.wait(_WATCH_SECONDS):
            with suppress(OSError):
                alive = self._cluster.client.nthreads()
                if any(addresses.isdisjoint(alive) for addresses in list(self._bound)):
                    self._lost.set()
                    for delivered in list(self._running):
                        _fail(delivered, ClusterChangedError())
                    return

    def fetch(self, piece: Piece) -> Piece:
        if not isinstance(piece.data, OnWorker):
            return piece
        if self._fetched[0] is not piece.data.unit:
            self._fetched = (piece.data.unit, self._result(piece.data.unit)[1])
        data = b"".join(self._fetched[1][piece.data.position :][:1])
        if digest_bytes(data) != piece.digest:
            raise ClusterChangedError
        return replace(piece, data=data)

    def stop(self, *, kill: bool = False) -> None:
        if self._watching is not None:
            self._watching.set()
        if running := list(self._running.values()):
            with suppress(OSError, RuntimeError):
                self._cluster.client.cancel(running)
            self._cluster.note_abandoned()
        # Now, or the workers would hold the run's records until this process next collects its garbage.
        for future in list(self._futures):
            future.release()
        vars(self).pop("_setup", None)
        if self._lost.is_set():
            self._binds = False
            self._cluster.forget_hosts()
        self._running, self._bound, self._watching, self._lost = {}, set(), None, threading.Event()
        self._fetched = (None, [])


def _sort(task: Task) -> Hashable:
    return tuple(task.ends) if isinstance(task, LeafTask) else (type(task).__name__, getattr(task, "step", 0))


def _loads(task: Task) -> list[tuple[str, Item]]:
    """The items that a task starts from, each with its tier."""
    if isinstance(task, LoadTask):
        return [(task.match.tier, task.item)]
    best = [matches[0] for matches in task.ends.values() if matches] if isinstance(task, LeafTask) else []
    return [(match.tier, item) for match in best for item in (match.item, *match.more)]


def _without_handle(piece: Piece) -> Piece:
    return replace(piece, data=None if isinstance(piece.data, OnWorker) else piece.read())


def _fail(delivered: Future[Outcome], error: BaseException) -> None:
    with suppress(InvalidStateError):
        delivered.set_exception(error)
