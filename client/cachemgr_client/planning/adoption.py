"""Adding `keep=True` to a step keeps what is stored already, so that nothing is paid for twice."""

from collections.abc import Iterable

from cachemgr_client.graph.step import Step
from cachemgr_client.planning.resolve import Planner
from cachemgr_client.storage.matcher import Match
from cachemgr_client.storage.session import Session


def adopt(planner: Planner) -> None:
    plan, job, session = planner.plan, planner.job, planner.session
    kept = [step for step in job.steps if step.options.keep]
    if not (kept and session.policy.reads):
        return
    used = [(stage.scope.covers, plan.wholes[stage].matches[0]) for stage in plan.stored]
    for chain, _, frontier in plan.chains.values():
        used += ((chain.steps[: m.depth], m) for each in frontier for m in each.finding.matches[:1])
    earlier = [(covers, m) for covers, m in used if m.notes.kept < sum(step.options.keep for step in covers)]
    if not earlier:
        return
    from cachemgr_client.storage.rows import RowTable, with_rows

    by_row = with_rows(session, [step for step in kept if session.policy.has_table(step)])
    for step in by_row:
        RowTable(session, job.name, step).keep()
    # Without rows, the step's own items are what was paid for. Failing those, the items built from them are.
    own = [
        finding.matches[0]
        for chain in job.chains
        if chain.step in kept and chain.step not in by_row and chain.feed in plan.leaves
        for finding in planner.matcher.find(
            [leaf.origin for leaf in plan.leaves[chain.feed]], chain.scope, exact=True
        )
        if finding.matches
    ]
    keep_items(session, own or [match for covers, match in earlier if _lacks_rows(covers, by_row)])


def _lacks_rows(covers: Iterable[Step], by_row: set[Step]) -> bool:
    return any(step.options.keep and step not in by_row for step in covers)


def keep_items(session: Session, matches: Iterable[Match]) -> None:
    keys = [item.key for match in matches for item in (match.item, *match.more) if not item.keep]
    for tier in session.tiers.by_name.values() if keys else ():
        tier.tell(lambda cache: cache.keep(keys))
