"""A process other than the driver, which runs units for it."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from cachemgr_client.data.errors import StoppedError, UserError
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.node import rebuilt
from cachemgr_client.settings import configure
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.storage.session import Session
from cachemgr_client.storage.tiers import TierState
from cachemgr_client.tasks import JobSpec, Modes, Outcome, Task
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import pack_error
from cachemgr_client.worker.unit import run_unit

_STOP_CHECK_SECONDS = 0.05


class AwayWorker:
    def __init__(
        self,
        spec: JobSpec,
        job: Job | None,
        stopped: Callable[[], bool],
        as_in_driver: Callable[[], AbstractContextManager[None]] = nullcontext,
        put_away: Callable[[bytes], Any] = lambda data: data,
    ) -> None:
        """Without the driver's own `job`, the steps are fingerprinted again, as this process has them."""
        self._as_in_driver = as_in_driver
        session = Session(spec.settings)
        session.pace = spec.pace
        with as_in_driver():
            self.context = WorkerContext(spec, job or Job(rebuilt(spec.graph), spec.name), session, put_away)
        self.context.between_batches = self._check_stop
        self._stopped = stopped
        self._checked = 0.0
        self.was_stopped = False
        """Whether the latest unit was cut short."""
        self.unsure_of: tuple[type[Exception], ...] = ()
        """Errors that code left behind may cause, such as a pickle's class. The driver tries again."""

    def _check_stop(self) -> None:
        if time.monotonic() - self._checked > _STOP_CHECK_SECONDS:
            if self._stopped():
                raise StoppedError
            self._checked = time.monotonic()

    def run(self, unit: list[Task], modes: Modes, tiers: TierState) -> Outcome:
        context = self.context
        context.session.tiers.learn(tiers)
        # A `cached` function inside an operation follows the settings of the job.
        with configure(**vars(context.spec.settings)), self._as_in_driver(), unobserved():
            try:
                outcome = run_unit(context, unit, modes)
            except SystemExit as error:  # it is the driver that `sys.exit` should end, not a cluster's worker
                outcome = Outcome(error=error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        self.was_stopped = isinstance(outcome.error, StoppedError)
        outcome.error = self._packed(outcome.error)
        for filled in (reply.filled for reply in outcome.replies if reply.filled):
            filled.error = self._packed(filled.error)
        return outcome

    def _packed(self, error: BaseException | None) -> bytes | None:
        if error is None or isinstance(
            error.error if isinstance(error, UserError) else error, self.unsure_of
        ):
            return None
        return pack_error(error, self.context.job.classes)
