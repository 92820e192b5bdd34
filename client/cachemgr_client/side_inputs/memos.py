"""What each `lru_cache` function read: it opens a file once, yet every later task depends on it."""

import gc
import os
import threading
import time
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from cachemgr.cache import Memo
from cachemgr_client.side_inputs.findings import Findings, Loaded
from cachemgr_client.side_inputs.state import SideInputState
from cachemgr_client.side_inputs.threads import unobserved

_FEW_RESULTS = 16

_records: WeakKeyDictionary[Any, Loaded] = WeakKeyDictionary()
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def refresh_memos(memos: Iterable[Any], memo: Memo | None = None) -> None:
    """Clear each memo that was filled unobserved, or from a side input that has changed since."""
    records_of(list(memos), memo)


def records_of(memos: list[Any], memo: Memo | None) -> list[Loaded]:
    """The record of each memo, once it is refreshed."""
    if not memos:
        return []
    state = SideInputState(memo)
    with _lock, unobserved():
        for function in memos:
            if function not in _records:
                _records[function] = Loaded(function)
            loaded = _records[function]
            if _is_stale(function, loaded, state):
                peers = list(loaded.peers) if loaded.findings != Findings() else []
                for stale in {function, *peers}:
                    _clear(stale)
            loaded.peers.update(memos)
        return [_records[function] for function in memos]


def _is_stale(function: Any, loaded: Loaded, state: SideInputState) -> bool:
    # In this order: an observer writes the counters before it stops being a user.
    if not loaded.users:
        if loaded.abandoned and function.cache_info().currsize:
            loaded.abandoned = False
            return True
        hits, misses = function.cache_info()[:2]
        if (misses != loaded.counters[1] or hits < loaded.counters[0]) and not loaded.users:
            return True
    found = loaded.findings.frozen()
    if found.unstable or found.unstorable or (found.expires is not None and found.expires <= time.time()):
        return True
    return state.first_changed(found.side_inputs) is not None


def _clear(function: Any) -> None:
    function.cache_clear()
    if loaded := _records.get(function):
        loaded.findings = Findings()
        loaded.counters = (0, 0)


def results_of(function: Any) -> set[int]:
    """The ids of what a memo of a few results holds, among those of a few other objects."""
    if function.cache_info().currsize > _FEW_RESULTS:
        return set()
    held = gc.get_referents(function)
    values = [value for each in held if type(each) is dict for value in list(each.values())]
    return set(map(id, held + values))
