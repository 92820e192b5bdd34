"""A cluster's workers have directories and environments of their own, and the right answer is the driver's.

So work goes back to the driver once a worker lacks, or has otherwise, something that the driver has.
What only the workers have, such as a model on their disks, is theirs to use.
"""

import os
from collections.abc import Iterable, Iterator

from cachemgr.item import SideInput
from cachemgr_client.data.errors import UserError
from cachemgr_client.data.notices import runs_in_driver
from cachemgr_client.side_inputs import SideInputState, ambient, probes
from cachemgr_client.side_inputs.ambient.travel import is_the_hosts
from cachemgr_client.tasks import Outcome, Reply
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import unpack_error

# Faithful copies of a file differ in these.
_INCIDENTAL = (probes.STATUS, probes.ACCESS)


class DriversView:
    def __init__(self, context: WorkerContext) -> None:
        self._classes = context.job.classes
        self._world = SideInputState(context.session.memo)

    def drop_other_views(self, outcome: Outcome) -> None:
        """Leave the first task that saw another world, and those after it, to the driver."""
        for position, reply in enumerate(outcome.replies):
            missed = self._missed(reply.filled.error) if reply.filled else None
            if name := missed or self._differing(side_inputs_of(reply)):
                del outcome.replies[position:]
                outcome.rows = []
                break
        else:
            name = self._missed(outcome.error)
        if name:
            outcome.error = None
            way_out = "Give them the same variables, and the same files under absolute paths"
            outcome.metrics.notice(
                runs_in_driver(f"{name} is not the same on the workers as here. {way_out}")
            )

    def first_changed(self, side_inputs: Iterable[SideInput]) -> str | None:
        side = self._world.first_changed(filter(_may_differ, side_inputs))
        return side.name if side else None

    def _differing(self, side_inputs: Iterable[SideInput]) -> str | None:
        for side in side_inputs:
            if self._world.first_changed([side]) and _is_the_drivers(side):
                return "the working directory" if side.kind == probes.CWD else side.name
        return None

    def _missed(self, packed: bytes | None) -> str | None:
        """The file or variable of this process that an operation failed to find."""
        carrier = packed and unpack_error(packed, self._classes)
        match carrier.error if isinstance(carrier, UserError) else carrier:
            case FileNotFoundError(filename=str() | os.PathLike() as name) if os.path.exists(name):
                return os.fspath(name)
            case KeyError(args=(str() as name,)) if name in os.environ:
                return name
        return None


def side_inputs_of(reply: Reply) -> Iterator[SideInput]:
    for result in reply.results.values():
        yield from result.provenance.side_inputs
    for pause in reply.pauses:
        yield from pause.provenance.side_inputs
    for filled in filter(None, (reply.filled, *(pause.head for pause in reply.pauses))):
        yield from filled.shared.side_inputs
        yield from (side for row in filled.rows for side in row.side_inputs)


def _may_differ(side: SideInput) -> bool:
    """A worker itself sees to it that steps get the script's settings and generators."""
    if side.kind == ambient.SETTING:
        return is_the_hosts(side.name)
    return side.kind not in ("written", probes.FORGOTTEN, ambient.GENERATOR)


def _is_the_drivers(side: SideInput) -> bool:
    if side.kind in probes.PATH_KINDS:
        return side.kind not in _INCIDENTAL and (not os.path.isabs(side.name) or os.path.lexists(side.name))
    return side.kind in (probes.CWD, ambient.TABLE) or (side.kind == probes.ENV and side.name in os.environ)
