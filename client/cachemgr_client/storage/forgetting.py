"""Each `forget` leaves a mark, and what was built from a function's answers depends on their keys' marks.

So the rows and items of an enclosing step that used a forgotten answer miss, and the others still hit.
Marks are kept rows under one key, each a variant of its own, so those of several hosts only ever add up.
"""

import math
import os
import re
from collections.abc import Collection, Sequence

from cachemgr.item import Item, SideInput
from cachemgr.rows.row import KEY_BYTES, FoundRow, Row, Terms
from cachemgr_client.limits import Clock
from cachemgr_client.side_inputs import probes
from cachemgr_client.storage.tiers import Tier, Tiers

_KEY = bytes(KEY_BYTES)
_TERMS = Terms(keep=True, label="forgotten")
_ASK_SECONDS = 1.0
_NAME_DIGITS = 12  # two keys that share them cost a miss
_MOST_BYTES = 64 * 1024**2


def marks_table(table: str) -> str:
    return f"{table}-forgotten"


class Forgetting:
    def __init__(self, tiers: Tiers, clock: Clock) -> None:
        self._tiers = tiers
        self._timer = clock.timer
        self._asked: dict[str, float] = {}

    def mark(self, table: str, key: bytes, items: Sequence[Item]) -> None:
        """The row with this key and these items have been removed."""
        row = Row(
            _KEY, b" ".join(map(_version, items)), 0.0, (SideInput("mark", key.hex(), os.urandom(8).hex()),)
        )
        for tier in self._tiers.by_name.values():
            tier.tell(lambda cache: cache.share_rows(marks_table(table), _TERMS, [row]))

    def hides(self, table: str, item: Item) -> bool:
        """For a server's item, which only an admin's token removes. The next answer replaces it."""
        self.refresh(table)
        return any(_version(item) in mark.value.split() for mark in _marks(self._tiers.local, table).values())

    def side_input(self, table: str, key: bytes) -> SideInput:
        """Read before the answer is, so that a `forget` in between makes a miss and no stale result."""
        self.refresh(table)
        return probes.marks_as_read(f"{table}/{key.hex()[:_NAME_DIGITS]}")

    def merged(self, side_inputs: Collection[SideInput]) -> set[SideInput]:
        """As `probes.with_keys_merged`, for answers that other processes may have used."""
        tables = {side.name.partition("/")[0] for side in side_inputs if side.kind == probes.FORGOTTEN}
        for table in tables - probes.forgotten.keys():
            self.refresh(table)
        return probes.with_keys_merged(side_inputs) if tables else set(side_inputs)

    def refresh(self, table: str) -> None:
        marks, server, now = _marks(self._tiers.local, table), self._tiers.server, self._timer()
        if server and now > self._asked.get(table, -math.inf) + _ASK_SECONDS:
            self._asked[table] = now
            if new := [row for name, row in _marks(server, table).items() if name not in marks]:
                self._follow(table, new)
                marks = _marks(self._tiers.local, table)
        by_key: dict[str, list[str]] = {}
        for mark in sorted(marks):
            by_key.setdefault(mark.name[:_NAME_DIGITS], []).append(mark.digest)
        probes.forgotten[table] = by_key

    def _follow(self, table: str, marks: list[Row]) -> None:
        """This host's copy of what a colleague forgot would bring it back, in all that is built from it."""
        local = self._tiers.local
        keys = [bytes.fromhex(mark.side_inputs[0].name) for mark in marks]
        copies: list[Sequence[FoundRow]] = local.reading(
            lambda cache: cache.find_rows(table, keys, _MOST_BYTES), []
        )
        held = [key for key, variants in zip(keys, copies, strict=False) if variants]
        items = [key for mark in marks for key in re.findall(r"(\w+)@", mark.value.decode(errors="replace"))]
        local.tell(lambda cache: (cache.forget_rows(table, held), cache.remove(items)))
        local.tell(lambda cache: cache.share_rows(marks_table(table), _TERMS, marks))


def _version(item: Item) -> bytes:
    return f"{item.key}@{item.created!r}".encode()


def _marks(tier: Tier, table: str) -> dict[SideInput, Row]:
    found: list[Sequence[FoundRow]] = tier.reading(
        lambda cache: cache.find_rows(marks_table(table), [_KEY], _MOST_BYTES), []
    )
    return {
        row.side_inputs[0]: Row(_KEY, row.value, 0.0, row.side_inputs)
        for variants in found
        for row in variants
        if row.side_inputs and re.fullmatch("[0-9a-f]{32}", row.side_inputs[0].name)
    }
