"""Tells which native reads a `functools.cache` loader may have made. An event does not say who called."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from cachemgr_client.side_inputs.findings import Loaded
from cachemgr_client.side_inputs.holders import Holders
from cachemgr_client.side_inputs.native import reach
from cachemgr_client.side_inputs.native.traces import Trace
from cachemgr_client.side_inputs.recording import loading_in

# A loader is called early or never, and every call is slower while the profiler waits for it.
_MAX_CALLS = 2000
_MAX_WAITS = 8


def loading_lately(trace: Trace, caller: FrameType | None) -> list[Loaded]:
    """The memos whose function has been running at some time since the last call."""
    watch = trace.watch
    if not watch.loaded:
        return []
    misses = [memo.cache_info().misses for memo in watch.memos]
    earlier, trace.running = trace.running, loading_in(watch, caller) if caller else []
    loading = [
        loaded
        for loaded, before, now in zip(watch.loaded, trace.misses, misses, strict=True)
        if before != now or loaded in earlier or loaded in trace.running
        if _may_read(loaded, watch.holders)
    ]
    trace.misses = misses
    return loading


def _may_read(loaded: Loaded, holders: Holders) -> bool:
    """A memo of something like a word's stem misses all the time, and would get every record's files."""
    code = loaded.code
    return (
        code is None or code not in holders or not code.co_argcount or reach.may_read_natively(code, holders)
    )


class LoaderBounds:
    """Has the log read just as an empty loader starts, and as it returns.

    Otherwise the file of the record that happened to come first would count as the loader's, and so for all.
    """

    def __init__(self, trace: Trace, absorb: Callable[[], None]) -> None:
        self._trace = trace
        self._absorb = absorb
        self._waiting: dict[Any, int] = {}
        self._calls = 0

    def start(self) -> None:
        watch = self._trace.watch
        self._waiting = {
            loaded.code: position
            for position, loaded in enumerate(watch.loaded)
            if loaded.waits < _MAX_WAITS and not watch.memos[position].cache_info().currsize
        }
        if self._waiting and watch.entry and sys.getprofile() is None and sys.gettrace() is None:
            for position in self._waiting.values():
                watch.loaded[position].waits += 1
            sys.setprofile(self._on_event)

    def stop(self) -> None:
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        self._calls += 1
        if event == "call" and frame.f_code in self._waiting:
            sys.setprofile(None)
            trace, position = self._trace, self._waiting[frame.f_code]
            trace.watch.loaded[position].waits = 0
            trace.misses[position] += 1  # this call has been counted, and has read nothing yet
            self._absorb()
            trace.running = [*trace.running, trace.watch.loaded[position]]
            # The frame drops this as it ends, so the loader itself runs at full speed.
            frame.f_trace = _WhenDropped(self._returned)
        elif self._calls > _MAX_CALLS:
            sys.setprofile(None)

    def _returned(self) -> None:
        if self._trace.watch.entry:
            self._absorb()
            self.start()


class _WhenDropped:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def __call__(self, *event: object) -> None:
        """A debugger that starts meanwhile takes it for the frame's trace function."""

    def __del__(self) -> None:
        self._action()
