"""A limit runs the steps before it on no more records than it needs, unless another output shares them."""

from collections import Counter
from collections.abc import Collection, Iterator

from cachemgr.errors import InputError
from cachemgr_client.graph.stages import Chain, Stage
from cachemgr_client.planning.variation import may_vary
from cachemgr_client.storage.rates import StepRates


def run_whole(needed: Collection[Stage], limits: list[Stage], rates: StepRates) -> Iterator[Stage]:
    """The stages before limits that must run on all their records."""
    running = {link for stage in needed for link in _links(stage)}
    lazy = [stage.inner for stage in limits if stage.inner and stage.inner not in needed]
    uses = Counter(link for stage in lazy for link in _links(stage))
    for stage in dict.fromkeys(lazy):
        shared = {link.step for link in _links(stage) if link.step and (link in running or uses[link] > 1)}
        if running.issuperset(stage.chains):
            yield stage
        elif varying := next((step for step in shared if may_vary(step, rates)), None):
            own = (link.step for link in _links(stage) - running if link.step)
            if paid := next((step for step in own if step.is_paid), None):
                raise InputError(
                    f"{varying.label} may answer differently each time and another output uses it, so a limit"
                    f" after {paid.label} cannot spare its calls. Put the limit before {paid.label}"
                )
            yield stage


def _links(stage: Stage) -> set[Chain]:
    return {link for chain in stage.chains for link in chain.upward()}
