"""What the calls of one process share under the same settings: a session, its leases, and their logs."""

import atexit
import os
import sys
import threading
import time

from cachemgr_client.api.call_log import CallLog
from cachemgr_client.data.notices import Notices
from cachemgr_client.graph.compile import Job
from cachemgr_client.settings import Settings
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.storage.session import Session

_RETRY_SECONDS = 60.0
_WAIT_SECONDS = 1.0
_PAUSE_SECONDS = 0.002
_MOST_OPEN = 64


class SharedSession(Session):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.open = True
        self.written_tables: set[str] = set()
        self._notices = Notices(settings)
        self._logs: dict[tuple[str, ...], CallLog] = {}
        self._lock = threading.Lock()
        self._held: set[str] = set()
        self._retry_at: float | None = None
        self.deliver_backlog()

    def log(self, job: Job) -> CallLog:
        return self._logs.setdefault((job.name, *(step.label for step in job.steps)), CallLog(job, self))

    def claim(self, key: str) -> bool:
        """The process is one holder, so its threads and tasks exclude each other here."""
        with self._lock:
            granted = key not in self._held and self.leases.claim([key])[0]
            if granted:
                self._held.add(key)
            return granted

    def wait(self, key: str) -> None:
        self.leases.wait([key], _WAIT_SECONDS)
        time.sleep(_PAUSE_SECONDS)

    def release(self, key: str) -> None:
        """No thread outlives the last lease, so the program can still fork."""
        with self._lock:
            self._held.discard(key)
            self.leases.finish([key], ())
            if not self._held:
                self.leases.close()

    def warn_of_failures(self) -> None:
        """Once for each tier. A worker may live for days, so a tier that failed is tried again later."""
        if not (failures := self.tiers.failures):
            return
        now = time.monotonic()
        if self._retry_at is None:
            self._retry_at = now + _RETRY_SECONDS
        elif now > self._retry_at:
            self._retry_at = None
            self.tiers.reopen()
            self.deliver_backlog()
        for failure in failures:
            self._notices.note(failure)

    def close(self) -> None:
        self.open = False
        # A temporary cache that has been removed is not made again for the sake of its history.
        if os.path.isdir(self.settings.dir):
            with unobserved():
                for log in list(self._logs.values()):
                    log.write()
                for table in list(self.written_tables):
                    self.tiers.local.tell(lambda _: self.manager.seal_rows(table))  # noqa: B023


_open: dict[Settings, SharedSession] = {}


def session_for(settings: Settings) -> SharedSession:
    if not _open and (util := sys.modules.get("multiprocessing.util")):
        util.Finalize(None, _close_all, exitpriority=0)  # a pool's worker skips `atexit`
    if len(_open) >= _MOST_OPEN and settings not in _open:
        _close_all()
    return _open.get(settings) or _open.setdefault(settings, SharedSession(settings))


def _close_all() -> None:
    while _open:
        _open.popitem()[1].close()


def _disown() -> None:
    """A fork starts afresh: the connections, leases and counts are its parent's."""
    while _open:
        _open.popitem()[1].open = False


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
