"""What runs on a Dask worker."""

import os
import pickle
import threading
from dataclasses import replace

from distributed import Reschedule, get_worker

from cachemgr.digests import digest_bytes
from cachemgr.item import Item
from cachemgr_client.data.errors import ClusterChangedError
from cachemgr_client.data.notices import runs_in_driver
from cachemgr_client.engines.dask.hosts import HostSettings
from cachemgr_client.engines.in_worker import AwayWorker
from cachemgr_client.engines.process_state import Arithmetic
from cachemgr_client.fingerprint.shipping import receive
from cachemgr_client.graph.kinds import KEY_CODES
from cachemgr_client.side_inputs import SideInputState
from cachemgr_client.storage.tiers import LOCAL, TierState
from cachemgr_client.tasks import JobSpec, LeafTask, Modes, Outcome, Task

Computed = tuple[bytes, list[bytes]]
"""An outcome without its pieces' data, and that data, which stays on the workers."""

_thread = threading.local()


def run(
    setup: tuple[str, HostSettings, bytes, Arithmetic], message: bytes, *sent: dict[str, bytes]
) -> Computed:
    """`sent` has the data of the unit's inputs, by digest."""
    unit: list[Task]
    modes: Modes
    gifts: list[tuple[Item, bytes]]
    tiers: TierState
    unit, modes, gifts, tiers = pickle.loads(message)
    try:
        worker = _worker(*setup)
    except Exception as error:
        return _left_to_driver(f"a worker could not load it ({type(error).__name__}: {error})")
    context, session = worker.context, worker.context.session
    if any(_leads_elsewhere(worker, task) for task in unit):
        return _left_to_driver(
            "the workers are in another directory, where the relative paths of read_files lead elsewhere"
        )
    data = {digest: piece for each in sent for digest, piece in each.items()}
    for piece in (piece for task in unit for piece in task.inputs if piece.data is None):
        if piece.digest not in data:
            raise ClusterChangedError
        piece.data = data[piece.digest]
    if gifts:
        session.tiers.local.publish(gifts)
    outcome = worker.run(unit, modes, {name: state for name, state in tiers.items() if name != LOCAL})
    session.share(outcome.unshared)
    if worker.was_stopped:
        raise Reschedule  # which runs it again only if Dask has come to want it after all
    outcome.unshared, outcome.tiers = [], {n: s for n, s in session.tiers.state.items() if n != LOCAL}
    for failure in session.tiers.failures:
        outcome.metrics.notice(failure)
    # The driver itself reads what waits for answers, and the codes of keys.
    read = {chain.id for chain in context.job.chains if chain.step and chain.step.kind == KEY_CODES}
    kept = []
    for reply in outcome.replies:
        for piece in (
            piece for id, result in reply.results.items() if id not in read for piece in result.pieces
        ):
            kept.append(piece.data)
            piece.data = None
    return pickle.dumps(outcome), kept


def _left_to_driver(why: str) -> Computed:
    outcome = Outcome()
    outcome.metrics.notice(runs_in_driver(why))
    return pickle.dumps(outcome), []


def _is_cancelled() -> bool:
    """Dask cannot interrupt a task, and only marks it."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled"


def _leads_elsewhere(worker: AwayWorker, task: Task) -> bool:
    if not isinstance(task, LeafTask) or task.light:
        return False
    source = worker.context.job.chains[next(iter(task.ends))].feed.source
    splits = task.splits if source and source.whole_files else ()
    return any(os.path.realpath(split.path) != os.path.realpath(split.location) for split in splits)


def pick(computed: Computed, positions: list[int]) -> dict[str, bytes]:
    """By their true digests: Dask recomputes what a dead worker held, and it may come out otherwise."""
    kept = computed[1]
    return {digest_bytes(kept[at]): kept[at] for at in positions if at < len(kept)}


def _worker(run_id: str, driver: HostSettings, shipment: bytes, arithmetic: Arithmetic) -> AwayWorker:
    """Built afresh for each run, so that no memo outlives the code or the files that it came from."""
    if getattr(_thread, "run_id", None) != run_id:
        spec: JobSpec = receive(shipment)
        directory, max_size = driver.here()
        spec = replace(spec, settings=replace(spec.settings, dir=directory, max_size=max_size))
        worker = AwayWorker(spec, None, _is_cancelled, arithmetic.applied)
        world = SideInputState(worker.context.session.memo)
        for step in worker.context.job.steps:
            spec.declared[step.id] = world.declared(step.options.files, step.options.env)
        _thread.worker, _thread.run_id = worker, run_id
    return _thread.worker  # type: ignore[no-any-return]
