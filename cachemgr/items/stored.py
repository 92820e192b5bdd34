"""A cache's items: an index of them, over a store of their files."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from cachemgr.description import Operation, prefix_digests
from cachemgr.errors import DamagedItemError, MissingItemError, UnansweredError, UnavailableError
from cachemgr.index import Entry, Filing, Index, origin_id, pages
from cachemgr.index.database import empty_logs
from cachemgr.item import MAX_ITEM_BYTES, Departure, Item
from cachemgr.items.filing import Filer
from cachemgr.items.keeping import as_kept
from cachemgr.items.removal import Remover, item_of
from cachemgr.matching import by_origin
from cachemgr.store import item_file
from cachemgr.store.disk import DiskStore, Incoming
from cachemgr.store.space import bookkeeping_bytes, bytes_of, in_blocks
from cachemgr_estimator.eviction import EvictionPolicy

if TYPE_CHECKING:
    from cachemgr.upkeep import Pruned, Selection, Stats, Verified

_PAGE = 1000


class Items:
    """`foreign` says that others can write to the store."""

    def __init__(
        self, index: Index, store: DiskStore, max_size: int, clock: Callable[[], float], foreign: bool
    ) -> None:
        self.index = index
        self.store = store
        self.max_size = max_size
        self.clock = clock
        self.foreign = foreign
        self._policy = EvictionPolicy()
        self.remover = Remover(index, store, self._policy, lambda dropped: self._changed((), dropped))

    def lookup(self, origins: Sequence[str], operations: Sequence[Operation]) -> list[list[Item]]:
        return by_origin(origins, self.live(self._find(origins, operations)))

    def records(self, origins: Sequence[str], operations: Sequence[Operation]) -> list[bytes]:
        """`lookup` undecoded, for passing on: in no order, and with any that have expired."""
        return [entry.record for entry in self._find(origins, operations)]

    def _find(self, origins: Sequence[str], operations: Sequence[Operation]) -> list[Entry]:
        ids = [origin_id(origin) for origin in dict.fromkeys(origins)]
        return self.index.find(ids, prefix_digests(operations))

    def get(self, keys: Sequence[str]) -> list[Item]:
        """Those of these items that exist."""
        return self.live(self.index.get(keys))

    def live(self, entries: Sequence[Entry]) -> list[Item]:
        """Expired and unreadable entries are dropped as they are met, where the cache can be written."""
        now = self.clock()
        items, dead = [], []
        for entry in entries:
            item = item_of(entry)
            if item is None or (item.expires is not None and item.expires <= now):
                dead.append(entry)
            else:
                items.append(replace(item, foreign=True) if self.foreign else item)
        if dead:
            with suppress(UnavailableError):
                self.remover.drop(dead, "expired")
        return items

    def departures(self, description_keys: Sequence[str]) -> dict[str, Departure]:
        self.get(description_keys)
        return self.index.departures(description_keys)

    def read(self, item: Item) -> bytes:
        with self._opened(item, self._entry(item)) as file:
            return item_file.verified_bytes(file, item)

    def view(self, item: Item) -> bytes | memoryview:
        """`read`, but a large item is mapped into memory instead of being copied."""
        with self._opened(item, self._entry(item)) as file:
            return item_file.verified_view(file, item)

    def stream(self, item: Item) -> Iterator[bytes]:
        """`read` in chunks. For a damaged item it raises before the last."""
        with self._opened(item, self._entry(item)) as file:
            yield from item_file.verified_chunks(file, item)

    def _entry(self, item: Item) -> Entry:
        for entry in self.index.get([item.key]):
            if (current := item_of(entry)) and current.digest == item.digest:
                return entry
        raise MissingItemError(f"item {item.key[:12]} is no longer in the cache")

    @contextmanager
    def _opened(self, item: Item, entry: Entry) -> Iterator[BinaryIO]:
        try:
            try:
                file = self.store.open(entry.file, entry.record)
            except DamagedItemError:
                # Another writer may just have replaced the file with an equal one.
                entry = self._entry(item)
                file = self.store.open(entry.file, entry.record)
            with file:
                yield file
        except DamagedItemError:
            with suppress(UnavailableError):
                if not self.remover.drop([entry], "damaged"):
                    raise MissingItemError(f"item {entry.key[:12]} is no longer in the cache") from None
            raise
        except OSError as error:
            raise self.store.unavailable(error) from error

    def publish(self, entries: Sequence[tuple[Item, bytes]]) -> list[bool]:
        filer, now = Filer(self._policy, clock=0.0), self.clock()
        arrivals: list[Incoming | None] = []
        try:
            for item, data in entries:
                arrivals.append(incoming := self._begin(*filer.stamp(item, now)))
                if incoming:
                    incoming.write(data)
                    incoming.finish()
        except BaseException:
            for incoming in filter(None, arrivals):
                incoming.abort()
            raise
        stored = self.admit([incoming for incoming in arrivals if incoming])
        return [incoming is not None and incoming.item.key in stored for incoming in arrivals]

    def receive(self, item: Item) -> Incoming | None:
        """`publish` in chunks: write, finish and `admit` what this returns. None if it can never fit."""
        return self._begin(*Filer(self._policy, clock=0.0).stamp(item, self.clock()))

    def _begin(self, item: Item, record: bytes) -> Incoming | None:
        if item.size > MAX_ITEM_BYTES or in_blocks(item_file.file_size(record, item)) > self.max_size:
            return None
        return self.store.begin(item, record)

    def admit(self, arrivals: Sequence[Incoming]) -> set[str]:
        """Index finished files and make room for them. Returns the keys that stayed."""
        if not arrivals:
            return set()
        filings, replaced = self._file(arrivals)
        self._changed([filing.entry for filing in filings], replaced)
        self.remover.bound_variants(filings)
        keys = {filing.entry.key for filing in filings}
        return keys - self.make_room(keys)

    def put(self, item: Item, data: bytes) -> Entry | None:
        """Store an item as of its `created`, without making room. A kept one is never refused."""
        item, record = Filer(self._policy, clock=0.0).stamp(item, item.created)
        incoming = self.store.begin(item, record) if item.keep else self._begin(item, record)
        return self._file([_filled(incoming, [data])])[0][0].entry if incoming else None

    def keep_entries(self, entries: Sequence[Entry]) -> None:
        """The flag goes into each item's file, where a rebuilt index finds it."""
        for entry in entries:
            if (item := item_of(entry)) and not item.keep:
                kept, record = Filer(self._policy, clock=0.0).stamp(as_kept(item), item.created)
                with suppress(MissingItemError):
                    incoming = _filled(self.store.begin(kept, record), self.stream(item))
                    filings, replaced = self._file([incoming])
                    self._changed([filings[0].entry], replaced)

    def make_room(self, newcomers: Container[str] = ()) -> set[str]:
        """Returns the keys that had to go."""
        return self.remover.evict(self.max_size, self.clock(), newcomers, self._bookkeeping)

    def _bookkeeping(self, items: int) -> int:
        if bytes_of(self.store.folder, "-wal") > self.max_size // 32:  # they should not crowd out items
            empty_logs(self.store.folder)
        return bookkeeping_bytes(self.store.folder, items)

    def _changed(self, added: Sequence[Entry], dropped: Sequence[Entry]) -> None:
        """For a subclass that derives something from the items."""

    def _file(self, arrivals: Sequence[Incoming]) -> tuple[list[Filing], list[Entry]]:
        """Also returns the entries that were replaced."""
        latest = {incoming.item.key: incoming for incoming in arrivals}
        try:
            filer = Filer(self._policy, self.index.usage().clock)
            filings = [filer.filing(new.item, new.file, new.record) for new in latest.values()]
            replaced = self.index.add(filings)
        except UnavailableError as error:
            # Where the index may yet apply the change, its entries must not be left without files.
            if not isinstance(error, UnansweredError):
                for incoming in arrivals:
                    incoming.abort()
            raise
        # An index that was rebuilt meanwhile has adopted the new files, and reports them as replaced.
        files = {incoming.file for incoming in latest.values()}
        for file in ({entry.file for entry in replaced} | {incoming.file for incoming in arrivals}) - files:
            self.store.delete(file)
        return filings, [entry for entry in replaced if entry.file not in files]

    def touch(self, keys: Sequence[str]) -> None:
        if standings := self.index.standings(keys):
            clock, now = self.index.usage().clock, self.clock()
            self.index.update_standings([self._policy.used(standing, clock, now) for standing in standings])

    def items(self, selection: "Selection") -> Iterator[Item]:
        after: str | None = ""
        while after is not None:
            items, after = self.page(selection, after, _PAGE)
            yield from items

    def page(self, selection: "Selection", after: str, limit: int) -> tuple[list[Item], str | None]:
        """The selected items among the next `limit`, and the key to go on after, if any."""
        start = selection.key or ""
        entries = self.index.page(max(after, start[:63]), limit)
        more = len(entries) == limit and entries[-1].key[: len(start)] <= start
        return list(filter(selection.matches, self.live(entries))), entries[-1].key if more else None

    def remove(self, keys: Sequence[str]) -> int:
        return len(self.remover.drop(self.index.get(keys)))

    def stats(self) -> "Stats":
        from cachemgr.upkeep import Stats

        with suppress(UnavailableError):
            self.remover.expire(self.clock())
        usage = self.index.usage()
        empty_logs(self.store.folder)
        bookkeeping = self._bookkeeping(usage.items)
        return Stats(usage.items, usage.bytes + bookkeeping, self.max_size, bookkeeping)

    def space_by_job(self) -> dict[str, int]:
        """With `Stats.bookkeeping`, these add up to `Stats.bytes`."""
        sizes: dict[str, int] = {}
        for entries in pages(self.index):
            for entry in entries:
                job = item.job if (item := item_of(entry)) else ""
                sizes[job] = sizes.get(job, 0) + entry.size
        return sizes

    def _used_bytes(self) -> int:
        usage = self.index.usage()
        return usage.bytes + self._bookkeeping(usage.items)

    def _compact(self) -> None:
        """For a subclass that can free space within items."""

    def prune(self) -> "Pruned":
        from cachemgr.upkeep import Pruned

        before = self._used_bytes()
        expired = self.remover.expire(self.clock())
        self._compact()
        evicted = len(self.make_room())
        try:
            orphans = self.remover.sweep_orphans()
        except OSError as error:
            raise self.store.unavailable(error) from error
        return Pruned(expired, evicted, orphans, max(before - self._used_bytes(), 0))

    def verify(self, repair: bool = False) -> "Verified":
        from cachemgr.items.verification import verify

        return verify(self.index, self.store, self.remover, repair)


def _filled(incoming: Incoming, chunks: Iterable[bytes]) -> Incoming:
    """It replaces something, so a kept one must be on the disk before that is deleted."""
    try:
        for chunk in chunks:
            incoming.write(chunk)
        incoming.finish(sync=incoming.item.keep)
    except BaseException:
        incoming.abort()
        raise
    return incoming
