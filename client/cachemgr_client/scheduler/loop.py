"""Coroutines that wait for tasks.

asyncio will not do: steps run in this thread between the coroutines, and may start an event loop of their
own, and a notebook has one running already.
"""

from collections import deque
from collections.abc import Coroutine, Generator, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Promise(Generic[T]):
    __slots__ = ("_loop", "done", "value", "waiting")
    value: T

    def __init__(self, loop: "Loop") -> None:
        self._loop = loop
        self.done = False
        self.waiting: list[_Running] = []

    def set(self, value: T) -> None:
        self.value, self.done = value, True
        self._loop.ready += self.waiting
        self.waiting = []

    def __await__(self) -> Generator["Promise[T]", None, T]:
        if not self.done:
            yield self
        return self.value


_Running = tuple[Coroutine[Any, Any, Any], Promise[Any]]


class Loop:
    """An exception in a coroutine ends the run, so it comes straight out of `run_ready`."""

    def __init__(self) -> None:
        self.ready: deque[_Running] = deque()

    def promise(self) -> Promise[Any]:
        return Promise(self)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> Promise[T]:
        self.ready.append((coroutine, promise := Promise[T](self)))
        return promise

    async def gather(self, coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        return [await promise for promise in [self.spawn(each) for each in coroutines]]

    def run_ready(self) -> None:
        while self.ready:
            coroutine, promise = running = self.ready.popleft()
            try:
                coroutine.send(None).waiting.append(running)
            except StopIteration as stop:
                promise.set(stop.value)

    def close(self) -> None:
        while self.ready:
            self.ready.popleft()[0].close()
