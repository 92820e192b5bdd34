"""Concurrent calls of one step, in the driver: threads for `def`, and an event loop for `async def`."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from cachemgr_client.data.answers import Filled
from cachemgr_client.declared import OpOptions
from cachemgr_client.graph.step import Step
from cachemgr_client.worker.calls import Calls
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.pacing import settle
from cachemgr_client.worker.pacings import Pacings

T = TypeVar("T")


class _EventLoop:
    """One for the process, since an async client keeps connections that belong to the loop that made them.

    It has a thread of its own, so it works beside a notebook's loop, and only while a run uses it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._users = 0
        self.inner: _EventLoop | None = None

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Between `acquire` and `release`."""
        assert self._loop
        context = contextvars.copy_context()
        context.run(_enclosing.set, self)
        return context.run(asyncio.run_coroutine_threadsafe, coroutine, self._loop)

    def acquire(self) -> Self:
        with self._lock:
            self._loop = self._loop or asyncio.new_event_loop()
            self._users += 1
            if self._users == 1:
                self._thread = threading.Thread(
                    target=self._loop.run_forever, name="cachemgr-calls", daemon=True
                )
                self._thread.start()
            return self

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._loop and not self._users:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join(1.0)
                if self._thread.is_alive():  # a call is blocking it
                    self._loop = None


_outermost = _EventLoop()
_enclosing = contextvars.ContextVar[_EventLoop | None]("cachemgr_loop", default=None)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_outermost.__init__)  # type: ignore[misc]


def event_loop() -> _EventLoop:
    """A job inside an async step blocks that step's loop, so it has another."""
    if (outer := _enclosing.get()) is None:
        return _outermost
    outer.inner = outer.inner or _EventLoop()
    return outer.inner


class ConcurrentCalls:
    """Each `submit` is one call, of a record or a batch. The caller bounds the calls in flight."""

    def __init__(self, context: WorkerContext, step: Step, pacings: Pacings) -> None:
        self._context = context
        self._step = step
        # A cached function paces its own calls, so that its hits use none of its rate.
        options = OpOptions() if hasattr(step.function, "forget") else step.options
        self.pacing = pacings.of(step.function, step.label, options)
        self._loop = event_loop().acquire() if step.is_async else None
        self._threads: list[threading.Thread] = []
        self._jobs = SimpleQueue[Any]()
        self._running: set[Future[Filled]] = set()

    def submit(self, group: list[Any]) -> Future[Filled]:
        if self._loop:
            future = self._loop.submit(self._call_async(group))
        else:
            future = Future()
            self._jobs.put(
                partial(contextvars.copy_context().run, settle, future, partial(self._call, group))
            )
            # Daemons, which the standard pool's threads are not: Ctrl-C must not wait for a call that hangs.
            if len(self._threads) <= len(self._running):
                self._threads.append(threading.Thread(target=self._work, name="cachemgr-calls", daemon=True))
                self._threads[-1].start()
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    def _work(self) -> None:
        while job := self._jobs.get():
            job()

    def _call(self, group: list[Any]) -> Filled:
        tries: list[Calls] = []

        def attempt() -> Calls:
            tries.append(calls := Calls(self._context, self._step))
            if error := calls.call(group):
                raise error
            return calls

        try:
            return self.pacing.call(attempt).finish(check=False)
        except Exception as error:
            if tries and tries[-1].should_divide(group, error):
                return Filled.joined(self._call([subject]) for subject in group)
            return self._failed(group, error, tries)

    async def _call_async(self, group: list[Any]) -> Filled:
        tries: list[Calls] = []

        async def attempt() -> Calls:
            tries.append(calls := Calls(self._context, self._step, in_task=True))
            if error := await calls.call_async(group):
                raise error
            return calls

        try:
            return (await self.pacing.call_async(attempt)).finish(check=False)
        except Exception as error:
            if tries and tries[-1].should_divide(group, error):
                return Filled.joined([await self._call_async([subject]) for subject in group])
            return self._failed(group, error, tries)
        except (KeyboardInterrupt, SystemExit) as error:  # they would end the loop, and not the run
            return Filled(error=error)

    def _failed(self, group: list[Any], error: Exception, tries: list[Calls]) -> Filled:
        # A call that is late may still be using its own.
        calls = (
            tries[-1] if tries and not isinstance(error, TimeoutError) else Calls(self._context, self._step)
        )
        calls.fail(group, error)
        return calls.finish(check=False)

    def close(self) -> None:
        self.pacing.stopped.set()
        abandoned = list(self._running)
        if self._loop:
            for future in abandoned:
                future.cancel()
            loop, self._loop = self._loop, None
            loop.release()
        for _ in self._threads:
            self._jobs.put(None)
        # A live thread would keep the next run from forking.
        for thread in () if abandoned else self._threads:
            thread.join()
        self._threads = []
