"""Finish the outputs of a leaf's passes, measure them, and store those that pay."""

from cachemgr_client.data import notices
from cachemgr_client.data.pieces import weight
from cachemgr_client.data.provenance import Cost, Provenance, Result
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.errors import blame
from cachemgr_client.worker.passes import Pass, StepPass
from cachemgr_estimator.rates import Work


class LeafOutputs:
    def __init__(self, context: WorkerContext, origin: str, *, measured: bool) -> None:
        self._context = context
        self._origin = origin
        self._measured = measured

    def result(self, at: Pass, provenance: Provenance) -> Result:
        context, step, began = self._context, at.chain.step, self._context.clock.timer()
        if at.output:
            result = Result(at.output.finish())
        else:
            assert isinstance(at, StepPass)
            try:
                result = at.operator.result()
            except Exception as error:
                raise blame(error, at.step) from None
        at.coding_seconds += context.clock.timer() - began
        result.provenance = Provenance().add(provenance)
        if step and any(piece.live for piece in result.pieces):
            context.outcome.live.add(step.id)
        if step is None or not self._measured or (isinstance(at, StepPass) and at.answered):
            return result
        result.provenance.spend(step.id, Cost(at.coding_seconds))
        gathered = 0 if at.output else result.records
        work = Work(records_out=gathered, coding_seconds=at.coding_seconds, bytes_out=result.length, splits=1)
        work.weight_out = weight(result.pieces)
        context.metrics.work[step.id].add(work)
        return result

    def store_result(self, at: Pass, result: Result) -> None:
        context, policy, step = self._context, self._context.session.policy, at.chain.steps[-1]
        if policy.accepts(step, result, context.notify) and policy.pays(step, result):
            context.publish(self._origin, at.chain.scope, result, at.coding_seconds)

    def store_recording(self, at: Pass, provenance: Provenance, recompute: float) -> float:
        context, step, recording = self._context, at.chain.steps[-1], at.recording
        assert recording
        piece = recording.finish(recompute, context.session.tiers.local.write_link)
        context.metrics.write_seconds += recording.seconds
        context.note_recording(step, recording)
        if not (isinstance(at, StepPass) and at.answered):
            seconds = (recording.rate or 0.0) * at.records_out
            context.metrics.work[step.id].add(
                Work(recording_seconds=seconds, bytes_out=piece.length if piece else 0)
            )
        if recording.obstacle:
            keep = context.session.policy.keeps_items(step)
            context.notify(
                notices.unstorable(step.label, recording.obstacle, wanted=step.always_stored, keep=keep)
            )
        if piece and context.session.policy.accepts(
            step, result := Result([piece], provenance), context.notify
        ):
            context.publish(self._origin, at.chain.scope, result, recording.seconds)
        return recording.cost_again(recompute)
