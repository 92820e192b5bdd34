"""Run a unit of tasks, in the driver or in a worker process."""

from itertools import chain

from cachemgr_client.codec import Unreadable
from cachemgr_client.data.errors import Terminated
from cachemgr_client.data.provenance import Cost, Result
from cachemgr_client.garbage import IN_WORKER, collecting_seldom
from cachemgr_client.storage.results import Entry, load_bundle
from cachemgr_client.tasks import (
    FillTask,
    KernelTask,
    LeafTask,
    LoadTask,
    Modes,
    Outcome,
    Reply,
    SampleTask,
    StoreTask,
    Task,
)
from cachemgr_client.worker.calls import Calls
from cachemgr_client.worker.chain import LiveOutputError
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import blame
from cachemgr_client.worker.leaf import LeafRun
from cachemgr_client.worker.step import ready_to_observe

_FLUSH_SECONDS = 0.05


def run_unit(context: WorkerContext, unit: list[Task], modes: Modes) -> Outcome:
    """A unit ends early at an exception, at a change of state, or at a reply that cannot be sent."""
    outcome = context.begin(modes)
    timer = context.clock.timer
    began = flushed = timer()
    try:
        for task in unit:
            context.between_batches()
            reply = _run_task(context, task)
            if not context.in_driver and _is_live(reply):
                break
            outcome.replies.append(reply)
            if outcome.changed or (reply.filled and reply.filled.error):
                break
            if not context.unchecked and timer() - flushed > _FLUSH_SECONDS:
                context.publisher.flush(outcome.metrics)
                flushed = timer()
    except LiveOutputError:
        pass
    except Exception as error:
        outcome.error = error
    finally:
        context.end()
    outcome.seconds = timer() - began - outcome.check_seconds
    return outcome


def _is_live(reply: Reply) -> bool:
    return any(piece.live for piece in reply.pieces()) or bool(reply.filled and reply.filled.unstorable)


def _run_task(context: WorkerContext, task: Task) -> Reply:
    match task:
        case LeafTask():
            return LeafRun(context, task).run()
        case KernelTask():
            return _run_kernel(context, task)
        case FillTask():
            return _run_fill(context, task)
        case LoadTask():
            pieces = load_bundle(context.session, task.match, task.item, context.metrics)
            return Reply({} if pieces is None else {0: Result(pieces)})
        case StoreTask():
            context.publisher.add([Entry(task.item, task.inputs)])
            return Reply()
    from cachemgr_client.worker.sampler import run_sample

    assert isinstance(task, SampleTask)
    return run_sample(context, task)


def _run_fill(context: WorkerContext, task: FillTask) -> Reply:
    step = context.job.steps[task.step]
    calls = Calls(context, step)
    try:
        with ready_to_observe([context.setups[step.id]]):
            calls.call_all(list(chain.from_iterable(context.tools.batches(task.inputs))))
    except (KeyboardInterrupt, SystemExit, Terminated) as interruption:  # what was computed is stored first
        calls.filled.error = interruption
    filled = calls.finish()
    context.note_change(step, filled.changed)
    return Reply(filled=filled)


def _run_kernel(context: WorkerContext, task: KernelTask) -> Reply:
    step, tools = context.job.steps[task.step], context.tools
    observation, began, tools.facts = context.observation(step), context.clock.timer(), {}
    try:
        with collecting_seldom(IN_WORKER), observation:
            pieces = task.kernel(tools, step, task.inputs, *task.arguments)
    except Unreadable:
        raise
    except Exception as error:
        raise blame(error, step, occasion=", while merging the splits' results") from None
    seconds = context.clock.timer() - began
    context.metrics.work[step.id].merge_seconds += seconds
    provenance = observation.provenance(Cost(seconds))
    context.ran(step, observation)
    return Reply({0: Result(pieces, provenance, tools.facts)})
