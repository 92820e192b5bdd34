"""The leaves of a join: each left leaf, keyed by its content and by its slice of the right side."""

from cachemgr.digests import digest_of
from cachemgr_client.data.pieces import Piece, neighbours, weight
from cachemgr_client.data.provenance import Result
from cachemgr_client.graph import keys
from cachemgr_client.graph.stages import Feed
from cachemgr_client.operators.join import WHOLE_SIDE_PARTITIONS, Merging
from cachemgr_client.operators.join_sides import check_keys_can_meet
from cachemgr_client.operators.slices import Slicer, slice_digests
from cachemgr_client.planning.parts import part_origins
from cachemgr_client.planning.tree import Subtree
from cachemgr_client.scheduler.state import RunState


class JoinFeed:
    def __init__(self, state: RunState, feed: Feed, sides: list[list[Result]]) -> None:
        assert feed.step
        self._state = state
        check_keys_can_meet(
            *({f: key for leaf in side for f, key in leaf.facts["keys"].items()} for side in sides)
        )
        order = -1 if feed.unmatched else 1
        (self._left_stage, right_stage), (lefts, rights) = feed.stages[::order], sides[::order]
        self._lefts = [leaf for leaf in lefts if leaf.pieces[0].records]
        how = feed.step.parameters["how"]
        self._keys_only = feed.unmatched or how in ("semi", "anti")
        rows = (
            piece for leaf in rights for piece in (leaf.pieces[:1] if self._keys_only else leaf.pieces[1:])
        )
        self._rows = [piece for piece in rows if piece.records]
        self._right = digest_of("side", self._keys_only, part_origins(right_stage, self._rows))
        self._merging = Merging.of(feed.step, rights, feed.unmatched)
        most_weight = WHOLE_SIDE_PARTITIONS * state.session.limits.partition_weight
        every = [*self._rows, *(leaf.pieces[0] for leaf in self._lefts)]
        self._is_small = weight(self._rows) <= most_weight or any(piece.live for piece in every)
        self._slices: dict[int, list[Piece]] = {}
        self.slicer = Slicer(feed.step, state.session.limits)

    async def leaves(self) -> list[Subtree]:
        leaves = []
        for number, (left, right) in enumerate(zip(self._lefts, await self._slice_digests(), strict=True)):
            records = left.pieces[1:]
            content = digest_of("left", part_origins(self._left_stage, records))
            origin = keys.probe_origin(content, str(right), self._merging)
            leaf = Subtree(
                origin, weight(records), origin, number, 1, sum(p.records for p in records), is_leaf=True
            )
            leaf.arguments = (len(records), self._merging)
            leaf.digested = right is not None and not any(piece.unstorable for piece in records)
            leaves.append(leaf)
        return leaves

    async def supply(self, leaves: list[Subtree]) -> None:
        await self._slice([leaf.first for leaf in leaves])
        for leaf in leaves:
            leaf.pieces = [*self._lefts[leaf.first].pieces[1:], *self._slices.pop(leaf.first, self._rows)]
        self._slices = {}

    async def _slice(self, numbers: list[int]) -> None:
        if not self._is_small and (numbers := [number for number in numbers if number not in self._slices]):
            asking = [self._lefts[number].pieces[0] for number in numbers]
            slices = await self._state.drive(self.slicer.slices(asking, self._rows))
            self._slices.update(zip(numbers, slices, strict=True))

    async def _slice_digests(self) -> list[str | None]:
        """They are remembered, so that with the same right side an old leaf costs nothing."""
        state, asking = self._state, [leaf.pieces[0] for leaf in self._lefts]
        if not state.session.policy.caches or any(piece.unstorable for piece in [*self._rows, *asking]):
            return [None] * len(asking)
        names = [("slice", origin, self._right) for origin in part_origins(self._left_stage, asking)]
        digests = state.session.hints.recall(names)
        missing = [number for number, digest in enumerate(digests) if digest is None]
        await self._slice(missing)
        if self._is_small:
            # Each task reads the right side, so there are few.
            room = weight(asking[n] for n in missing) // state.dispatcher.engine.workers + 1
            room = min(max(room, weight(self._rows)), 4 * state.session.limits.partition_weight)
            groups = list(neighbours(missing, lambda number: asking[number].weight, room))
            calls = [
                ([*(asking[n] for n in group), *self._rows], len(group), self._keys_only) for group in groups
            ]
        else:
            calls = [([asking[number], *self._slices[number]], 1, self._keys_only) for number in missing]
        results = await state.drive(self.slicer.results(slice_digests, calls))
        for number, digest in zip(
            missing, (d for result in results for d in result.facts["slices"]), strict=True
        ):
            digests[number] = digest
        state.session.hints.remember({names[number]: digests[number] for number in missing})
        return digests
