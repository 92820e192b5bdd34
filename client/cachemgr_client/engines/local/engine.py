"""Worker processes on this machine. Each run has its own, so none keeps an old memo or environment."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cachemgr_client.data.errors import WorkerLostError
from cachemgr_client.data.pieces import Piece
from cachemgr_client.data.scratch import Scratch
from cachemgr_client.tasks import Modes, Outcome, Task
from cachemgr_client.worker.context import WorkerContext

if TYPE_CHECKING:
    from concurrent.futures import Future

_RUNNING_SECONDS = 0.003
_GRACE_SECONDS = 2.0


class LocalEngine:
    remote = False

    def __init__(self, context: WorkerContext, scratch: Scratch, workers: int) -> None:
        self.workers = workers
        self._context = context
        self._scratch = scratch
        job = context.job
        # What an author asks to ignore is often a client, and forks would share its connection.
        ignores = any(options.ignore for step in job.steps for options in step.declared)
        self._forks = not ignores and not any(found.holds_connections for found in job.fingerprints)
        self._forks &= _is_single_threaded()
        self._pool: Any = None
        self._running: set[Future[Outcome]] = set()
        # A batch of slow records can take minutes. Only what is being paid for is worth the wait.
        self._grace = None if any(step.options.keep for step in job.steps) else _GRACE_SECONDS

    @property
    def start_seconds(self) -> float:
        limits = self._context.session.limits
        return (
            _RUNNING_SECONDS if self._pool else limits.fork_seconds if self._forks else limits.spawn_seconds
        )

    def takes(self, task: Task) -> bool:
        return not task.light

    def place(self, task: Task) -> None:
        return None

    def submit(self, unit: list[Task], modes: Modes) -> "Future[Outcome]":
        from concurrent.futures import BrokenExecutor, Future

        from cachemgr_client.engines.local import process

        delivered: Future[Outcome] = Future()

        def deliver(sent: "Future[Any]") -> None:
            try:
                delivered.set_result(process.opened(sent.result()))
            except BaseException as error:
                delivered.set_exception(WorkerLostError() if isinstance(error, BrokenExecutor) else error)

        if self._pool is None and not self._start():
            delivered.set_result(Outcome())
            return delivered
        self._running.add(delivered)
        delivered.add_done_callback(self._running.discard)
        try:
            self._pool.submit(process.run, unit, modes, self._context.session.tiers.state).add_done_callback(
                deliver
            )
        except BrokenExecutor:
            delivered.set_exception(WorkerLostError())
        return delivered

    def _start(self) -> bool:
        import multiprocessing

        from cachemgr_client.engines.local import process

        if multiprocessing.current_process().daemon:
            return False
        spec, place = self._context.spec, (self._scratch.directory(), os.getpid())
        try:
            with self._context.session.leases.paused():
                if self._forks and _is_single_threaded():
                    from concurrent.futures import ProcessPoolExecutor

                    context, inherited = multiprocessing.get_context("fork"), (spec, self._context.job)
                    self._pool = ProcessPoolExecutor(
                        self.workers, context, process.start, (inherited, *place)
                    )
                    # The first submission forks all the workers.
                    self._pool.submit(int)
                    return True
            return self._spawn(place)
        except (OSError, NotImplementedError):
            self.stop(kill=True)
            return False

    def _spawn(self, place: tuple[str, int]) -> bool:
        from loky import ProcessPoolExecutor

        from cachemgr_client.engines.local import process
        from cachemgr_client.engines.process_state import ProcessState
        from cachemgr_client.fingerprint.shipping import Unshippable, ship

        try:
            shipment = ship(self._context.spec), ProcessState(self._context)
        except Unshippable:
            return False
        self._pool = ProcessPoolExecutor(self.workers, initializer=process.start, initargs=(shipment, *place))
        return True

    def fetch(self, piece: Piece) -> Piece:
        return piece

    def stop(self, *, kill: bool = False) -> None:
        if self._pool is None:
            return
        from concurrent.futures import wait

        from cachemgr_client.engines.local.process import stop_signal

        pool, self._pool = self._pool, None
        processes = list((pool._processes or {}).values())
        signal = stop_signal(self._scratch.path)
        try:
            with suppress(OSError):
                open(signal, "wb").close()
            if not kill and not wait(self._running.copy(), self._grace).not_done:
                pool.shutdown()
        finally:
            for worker in processes:
                with suppress(OSError, ValueError):
                    if worker.is_alive():
                        os.kill(worker.pid, 9)
            pool.shutdown()
            with suppress(OSError):
                os.unlink(signal)


def _is_single_threaded() -> bool:
    """A fork copies only the calling thread, and with it any lock that another thread holds."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    # A thread that has just ended can linger in the kernel's count.
    for pause in (0.0, 0.0005, 0.003):
        time.sleep(pause)
        with suppress(OSError):
            if len(os.listdir("/proc/self/task")) == 1:
                return True
    return False
