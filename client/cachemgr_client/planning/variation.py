"""What is known, before a run, of whether a step's answer for a record depends on more than that record."""

from cachemgr_client.graph.step import Step
from cachemgr_client.storage.rates import StepRates


def may_change(step: Step, rates: StepRates) -> bool:
    """Whether it may change its state, and so must get its records in order."""
    own = rates.own(step)
    if step.obstacle or (own and own.changes) or (step.fingerprint and step.fingerprint.may_change):
        return True
    if step.is_inert:
        return False
    from cachemgr_client.side_inputs.process import scan_code

    facts = scan_code(step.function, accepted=step.accepts_untracked)
    return facts.draws or facts.sets_sometimes


def may_vary(step: Step, rates: StepRates) -> bool:
    """Whether a second pass over a record could give another answer than the first."""
    if step.function is None or step.options.keep:
        return False
    from cachemgr_client.side_inputs.process import scan_code

    if step.always_runs or may_change(step, rates):
        return True
    return bool(scan_code(step.function, accepted=step.accepts_untracked).untracked)
