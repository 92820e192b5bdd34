"""Hands each event of the log to the observers that it belongs to.

That depends on which observers are entered, so the log is read before any enters or leaves.
"""

import os
import threading
from types import SimpleNamespace
from typing import Any

from cachemgr_client.side_inputs.native.library import Event, Kind, Library
from cachemgr_client.side_inputs.native.traces import Command, Family, Share, Trace
from cachemgr_client.side_inputs.threads import current, helping, mute_listeners
from cachemgr_client.side_inputs.watch import Watch


class Router:
    def __init__(self) -> None:
        self.library: Library | None = None
        self.is_absent = False
        self.logged: Any = SimpleNamespace(value=0)
        self.routed = 0
        """While this equals `logged.value`, every event is in its inboxes."""
        self.entered: dict[Watch, Trace] = {}
        self._families: dict[int, Family] = {}
        self._lost = 0
        self._lock = threading.RLock()

    def start(self) -> bool:
        """Load the library, if it is there."""
        if self.library is None and not self.is_absent:
            with self._lock:
                try:
                    library = self.library or Library()
                except OSError:
                    self.is_absent = True
                    return False
                if self.library is None:
                    library.mute(current.muted)
                    mute_listeners.append(library.mute)
                    self.library, self.logged = library, library.logged
                    library.active.value = bool(self.entered)
        return self.library is not None

    def enter(self, trace: Trace) -> None:
        with self._lock:
            self.route()
            self.entered[trace.watch] = trace
            if self.library:
                self.library.active.value = 1

    def leave(self, trace: Trace) -> None:
        with self._lock:
            self.route()
            self.entered.pop(trace.watch, None)
            if self.library and not self.entered:
                self.library.active.value = 0

    def route(self) -> None:
        if self.library is None or self.logged.value == self.routed:
            return
        with self._lock:
            logged = self.logged.value
            by_thread: dict[int, dict[Trace, Share]] = {}
            try:
                for event in self.library.new_events():
                    if event.thread not in by_thread:
                        by_thread[event.thread] = _shares(self._traces_on(event.thread))
                    self._deliver(event, by_thread[event.thread])
            except (OSError, ValueError):  # the user's code has closed the log
                self.library.lost.value += 1
            if self._lost != self.library.lost.value:
                self._lost = self.library.lost.value
                for watch in self.entered:
                    watch.shared.findings.unstorable = "what native code read could not be observed"
            # A child appends to the log without counting.
            self.routed = -1 if self._families else logged

    def forget(self, family: Family, trace: Trace) -> None:
        with self._lock:
            family.shares.pop(trace, None)
            self._families = {number: each for number, each in self._families.items() if each.shares}

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self.entered, self._families = {}, {}
        if self.library:
            self.library.after_fork()

    def _traces_on(self, ident: int) -> list[Trace]:
        """A thread that Python does not know is a library's own, which may be working for anyone."""
        thread = next((each for each in threading.enumerate() if each.ident == ident), None)
        traces = list(self.entered.values())
        if thread is None or (
            thread.name.startswith("Dummy-") and all(t.watch.thread != ident for t in traces)
        ):
            return traces
        helped = {watch for stack in helping.get(thread, ()) for watch in stack}
        here = [t for t in traces if ident == t.watch.thread or ident in t.watch.loops or t.watch in helped]
        return [trace for trace in traces if any(trace is t or trace.watch in t.enclosing for t in here)]

    def _deliver(self, event: Event, shares: dict[Trace, Share]) -> None:
        if event.kind == Kind.START and event.stamp and shares:
            self._families[event.family] = _new_family(event, shares)
        if event.family:
            family = self._families.get(event.family)
            if family is None or not _follow(family, event):
                return
            shares = family.shares
        for trace, share in shares.items():
            trace.inbox.append((event, share))
            trace.is_dirty = True


def _shares(traces: list[Trace]) -> dict[Trace, Share]:
    """`traces` are in the order of their entry."""
    is_one_call = all(trace.watch in traces[-1].enclosing for trace in traces[:-1])
    shares, accepted = {}, False
    for trace in reversed(traces):
        shares[trace] = Share(not is_one_call, accepted)
        accepted = is_one_call and (accepted or trace.watch.accepts)
    return shares


def _new_family(start: Event, shares: dict[Trace, Share]) -> Family:
    """Of several coroutines on a thread, the child is that of the one which announced it."""
    expecting = [trace for trace in reversed(shares) if trace.expected]
    commands = [trace.expected.pop() for trace in expecting]
    command = commands[-1] if commands else Command(os.path.basename(start.name), "", False)
    family = Family(command, _shares(expecting) if expecting else dict(shares))
    for trace in family.shares:
        trace.families[family] = []
        trace.is_dirty = True
    return family


def _follow(family: Family, event: Event) -> bool:
    """Keeps the family's account. Returns whether the event is one for the observers' books."""
    match event.kind:
        case Kind.START:
            family.unconfirmed.append(event.name)
            family.programs.add(event.name)  # it may be a script, and then another program reports
        case Kind.FAILED | Kind.STARTED:
            del family.unconfirmed[-1:]
            if event.kind == Kind.STARTED:
                family.processes.add(event.stamp)
                family.programs.add(event.name)
            elif event.stamp:  # Python tries each folder of PATH in turn
                for trace in family.shares:
                    trace.expected.append(family.command)
        case Kind.CLOCK | Kind.ENTROPY:
            family.varying.append(event)
        case _:
            if event.kind == Kind.READ:
                family.files.add(event.name)
            return not family.command.is_quiet
    return False


router = Router()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=router.after_fork)
