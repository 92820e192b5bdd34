"""Making packs out of the journal and out of other packs. All of it runs under `RowFiles.alone`.

The new pack is stored and indexed before its sources go, so a kill leaves rows twice and never loses one.
"""

from collections.abc import Container, Iterable, Sequence
from contextlib import closing, suppress

from cachemgr.errors import MissingItemError
from cachemgr.item import Departure
from cachemgr.items.stored import Items
from cachemgr.rows.files import RowFiles
from cachemgr.rows.group import Group, Stored
from cachemgr.rows.journal import Batch
from cachemgr.rows.pack_item import table_description
from cachemgr.rows.packs import Pack, Packs
from cachemgr.rows.search import Search
from cachemgr.rows.variants import current, is_expired

_MERGED_AT = 8
_SAMPLE = 16

Version = tuple[bytes, bytes, int]
"""What tells a pack's rows apart: key, side inputs and stamp."""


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
        new: list[Pack] = []
        for group, rows in groups.values():
            new += self._packs.write(group, self._distinct(group, rows), unsent=True)
        # Forgotten rows leave their packs, so that they stay away even if what hides them is removed.
        forgotten = [row[0] for group, rows in groups.values() if group.forgets for row in rows]
        self._files.journal.remove(batches)
        for key, dead in self._dead(table, forgotten).items():
            self._rewrite([*self._packs.with_keys([key])], dead)
        self.tidy(table, new)
        if lost:
            self._items.index.note_departures({table_description(table).key: lost})

    def tidy(self, table: str, new: Sequence[Pack]) -> None:
        """After these packs have arrived: clear out what they replace, merge small ones, and make room."""
        sample = [key for found in new for key in self._packs.sample(found, _SAMPLE)]
        self.thin(table, self._packs.with_keys([*self._dead(table, sample)]))
        small: dict[bytes, list[Pack]] = {}
        files = self._files.index.small_files(table, self._packs.pack_bytes // 4, _MERGED_AT)
        for found in self._packs.in_files(files):
            small.setdefault(found.facts.group.name, []).append(found)
        for several in small.values():
            if len(several) >= _MERGED_AT:
                self._rewrite(_of_like_size(several))
        self._items.make_room({found.entry.key for found in new})

    def thin(self, table: str, packs: Iterable[Pack]) -> None:
        """Rewrite those that are at least half dead, so that the work is repaid by what it frees."""
        for found in packs:
            key, sample = found.entry.key, self._packs.sample(found, _SAMPLE)
            if sample and 2 * len(self._dead(table, sample).get(key, ())) >= len(sample):
                self._packs.sync(table)
                everything = self._packs.sample(found, found.facts.rows)
                if dead := self._dead(table, everything).get(key):
                    self._rewrite([found], dead)

    def _dead(self, table: str, keys: Sequence[bytes]) -> dict[str, set[Version]]:
        """By pack, the rows that no lookup returns any more. One that is merely not found is not dead."""
        dead: dict[str, set[Version]] = {}
        now = self._items.clock()
        with closing(Search(self._packs, self._files, table, exhaustive=True)) as search:
            for variants in search.variants(keys):
                live = {(pack, row[3:]) for _, row, pack in current(variants, now)}
                for group, row, pack in variants:
                    if pack and not group.forgets and (pack, row[3:]) not in live:
                        dead.setdefault(pack, set()).add((row[0], row[3], row[4]))
        return dead

    def _rewrite(self, sources: Sequence[Pack], dead: Container[Version] = ()) -> None:
        """Replace packs of one group by new ones. A large row's pack comes here only to go."""
        if not sources:
            return
        group, now, rows = sources[0].facts.group, self._items.clock(), []
        for source in sorted(sources, key=lambda source: source.facts.newest):
            with suppress(MissingItemError):
                rows += [] if source.facts.large else self._packs.rows(source)
        rows = [row for row in rows if (row[0], row[3], row[4]) not in dead]
        if group.terms.expiry(now) is not None:
            rows = [row for row in rows if not is_expired(group, row[4], now)]
        unsent = self._files.index.any_unsent([source.entry.file for source in sources])
        self._packs.write(group, self._distinct(group, rows), unsent=unsent)
        self._items.remover.drop([source.entry for source in sources])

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
    packs = sorted(
        (found for found in packs if not found.facts.large), key=lambda found: found.facts.raw_bytes
    )
    count = _MERGED_AT // 2
    size = sum(found.facts.raw_bytes for found in packs[:count])
    while count < len(packs) and packs[count].facts.raw_bytes <= size:
        size += packs[count].facts.raw_bytes
        count += 1
    return packs[:count]
