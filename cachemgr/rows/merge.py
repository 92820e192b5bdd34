"""Making packs out of the journal and out of other packs. All of it runs under `RowFiles.alone`.

The new pack is stored and indexed before its sources go, so a kill leaves rows twice and never loses one.
"""

from collections.abc import Sequence
from contextlib import closing, suppress

from cachemgr.errors import MissingItemError
from cachemgr.item import Departure
from cachemgr.items import Items
from cachemgr.rows.files import RowFiles
from cachemgr.rows.group import Group, Stored
from cachemgr.rows.journal import Batch
from cachemgr.rows.pack import LARGE_BYTES
from cachemgr.rows.pack_item import table_description
from cachemgr.rows.packs import Pack, Packs
from cachemgr.rows.search import Search
from cachemgr.rows.variants import current, is_expired

_MERGED_AT = 8


class Merger:
    def __init__(self, items: Items, packs: Packs, files: RowFiles) -> None:
        self._items = items
        self._packs = packs
        self._files = files

    def seal(self, table: str, batches: Sequence[Batch]) -> None:
        groups: dict[bytes, tuple[Group, list[Stored]]] = {}
        lost = None
        for batch, rows in zip(batches, self._files.journal.rows(batches), strict=True):
            if not rows:
                lost = Departure("damaged", 0.0)
            elif is_expired(batch.group, batch.stamp, self._items.clock()):
                lost = Departure("expired", sum(row[2] for row in rows))
            else:
                groups.setdefault(batch.group.name, (batch.group, []))[1].extend(rows)
        new = self.store(table, [*groups.values()])
        self._files.journal.remove(batches)
        self.tidy(table, new)
        if lost:
            self._items.index.note_departures({table_description(table).key: lost})

    def store(self, table: str, groups: Sequence[tuple[Group, list[Stored]]]) -> set[str]:
        new = set()
        for group, rows in groups:
            new |= self._packs.write(group, self._distinct(group, rows), unsent=True)
        if forgotten := [row[0] for group, rows in groups if group.forgets for row in rows]:
            new |= self._erase(table, forgotten)
        return new

    def tidy(self, table: str, new: set[str]) -> None:
        """Merge small packs, and make room for the new ones."""
        small: dict[bytes, list[Pack]] = {}
        for found in self._packs.of_table(table):
            if found.facts.raw_bytes < min(self._packs.pack_bytes // 4, LARGE_BYTES):
                small.setdefault(found.facts.group.name, []).append(found)
        for several in small.values():
            if len(several) >= _MERGED_AT:
                self._rewrite(_of_like_size(several))
        self._items.make_room(new)

    def _erase(self, table: str, keys: Sequence[bytes]) -> set[str]:
        """Take forgotten rows out of their packs, so that they stay away even if what hides them is lost."""
        dead: dict[str, set[tuple[bytes, int]]] = {}
        with closing(Search(self._packs, self._files, table)) as search:
            for variants in search.variants(keys):
                forgotten = max((row[4] for group, row, _ in variants if group.forgets), default=0)
                for group, row, pack in variants:
                    if pack and not group.forgets and row[4] <= forgotten:
                        dead.setdefault(pack, set()).add((row[0], row[4]))
        new: set[str] = set()
        for found in self._packs.decoded(self._items.index.get([*dead])):
            new |= self._rewrite([found], dead[found.entry.key])
        return new

    def _rewrite(self, sources: Sequence[Pack], dead: set[tuple[bytes, int]] | None = None) -> set[str]:
        """Replace packs of one group by new ones, without the rows that have these keys and stamps."""
        group, now, rows = sources[0].facts.group, self._items.clock(), []
        for source in sorted(sources, key=lambda source: source.facts.newest):
            with suppress(MissingItemError):
                rows += self._packs.rows(source)
        if dead:
            rows = [row for row in rows if (row[0], row[4]) not in dead]
        if group.terms.expiry(now) is not None:
            rows = [row for row in rows if not is_expired(group, row[4], now)]
        unsent = self._files.index.any_unsent([source.entry.file for source in sources])
        new = self._packs.write(group, self._distinct(group, rows), unsent=unsent)
        self._items.remover.drop([source.entry for source in sources])
        return new

    def _distinct(self, group: Group, rows: list[Stored]) -> list[Stored]:
        """In the order in which their keys first came, which is the likeliest order of lookups."""
        if len({row[0] for row in rows}) == len(rows):
            return rows
        by_key: dict[bytes, list[Stored]] = {}
        for row in rows:
            by_key.setdefault(row[0], []).append(row)
        plain, now, distinct = group._replace(forgets=False), self._items.clock(), []
        for same in by_key.values():
            if len(same) > 1:
                same = [row for _, row, _ in reversed(current([(plain, row, "") for row in same], now))]
            distinct += same
        return distinct


def _of_like_size(packs: list[Pack]) -> list[Pack]:
    """The smallest ones. A pack waits for others to match it, so a row is rewritten only a few times."""
    packs = sorted(packs, key=lambda found: found.facts.raw_bytes)
    count = _MERGED_AT // 2
    size = sum(found.facts.raw_bytes for found in packs[:count])
    while count < len(packs) and packs[count].facts.raw_bytes <= size:
        size += packs[count].facts.raw_bytes
        count += 1
    return packs[:count]
