"""Work that an operation hands to another thread counts as its own, whenever that thread was started."""

import contextvars
import functools
import queue
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from cachemgr_client.side_inputs.hooks.wrapping import observe_calls, once_imported
from cachemgr_client.side_inputs.native.routing import router
from cachemgr_client.side_inputs.recording import report
from cachemgr_client.side_inputs.threads import adopt, current, task_watches, work_for
from cachemgr_client.side_inputs.watch import Watch

# By queue, and then by the id of an item that waits in it.
_senders: WeakKeyDictionary[Any, dict[int, list[list[Watch]]]] = WeakKeyDictionary()


def hook() -> None:
    observe_calls(threading.Thread, "start", lambda caller, thread: adopt(thread))
    _hook_queues()
    once_imported("concurrent.futures.thread", lambda module: _hand_over(module.ThreadPoolExecutor, "submit"))
    once_imported("multiprocessing.pool", _hook_pool)
    once_imported("asyncio.base_events", _hook_loop)


def _observing() -> list[Watch]:
    return [] if current.muted else list(current.watches())


def _work_for(watches: list[Watch] | None) -> None:
    router.route()  # what native code has read so far belongs to the last piece of work
    work_for(watches)


def _run_for(watches: list[Watch], function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    _work_for(watches)
    try:
        return function(*args, **keywords)
    finally:
        _work_for(None)


def _hand_over(pool: type, name: str) -> None:
    """For a method whose first argument is the function that another thread will call."""
    original = getattr(pool, name)

    @functools.wraps(original)
    def handing_over(self: Any, /, *args: Any, **keywords: Any) -> Any:
        watches = _observing()
        if watches and type(self).__name__ == "InterpreterPoolExecutor":
            report((), ["another interpreter"])
        elif watches:
            if args:
                args = (functools.partial(_run_for, watches, args[0]), *args[1:])
            elif "func" in keywords:
                keywords["func"] = functools.partial(_run_for, watches, keywords["func"])
        return original(self, *args, **keywords)

    setattr(pool, name, handing_over)


def _hook_pool(module: Any) -> None:
    for name in "apply_async", "_map_async", "imap", "imap_unordered":
        _hand_over(module.ThreadPool, name)


def _hook_loop(module: Any) -> None:
    original = module.BaseEventLoop.call_soon_threadsafe

    @functools.wraps(original)
    def call_soon_threadsafe(self: Any, callback: Any, *args: Any, context: Any = None) -> Any:
        if context is None and self._thread_id != threading.get_ident() and (watches := _observing()):
            context = contextvars.copy_context()
            context.run(task_watches.set, tuple(watches))
            for watch in watches:
                watch.loops.add(self._thread_id)
        return original(self, callback, *args, context=context)

    module.BaseEventLoop.call_soon_threadsafe = call_soon_threadsafe


def _hook_queues() -> None:
    """A thread works for whoever put the item that it last took."""
    observe_calls(queue.Queue, "put", _put)
    original = queue.Queue.get

    @functools.wraps(original)
    def get(self: Any, *args: Any, **keywords: Any) -> Any:
        item = original(self, *args, **keywords)
        if (
            _senders
            and not current.own
            and type(self).__hash__ is not None
            and (waiting := _senders.get(self)) is not None
        ):
            with self.mutex:
                senders = waiting.pop(id(item), [])
                if senders[1:]:  # the same object was put several times
                    waiting[id(item)] = senders[1:]
            _work_for(senders[0] if senders else None)
        return item

    queue.Queue.get = get  # type: ignore[method-assign]


def _put(caller: FrameType | None, destination: Any, item: object, *_: Any, **__: Any) -> None:
    with destination.mutex:
        _senders.setdefault(destination, {}).setdefault(id(item), []).append(list(current.watches()))
