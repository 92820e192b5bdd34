"""The index that several server processes share, and its leases."""

import threading
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import msgpack

from cachemgr.index import ABANDONED_LEASE_SECONDS, MAX_DEPARTURES, Entry, Filing, Source, Usage
from cachemgr.index.redis_script import BATCH, Script, UnreconciledError, batches
from cachemgr.item import PACK_PREFIX, Departure
from cachemgr.records import pack, text_bytes, unpack
from cachemgr_estimator.eviction import Standing

_RECONCILE_WAIT_SECONDS = 2.0
_LENGTH_BYTES = 9


class RedisIndex:
    def __init__(self, script: Script, source: Source) -> None:
        self._script = script
        self._source = source
        self._reconciling = threading.Lock()

    def _call(self, function: str, *arguments: Any) -> Any:
        try:
            return self._script(function, *arguments, reconciled=True)
        except UnreconciledError:
            # One thread does the work. If that is slow the others are refused, and do not pile up.
            if not self._reconciling.acquire(timeout=_RECONCILE_WAIT_SECONDS):
                raise
        try:
            return self._script(function, *arguments, reconciled=True)
        except UnreconciledError:
            self._reconcile()
            return self._script(function, *arguments)
        finally:
            self._reconciling.release()

    def _each(self, function: str, rows: Sequence[Sequence[Any]], *first: Any) -> list[Any]:
        """The replies for these rows of arguments, a batch at a time."""
        return [self._call(function, *first, *chain.from_iterable(batch)) for batch in batches(rows)]

    def _by_key(self, function: str, keys: Sequence[str]) -> list[Any]:
        return [self._call(function, *batch) for batch in batches(keys)]

    def find(self, origins: Sequence[str], prefixes: Sequence[str]) -> list[Entry]:
        joined = "".join(prefixes)
        replies = [self._call("find", "".join(batch), joined) for batch in batches(origins)]
        if PACK_PREFIX in prefixes:
            replies += self._by_key("shelves", origins)
        return _entries(replies)

    def get(self, keys: Sequence[str]) -> list[Entry]:
        return _entries(self._by_key("get", [*dict.fromkeys(keys)]))

    def page(self, after: str, limit: int) -> list[Entry]:
        return _entries([self._call("page", after, limit)])

    def expired(self, now: float, limit: int) -> list[Entry]:
        return _entries([self._call("expired", now, limit)])

    def add(self, filings: Sequence[Filing]) -> list[Entry]:
        return _entries(self._each("add", list(map(_filing_row, filings))))

    def drop(self, entries: Sequence[Entry]) -> list[Entry]:
        dropped = chain.from_iterable(self._each("drop", [entry[:2] for entry in entries]))
        return [entry for entry, gone in zip(entries, dropped, strict=True) if gone]

    def usage(self) -> Usage:
        items, size, clock = self._call("usage")
        return Usage(int(items or 0), int(size or 0), float(clock or 0))

    def advance_clock(self, clock: float) -> None:
        self._call("advance_clock", clock)

    def standings(self, keys: Sequence[str]) -> list[Standing]:
        members = chain.from_iterable(self._by_key("standings", [*dict.fromkeys(keys)]))
        return list(map(_standing, filter(None, members)))

    def update_standings(self, standings: Sequence[Standing]) -> None:
        self._each("update_standings", [(new.key, new.priority, _member(new)) for new in standings])

    def lowest(self, offset: int, limit: int) -> list[Standing]:
        return list(map(_standing, self._call("lowest", offset, offset + limit - 1)))

    def note_departures(self, departures: dict[str, Departure]) -> None:
        rows = [(key, pack((departure.reason, departure.seconds))) for key, departure in departures.items()]
        self._each("note_departures", rows, MAX_DEPARTURES + 1)

    def departures(self, description_keys: Sequence[str]) -> dict[str, Departure]:
        found = zip(description_keys, chain(*self._by_key("departures", description_keys)), strict=True)
        return {key: Departure(*unpack(packed)) for key, packed in found if packed}

    def check(self) -> None:
        """Nothing to do unless Redis has restarted, which every call notices."""
        self.usage()

    def _reconcile(self) -> None:
        """Bring the index into line with the store. Several processes may do so at once."""
        self._drop_lost()
        filings = self._source.filings()
        while batch := list(islice(filings, BATCH)):
            self._script("adopt", *chain.from_iterable(map(_filing_row, batch)))
        # A file that was adopted may have been on its way out.
        self._drop_lost()
        self._script("reconciled")

    def _drop_lost(self) -> None:
        after = ""
        while entries := _entries([self._script("page", after, BATCH)]):
            lost = [entry[:2] for entry in entries if not self._source.holds(entry.file)]
            self._script("drop", *chain.from_iterable(lost))
            after = entries[-1].key


def _entries(replies: Iterable[list[bytes]]) -> list[Entry]:
    unpacker = msgpack.Unpacker(max_buffer_size=0, use_list=False)
    unpacker.feed(b"".join(chain.from_iterable(replies)))
    return list(map(Entry._make, islice(unpacker, 1, None, 2)))


def _filing_row(filing: Filing) -> tuple[Any, ...]:
    entry, origin, prefix, description_key, expires, standing = filing
    if prefix == PACK_PREFIX:
        # A table may have thousands of packs: too many to join in one field, so it has a hash of its own.
        origin, prefix = entry.key[: len(origin)], origin
    place = f"{entry.size} {origin} {prefix} {entry.file}"
    rank = (standing.priority, _member(standing)) if standing else (0, "")
    packed = pack(tuple(entry))
    framed = pack(f"{_LENGTH_BYTES + len(packed):08x}") + packed
    return entry.key, framed, place, description_key, "" if expires is None else expires, *rank


def _member(standing: Standing) -> str:
    priority, used, key, size, seconds, uses, shielded_until = standing
    return f"{used:019.6f} {key} {priority!r} {size} {seconds!r} {uses} {shielded_until!r}"


def _standing(member: bytes) -> Standing:
    used, key, priority, size, seconds, uses, shielded_until = member.decode().split()
    return Standing(
        float(priority), float(used), key, int(size), float(seconds), int(uses), float(shielded_until)
    )


class RedisLeases:
    def __init__(self, script: Script) -> None:
        self._script = script

    def _each(
        self, function: str, keys: Sequence[str], holder: str = "", now: float = 0, until: float | str = ""
    ) -> list[bool]:
        terms = (text_bytes(holder), now, until, 2 * ABANDONED_LEASE_SECONDS)
        replies = (self._script(function, *terms, *map(text_bytes, batch)) for batch in batches(keys))
        return list(map(bool, chain.from_iterable(replies)))

    def claim(self, keys: Sequence[str], holder: str, now: float, until: float) -> list[bool]:
        return self._each("claim", keys, holder, now, until)

    def renew(self, keys: Sequence[str], holder: str, until: float) -> list[bool]:
        return self._each("renew", keys, holder, until=until)

    def release(self, keys: Sequence[str], holder: str) -> None:
        self._each("release", keys, holder)

    def held(self, keys: Sequence[str], now: float) -> set[str]:
        return {key for key, held in zip(keys, self._each("held", keys, now=now), strict=True) if held}
