"""A process other than the driver, which runs units for it."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from cachemgr_client.data.errors import OtherSettingError, StoppedError, UserError
from cachemgr_client.engines.process_state import ScriptSettings
from cachemgr_client.graph.compile import Job
from cachemgr_client.graph.node import rebuilt
from cachemgr_client.settings import configure
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.side_inputs.ambient import generators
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
        script: ScriptSettings | None = None,
        *,
        alone: bool = True,
        put_away: Callable[[bytes], Any] = lambda data: data,
    ) -> None:
        """A fork has the driver's own `job`. Another worker is given the `script`'s settings, and
        fingerprints the steps again. It is `alone` if its process runs one task at a time.
        """
        self._script, self._alone = script, alone
        self._unlike: set[str] = set()
        session = Session(spec.settings)
        session.pace = spec.pace
        with self._as_in_script():
            self.context = WorkerContext(spec, job or Job(rebuilt(spec.graph), spec.name), session, put_away)
            for setup in self.context.setups:
                setup.in_script = spec.generators
                if script and setup.step.function is not None:
                    setup.vet = script.vetting(setup, self._unlike)
        if job:
            generators.unseed_all()
        self.context.between_batches = self._check_stop
        self._stopped = stopped
        self._checked = 0.0
        self.was_stopped = False
        """Whether the latest unit was cut short."""
        self.declined: str | None = None
        """Why it left the rest of the latest unit to the driver."""
        self.unsure_of: tuple[type[Exception], ...] = ()
        """Errors that code left behind may cause, such as a pickle's class. The driver tries again."""

    def _as_in_script(self) -> AbstractContextManager[set[str]]:
        return self._script.lent(alone=self._alone) if self._script else nullcontext(set())

    def _check_stop(self) -> None:
        if time.monotonic() - self._checked > _STOP_CHECK_SECONDS:
            if self._stopped():
                raise StoppedError
            self._checked = time.monotonic()

    def run(self, unit: list[Task], modes: Modes, tiers: TierState) -> Outcome:
        context = self.context
        context.session.tiers.learn(tiers)
        # A `cached` function inside an operation follows the settings of the job.
        with configure(**vars(context.spec.settings)), unobserved(), self._as_in_script() as unlike:
            self._unlike.clear()
            self._unlike.update(unlike)
            try:
                outcome = run_unit(context, unit, modes)
            except SystemExit as error:  # it is the driver that `sys.exit` should end, not a cluster's worker
                outcome = Outcome(error=error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        self.was_stopped = isinstance(outcome.error, StoppedError)
        self.declined = self._decline(outcome)
        outcome.error = self._packed(outcome.error)
        for filled in (reply.filled for reply in outcome.replies if reply.filled):
            filled.error = self._packed(filled.error)
        return outcome

    def _packed(self, error: BaseException | None) -> bytes | None:
        return None if error is None else pack_error(error, self.context.job.classes)

    def _decline(self, outcome: Outcome) -> str | None:
        """Take out a task whose error the driver might not meet, and say what the error was."""
        filled = outcome.replies[-1].filled if outcome.replies else None
        error = outcome.error or (filled.error if filled else None)
        error = error.error if isinstance(error, UserError) else error
        # The tables of DuckDB's default connection stay in the script's process.
        in_sql = type(error).__module__.lstrip("_").startswith("duckdb")
        if not (in_sql or isinstance(error, (OtherSettingError, *self.unsure_of))):
            return None
        if outcome.error is None:
            outcome.replies.pop()
        outcome.error, outcome.rows = None, []
        return f"DuckDB raised {type(error).__name__} on a worker" if in_sql else str(error)
