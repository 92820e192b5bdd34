"""What the scheduler asks of an engine."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Protocol

from cachemgr_client.data.pieces import Piece
from cachemgr_client.tasks import Modes, Outcome, Task

if TYPE_CHECKING:
    from concurrent.futures import Future


class Engine(Protocol):
    remote: bool
    """The user chose it, so it gets all the tasks that it takes, however short."""

    @property
    def workers(self) -> int: ...

    @property
    def start_seconds(self) -> float:
        """What the next `submit` would cost before any task runs."""

    def takes(self, task: Task) -> bool:
        """False for a task that the driver is better placed to do."""

    def place(self, task: Task) -> Hashable:
        """Only tasks with the same place share a unit."""

    def submit(self, unit: list[Task], modes: Modes) -> "Future[Outcome]":
        """An outcome with too few replies, and no error, leaves the other tasks to the driver."""

    def fetch(self, piece: Piece) -> Piece:
        """The piece, with data that this process can read."""

    def stop(self, *, kill: bool = False) -> None:
        """End the running units, at their next batch or at once. A later `submit` starts afresh."""
