"""What runs on a Dask worker."""

import os
import pickle
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from distributed import Reschedule, get_worker

from cachemgr.digests import digest_bytes
from cachemgr.item import Item
from cachemgr_client.data.errors import ClusterChangedError
from cachemgr_client.data.notices import runs_in_driver
from cachemgr_client.engines.dask.draws import give_dask_its_own_generator
from cachemgr_client.engines.dask.hosts import HostSettings
from cachemgr_client.engines.in_worker import AwayWorker
from cachemgr_client.engines.process_state import ScriptSettings
from cachemgr_client.fingerprint.shipping import receive
from cachemgr_client.side_inputs import SideInputState
from cachemgr_client.side_inputs.scan.reach import reach_of
from cachemgr_client.storage.tiers import LOCAL, TierState
from cachemgr_client.tasks import JobSpec, LeafTask, Modes, Outcome, Task

Computed = tuple[bytes, list[bytes]]
"""An outcome without its larger pieces' data, and that data, which stays on the workers."""

# About what the driver spends on remembering a piece that is elsewhere.
_INLINE_PIECE_BYTES = 2048

_thread = threading.local()
_setting_up = threading.Lock()
"""Receiving a job imports its libraries and replaces modules, which a second thread could find half done."""
_setting_state = threading.Lock()
"""Two threads that each seed a generator, or set an option for a while, would undo each other's."""
_SETS_STATE = frozenset(
    {"option_context", "set_option", "printoptions", "set_printoptions", "Config", "rc_context", "setstate"}
)


def run(setup: tuple[str, HostSettings, bytes, ScriptSettings], message: bytes, *sent: Computed) -> Computed:
    """The data of the unit's inputs is among what was `sent`."""
    unit: list[Task]
    modes: Modes
    gifts: list[tuple[Item, bytes]]
    tiers: TierState
    unit, modes, gifts, tiers = pickle.loads(message)
    try:
        with _setting_up:
            worker = _worker(*setup)
    except Exception as error:
        return _left_to_driver(f"a worker could not load it ({type(error).__name__}: {error})")
    context, session = worker.context, worker.context.session
    if any(_leads_elsewhere(worker, task) for task in unit):
        return _left_to_driver(
            "the workers are in another directory, where the relative paths of read_files lead elsewhere"
        )
    # By their true digests: Dask recomputes what a dead worker held, and it may come out otherwise.
    data = {digest_bytes(piece): piece for _, pieces in sent for piece in pieces}
    for piece in (piece for task in unit for piece in task.inputs if piece.data is None):
        if piece.digest not in data:
            raise ClusterChangedError
        piece.data = data[piece.digest]
    if gifts:
        session.tiers.local.publish(gifts)
    with _setting_state if _thread.sets_state else nullcontext():
        outcome = worker.run(unit, modes, {name: state for name, state in tiers.items() if name != LOCAL})
    if worker.declined:
        outcome.metrics.notice(runs_in_driver(worker.declined))
    session.share(outcome.unshared)
    if worker.was_stopped:
        raise Reschedule  # which runs it again only if Dask has come to want it after all
    outcome.unshared, outcome.tiers = [], {n: s for n, s in session.tiers.state.items() if n != LOCAL}
    for failure in session.tiers.failures:
        outcome.metrics.notice(failure)
    # The driver itself reads what waits for answers, and the codes of keys.
    read = {chain.id for chain in context.job.chains if chain.step and chain.step.kind.aside}
    kept = []
    for reply in outcome.replies:
        for piece in (
            piece for id, result in reply.results.items() if id not in read for piece in result.pieces
        ):
            if piece.length > _INLINE_PIECE_BYTES:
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


def pick(computed: Computed, positions: list[int]) -> Computed:
    """These pieces alone or, with no positions, the outcome alone."""
    outcome, kept = computed
    return b"" if positions else outcome, [kept[at] for at in positions if at < len(kept)]


class _RunMemo:
    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self._entries.get, keys))

    def put(self, entries: dict[str, bytes]) -> None:
        self._entries |= entries


def _worker(run_id: str, driver: HostSettings, shipment: bytes, script: ScriptSettings) -> AwayWorker:
    """Built afresh for each run, so that no memo outlives the code or the files that it came from."""
    if getattr(_thread, "run_id", None) != run_id:
        give_dask_its_own_generator()
        spec: JobSpec = receive(shipment)
        directory, max_size = driver.here()
        spec = replace(spec, settings=replace(spec.settings, dir=directory, max_size=max_size))
        worker = AwayWorker(spec, None, _is_cancelled, script, alone=get_worker().state.nthreads == 1)
        session, steps = worker.context.session, worker.context.job.steps
        # Even with no cache, the driver must learn which files and variables the answer rests on.
        session.memo = session.memo or _RunMemo()
        for setup in worker.context.setups:
            setup.always_observes = True
        world = SideInputState(session.memo)
        for step in steps:
            spec.declared[step.id] = world.declared(step.options.files, step.options.env)
        words = reach_of(*(step.function for step in steps)).words
        _thread.sets_state = any(word in _SETS_STATE or "seed" in word for word in words)
        _thread.worker, _thread.run_id = worker, run_id
    return _thread.worker  # type: ignore[no-any-return]
