"""What runs in a local worker process."""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
import time
from contextlib import suppress
from functools import partial

from cachemgr_client.data.scratch import Spilled, remove_directory, spill
from cachemgr_client.engines import process_state
from cachemgr_client.engines.in_worker import AwayWorker
from cachemgr_client.garbage import IN_WORKER
from cachemgr_client.graph.compile import Job
from cachemgr_client.settings import configure
from cachemgr_client.storage.tiers import TierState
from cachemgr_client.tasks import JobSpec, Modes, Outcome, Task

_INLINE_PIECE_BYTES = 64 * 1024
# A pipe takes this much in one write. A worker killed halfway through a longer message hangs the pool.
_ATOMIC_MESSAGE_BYTES = 3500

_worker: AwayWorker | None = None
_inherited: list[object] = []
_scratch = ""


def stop_signal(scratch: str) -> str:
    return os.path.join(scratch, "stop")


def start(
    job: tuple[JobSpec, Job] | tuple[bytes, process_state.ProcessState], scratch: str, driver: int
) -> None:
    global _worker, _scratch
    _scratch = scratch
    # Ctrl-C reaches the whole process group. The driver answers it, by killing its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_outlive_no_driver, args=(driver,), daemon=True).start()

    def stopped() -> bool:
        return os.path.exists(stop_signal(scratch))

    if isinstance(job[0], bytes):
        from cachemgr_client.fingerprint.shipping import receive

        # A job that cannot be rebuilt here is left to the driver.
        with suppress(Exception):
            spec = receive(job[0])
            job[1].adopt()
            worker = AwayWorker(spec, None, stopped, job[1].settings, put_away=partial(spill, scratch))
            worker.unsure_of = (AttributeError, ImportError)
            _worker = None if worker.context.differing else worker
    else:
        _worker = AwayWorker(*job, stopped, put_away=partial(spill, scratch))
        # A loader may hold an open file or a connection, which forks must not share. Collecting one would
        # close it for the driver too, so they are only forgotten.
        for memo in (memo for found in job[1].fingerprints for memo in found.memos):
            _inherited.append([gc.get_referents(each) for each in gc.get_referents(memo)])
            memo.cache_clear()
    if _worker is not None:
        # For good, so that a `cached` function follows them in an operation's own threads too.
        configure(**vars(_worker.context.spec.settings))
    gc.freeze()
    gc.set_threshold(*IN_WORKER)


def _outlive_no_driver(driver: int) -> None:
    if os.name == "nt":  # a process there keeps the id of a parent that has gone
        (multiprocessing.parent_process() or threading.current_thread()).join()
    while os.name != "nt" and os.getppid() == driver:
        time.sleep(0.2)
    remove_directory(_scratch)
    os._exit(1)


def run(unit: list[Task], modes: Modes, tiers: TierState) -> bytes | Spilled:
    outcome = Outcome() if _worker is None else _worker.run(unit, modes, tiers)
    for reply in outcome.replies:
        for piece in reply.pieces():
            if isinstance(piece.data, bytes) and piece.length > _INLINE_PIECE_BYTES:
                piece.data = spill(_scratch, piece.data)
    message = pickle.dumps((outcome, process_state.take_log_records()), pickle.HIGHEST_PROTOCOL)
    return message if len(message) <= _ATOMIC_MESSAGE_BYTES else spill(_scratch, message)


def opened(message: bytes | Spilled) -> Outcome:
    data = message.adopt().read() if isinstance(message, Spilled) else message
    sent: tuple[Outcome, list[bytes]] = pickle.loads(data)
    process_state.handle_log_records(sent[1])
    return sent[0]
