"""How items leave: by expiry, eviction, damage or request. The index first, then the file."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress

from cachemgr.index import Entry, Filing, Index, Usage
from cachemgr.item import PACK_PREFIX, Departure, Item
from cachemgr.items.filing import Filer
from cachemgr.records import unpack_item
from cachemgr.store.disk import DiskStore
from cachemgr_estimator.eviction import EvictionPolicy, Standing

MAX_VARIANTS = 32
_BATCH = 1000


def item_of(entry: Entry) -> Item | None:
    """None where the index's copy of the record is damaged."""
    with suppress(ValueError, TypeError):
        return unpack_item(entry.record, entry.key)
    return None


class Remover:
    def __init__(
        self, index: Index, store: DiskStore, policy: EvictionPolicy, on_drop: Callable[[list[Entry]], None]
    ) -> None:
        self._index = index
        self._store = store
        self._policy = policy
        self._on_drop = on_drop

    def drop(self, entries: Sequence[Entry], reason: str | None = None) -> list[Entry]:
        dropped = self._index.drop(entries) if entries else []
        for entry in dropped:
            self._store.delete(entry.file)
        self._on_drop(dropped)
        if reason and dropped:
            filer = Filer(self._policy, clock=0.0)
            items = filter(None, map(item_of, dropped))
            self._index.note_departures(
                {filer.description_key(item): Departure(reason, item.seconds) for item in items}
            )
        return dropped

    def expire(self, now: float) -> int:
        count = 0
        while dropped := self.drop(self._index.expired(now, _BATCH), "expired"):
            count += len(dropped)
        return count

    def evict(
        self, max_size: int, now: float, newcomers: Container[str], bookkeeping: Callable[[int], int]
    ) -> set[str]:
        """Bring the cache within its limit, and return the keys that had to go.

        No lock is held: processes that evict at once choose the same victims, and each is dropped once.
        """
        gone: set[str] = set()

        def measure() -> tuple[Usage, int]:
            # History cannot be evicted, and must not crowd out every item: they may always have half.
            usage, half = self._index.usage(), max_size // 2
            total = usage.bytes + (min(bookkeeping(usage.items), half) if usage.bytes > half else 0)
            # The indexes shrink with the items, so the items' share of the excess is enough to go on with.
            return usage, -((max_size - total) * usage.bytes // max(total, 1))

        usage, excess = measure()
        if excess > 0 and self.expire(now):
            usage, excess = measure()
        while excess > 0:
            victims = self._policy.victims(self._ascending(), excess, now)
            keys = {victim.key for victim in victims}
            if keys <= gone:
                break
            gone |= keys
            entries = self._index.get([*keys])
            self.drop([entry for entry in entries if entry.key in newcomers])
            self.drop([entry for entry in entries if entry.key not in newcomers], "evicted")
            self._index.advance_clock(self._policy.clock_after(usage.clock, victims, newcomers, max_size))
            usage, excess = measure()
        return gone

    def _ascending(self) -> Iterator[Standing]:
        offset, limit = 0, 16
        while standings := self._index.lowest(offset, limit):
            yield from standings
            offset, limit = offset + limit, limit * 4

    def bound_variants(self, filings: Sequence[Filing]) -> None:
        """A lookup returns every variant, so each description keeps only its newest."""
        origins: dict[str, set[str]] = {}
        for filing in filings:
            if filing.entry.key != filing.description_key and filing.prefix != PACK_PREFIX:
                origins.setdefault(filing.prefix, set()).add(filing.origin)
        for prefix, ids in origins.items():
            entries = self._index.find([*ids], [prefix])
            if len(entries) < len(ids) + MAX_VARIANTS:
                continue
            variants: dict[str, list[tuple[float, Entry]]] = {}
            for entry in entries:
                if (item := item_of(entry)) and not item.keep:
                    variants.setdefault(item.description.origin, []).append((item.created, entry))
            self.drop([entry for found in variants.values() for _, entry in sorted(found)[:-MAX_VARIANTS]])

    def sweep_orphans(self) -> int:
        """Whether a writer is dead is settled before the index is asked, or it could add the file between."""
        abandoned = [file for file in self._store.files() if self._store.abandoned(file)]
        count = 0
        for start in range(0, len(abandoned), _BATCH):
            files = abandoned[start : start + _BATCH]
            indexed = {entry.file for entry in self._index.get([file.partition(".")[0] for file in files])}
            for file in set(files) - indexed:
                self._store.delete(file)
                count += 1
        return count
