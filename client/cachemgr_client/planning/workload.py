"""What a chain has left to do, in the estimator's terms."""

from cachemgr_client.graph.kinds import Shape
from cachemgr_client.graph.stages import Chain, Stage
from cachemgr_client.planning.plan import Wanted
from cachemgr_client.planning.tree import Subtree
from cachemgr_estimator.local_job import PARTS, Leaf, Merge, Workload

_MERGED = (Shape.TREE, Shape.FLAT, Shape.SEGMENTED)


def workload(stage: Stage, root: Subtree, frontier: list[Wanted]) -> Workload:
    """Of a tree that has been looked up. With an empty frontier, as if that had found nothing."""
    matches = {each.node: each.finding.matches[0] for each in frontier if each.finding.matches}
    leaves: list[Leaf] = []
    merges: list[Merge] = []

    def visit(node: Subtree) -> int:
        """Its height above what is loaded."""
        if (match := matches.get(node)) or node.is_leaf:
            leaves.append(Leaf(node.extent, match.depth, match.load_seconds) if match else Leaf(node.extent))
            return 0
        height = 1 + max(map(visit, node.children), default=0)
        if stage.shape in _MERGED:
            merges.append(Merge(height, [child.extent for child in node.children]))
        return height

    visit(root)
    return Workload(root.extent, leaves, merges)


def changed_share(stage: Stage, chain: Chain, left: Workload) -> float:
    """The share of the leaves after a stage that will differ from those of the last run."""
    share = sum(leaf.size for leaf in left.leaves if leaf.start < chain.depth) / (left.size or 1)
    # Merging by key or sorting scatters any new record's effect over all parts.
    in_order = stage.step is not None and stage.step.kind.keeps_order
    return min(1.0, share + 2 / PARTS) if share and in_order else float(share > 0)


def expected_workload(
    stage: Stage, count: int | None, records: float, changed: float, covered: int
) -> Workload:
    """Of a chain whose input is yet to be computed. Items cover so many steps of each unchanged leaf."""
    count = min(round(records), PARTS if count is None else count)
    leaves = [Leaf(records / count, 0 if at < changed * count else covered) for at in range(count)]
    return Workload(
        records, leaves, [Merge(1, [leaf.size for leaf in leaves])] if stage.shape in _MERGED else []
    )
