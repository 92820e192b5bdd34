"""Observes what one operation reads during one task."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

from cachemgr.cache import Memo
from cachemgr_client.side_inputs import hooks
from cachemgr_client.side_inputs.findings import Observed
from cachemgr_client.side_inputs.holders import Holders
from cachemgr_client.side_inputs.memos import records_of
from cachemgr_client.side_inputs.native.routing import router
from cachemgr_client.side_inputs.native.tracing import Tracing
from cachemgr_client.side_inputs.preloaded import enter_preloaded
from cachemgr_client.side_inputs.recording import share
from cachemgr_client.side_inputs.threads import current, task_watches, unobserved
from cachemgr_client.side_inputs.watch import Watch

_entries = itertools.count()


class Observer:
    """Entered around each stretch of the user's code, any number of times.

    What an inner observer sees counts for the outer ones too.

    memos, holders: from the operation's fingerprint.
    exempt: paths whose content is already in the key. They are never exempt from a record's own reads.
    on_untracked: called once with each thing that cannot be tracked, before it happens if Python does it.
        What it raises comes out of the user's call or, for native code, out of `end_record` or the `with`.
    ignore: variables that are never side inputs.
    accepts: the author has said what to do about the untracked, so it does not reach the outer observers.
    per_record: `end_record` is called after each record.
    """

    def __init__(
        self,
        memos: Iterable[Any] = (),
        exempt: Iterable[str] = (),
        memo: Memo | None = None,
        holders: Holders | None = None,
        *,
        on_untracked: Callable[[str], None] | None = None,
        ignore: Iterable[str] = (),
        accepts: bool = False,
        per_record: bool = False,
    ) -> None:
        with unobserved():
            paths = {os.path.abspath(path) for path in exempt}
            self._watch = Watch(
                list(memos), paths, memo, holders or {}, frozenset(ignore), on_untracked, accepts, per_record
            )
        self._tracing = Tracing(self._watch)
        self._was_muted: list[bool] = []

    def __enter__(self) -> Self:
        watch = self._watch
        if watch.memos:
            if not watch.loaded:
                watch.loaded = records_of(watch.memos, watch.memo)
                watch.inherited = [loaded.findings for loaded in watch.loaded]
            for loaded in watch.loaded:
                loaded.users.append(None)
        hooks.install(() if watch.thread else watch.holders)  # its code is searched at the first entry
        watch.entry, watch.order, watch.thread = sys._getframe(1), next(_entries), threading.get_ident()
        self._start_watching()
        self._was_muted.append(current.mute(True))
        try:
            self._tracing.enter()
        except BaseException:
            self.__exit__()
            raise
        current.mute(False)
        return self

    def __exit__(self, *error: object) -> None:
        watch = self._watch
        current.mute(True)
        try:
            self._tracing.leave()
        finally:
            self._stop_watching()
            watch.entry = None
            hooks.uninstall()
            current.mute(self._was_muted.pop())
            if watch.memos:
                self._leave_memos()

    def _start_watching(self) -> None:
        current.own.append(self._watch)

    def _stop_watching(self) -> None:
        current.own.remove(self._watch)  # not always the last: coroutines share a thread

    def _leave_memos(self) -> None:
        watch = self._watch
        for position, loaded in enumerate(watch.loaded):
            loaded.counters = watch.memos[position].cache_info()[:2]
            loaded.users.pop()
            if loaded.findings is not watch.inherited[position]:  # it has been cleared meanwhile
                watch.inherited.append(watch.inherited[position])
                watch.inherited[position] = loaded.findings
        if current.watches():
            with unobserved():
                for findings in watch.inherited:
                    found = findings.frozen()
                    share(replace(found, untracked=()) if watch.accepts else found, sys._getframe())

    def end_record(self) -> Observed | None:
        """What belongs to the call that has just ended, and to no other. It is then forgotten."""
        watch = self._watch
        watch.records += 1
        if router.logged.value == router.routed and watch.record is None and not self._tracing.is_dirty:
            return None
        with unobserved():
            self._tracing.settle()
            return watch.end_record(watch.record) if watch.record else None

    def finish(self) -> Observed:
        """All that `end_record` has not given out, and all that is untracked. It may be asked at any time."""
        with unobserved():
            if not self._watch.per_record:
                self._tracing.settle()
            self._watch.shared.findings.untracked.update(self._tracing.unseen())
            enter_preloaded(self._watch)
            return self._watch.result()


class TaskObserver(Observer):
    """For a coroutine: it watches the task and those that it starts, and not the others of the thread."""

    def _start_watching(self) -> None:
        task_watches.set((*task_watches.get(), self._watch))

    def _stop_watching(self) -> None:
        task_watches.set(tuple(watch for watch in task_watches.get() if watch is not self._watch))
