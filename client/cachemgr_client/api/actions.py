"""Carry out a request, starting again when the input or an item turns out not to be what it was."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from cachemgr.errors import CacheError, InputError
from cachemgr.run_record import RunError
from cachemgr_client.api.run import Batches, Request, Run
from cachemgr_client.codec import Unreadable
from cachemgr_client.data.errors import ClusterChangedError, StepNeedsDriverError, Terminated, UserError
from cachemgr_client.data.notices import Notice
from cachemgr_client.garbage import collecting_seldom
from cachemgr_client.side_inputs import unobserved
from cachemgr_client.sources import InputChanged

if TYPE_CHECKING:
    from cachemgr_client.report import Plan

T = TypeVar("T")
MAX_ATTEMPTS = 4
_SETBACKS = (InputChanged, Unreadable, ClusterChangedError, StepNeedsDriverError)
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


def perform(request: Request, consume: Callable[[list[Batches]], T]) -> T:
    """`consume` is given the records of each output, from the first, again for each attempt."""
    try:
        with unobserved(), collecting_seldom(), _running(request) as run, _terminable():
            for attempt in range(MAX_ATTEMPTS):
                try:
                    return consume(run.outputs())
                except _SETBACKS as setback:
                    _recover(run, setback, attempt)
            raise AssertionError("the last attempt does not recover")
    except (UserError, InputError) as carrier:
        error = _for_the_user(carrier)
    # Raised outside the handler, so that the carrier does not become its context.
    raise error


def iterate(request: Request) -> Iterator[Any]:
    given = 0
    try:
        with _running(request) as run:
            for attempt in range(MAX_ATTEMPTS):
                try:
                    for record in islice(chain.from_iterable(_between_batches(run)), given, None):
                        given += 1
                        yield record
                    return
                except _SETBACKS as setback:
                    if given and isinstance(setback, InputChanged):
                        raise InputError(f"{setback}, after some records had been given out") from None
                    _recover(run, setback, attempt)
    except (UserError, InputError) as carrier:
        error = _for_the_user(carrier)
    raise error


def _between_batches(run: Run) -> Batches:
    """What the consumer does between two batches is its own: observed, and ended by SIGTERM as usual."""
    with unobserved(), collecting_seldom(), _terminable():
        [batches] = run.outputs(pausing=True)
    while True:
        with unobserved(), collecting_seldom(), _terminable():
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def plan(request: Request, *, sample: bool) -> "Plan":
    from cachemgr_client.api.plan import Planning

    with unobserved(), collecting_seldom():
        run = Run(request)
        try:
            return Planning(run, sample).plan()
        except (UserError, InputError) as carrier:
            error = _for_the_user(carrier)
        finally:
            run.scratch.close()
    raise error


def _recover(run: Run, setback: Exception, attempt: int) -> None:
    hopeless = attempt + 1 == MAX_ATTEMPTS or run.has_changed_state
    with unobserved():
        run.halt()
    if isinstance(setback, InputChanged):
        if hopeless:
            raise InputError(f"{setback}. Run the job on a copy that stays as it is.") from None
        run.rescans = True
    elif isinstance(setback, ClusterChangedError):
        if hopeless:
            raise CacheError("the cluster kept losing workers, and the job's data with them") from None
    elif isinstance(setback, StepNeedsDriverError):
        if hopeless:
            raise CacheError(f"{setback}, which showed only in a worker. Run the job again") from None
    elif hopeless or not run.planner.matcher.enabled:
        raise CacheError(f"records could not be passed between tasks: {setback}") from None
    else:
        run.planner.matcher.enabled = False
        run.log.note(Notice("local", f"an item could not be decoded: {setback}", "damaged"))


@contextmanager
def _running(request: Request) -> Iterator[Run]:
    with unobserved():
        run = Run(request)
    ending: BaseException | None = None
    try:
        yield run
    except BaseException as raised:
        ending = raised
        raise
    finally:
        try:
            with unobserved():
                run.close(*_outcome(ending))
        finally:
            if isinstance(ending, Terminated):
                os.kill(os.getpid(), signal.SIGTERM)
            del ending


def _outcome(ending: BaseException | None) -> tuple[str, RunError | None]:
    if ending is None or isinstance(ending, GeneratorExit):
        return "succeeded" if ending is None else "stopped", None
    if not isinstance(ending, Exception):
        return "killed", None
    error, step, place = (
        (ending.error, ending.step, ending.place) if isinstance(ending, UserError) else (ending, "", "")
    )
    return "failed", RunError(type(error).__name__, step, place, str(error)[:1000])


@contextmanager
def _terminable() -> Iterator[None]:
    """SIGTERM would end the process before what was paid for is stored, and before the run is recorded."""

    def terminate(*_: object) -> NoReturn:
        raise Terminated

    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if ours:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _for_the_user(carrier: Exception) -> BaseException:
    """The exception, with only the user's own frames."""
    error = carrier.error if isinstance(carrier, UserError) else carrier
    frames, link = [], error.__traceback__
    while link:
        frames += [] if link.tb_frame.f_code.co_filename.startswith(_OURS) else [link]
        link = link.tb_next
    kept = None
    for link in reversed(frames if isinstance(carrier, UserError) else []):
        kept = TracebackType(kept, link.tb_frame, link.tb_lasti, link.tb_lineno)
    return error.with_traceback(kept)
