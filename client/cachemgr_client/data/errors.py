"""Exceptions that travel from a task up to the action, and never reach the caller as they are."""

from cachemgr.errors import CacheError


class UserError(Exception):
    """Carries an exception of the user's past the runner, whose generators would recast `StopIteration`."""

    def __init__(self, error: BaseException, step: str = "", place: str = "") -> None:
        self.error = error
        self.step = step
        self.place = place


class ClusterChangedError(Exception):
    """What a dead worker held cannot be had again, so the run starts afresh from what is stored."""


class StepNeedsDriverError(Exception):
    """A step changed its state in a worker. The driver's is as it was, so the run starts afresh there."""


class WorkerLostError(Exception):
    """A worker died. Its unit may be submitted again."""


class Terminated(BaseException):
    """The process was sent SIGTERM, and ends as soon as what was paid for is stored."""


class OtherSettingError(CacheError):
    """A step uses a setting that this worker has otherwise than the script, so the driver must run it."""


class StoppedError(CacheError):
    """The run has ended, so this unit or call is not gone on with."""
