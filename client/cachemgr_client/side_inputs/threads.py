"""Which observers are watching the current thread."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from cachemgr_client.side_inputs.watch import Watch

T = TypeVar("T")
Stacks = tuple[Iterable["Watch"], ...]

helping: WeakKeyDictionary[threading.Thread, Stacks] = WeakKeyDictionary()
"""For whose observers a thread works besides its own: its starter's, or those who handed it its work."""
task_watches: "ContextVar[tuple[Watch, ...]]" = ContextVar("cachemgr_watches", default=())
mute_listeners: list[Callable[[bool], object]] = []
"""Told on the thread itself whenever it is muted or heard again."""


class _Current(threading.local):
    def __init__(self) -> None:
        self.own: list[Watch] = []
        self.muted = False
        # The starters' live stacks, not copies: a pool's thread outlives the task that started it,
        # and goes on to work for the next.
        self.starters = helping.get(threading.current_thread(), ()) if helping else ()
        self.inherited = self.starters
        self.refusal: BaseException | None = None
        """What an observer's `on_untracked` last raised."""

    def watches(self) -> "list[Watch]":
        """From the outermost to the innermost."""
        of_task = task_watches.get()
        if not (self.inherited or of_task):
            return self.own
        stacks = (*self.inherited, of_task, self.own)
        entered = {watch for stack in stacks for watch in stack if watch.entry}
        return sorted(entered, key=lambda watch: watch.order)

    def mute(self, muted: bool) -> bool:
        """Returns how it was."""
        was, self.muted = self.muted, muted
        if was != muted:
            for listener in mute_listeners:
                listener(muted)
        return was


current = _Current()


def adopt(thread: threading.Thread) -> None:
    """Let what a thread that is about to start reads count for this thread's observers."""
    helping[thread] = (*current.inherited, list(task_watches.get()), current.own)


def work_for(watches: "list[Watch] | None") -> None:
    """This thread now works for these observers alone or, with None, for its starters' again."""
    stacks = current.starters if watches is None else (watches,)
    if stacks is not current.inherited:
        current.inherited = helping[threading.current_thread()] = stacks


class Errand:
    """Work for a new thread. It counts for this thread's observers, until it is abandoned."""

    def __init__(self) -> None:
        self._stacks: Stacks = (*current.inherited, task_watches.get(), current.own)

    def __iter__(self) -> "Iterator[Watch]":
        return (watch for stack in self._stacks for watch in stack)

    def run(self, action: Callable[[], T]) -> T:
        task_watches.set(())
        current.starters = (self,)
        work_for(None)
        return action()

    def abandon(self) -> None:
        for watch in self:
            for loader, loaded in zip(watch.memos, watch.loaded, strict=False):
                loaded.abandoned |= loader.cache_info().misses > loader.cache_info().currsize
        self._stacks = ()


class unobserved:
    """For cachemgr's own work inside user code. An `Observer` entered within it observes again."""

    def __enter__(self) -> None:
        self._was = current.mute(True)

    def __exit__(self, *error: object) -> None:
        current.mute(self._was)
