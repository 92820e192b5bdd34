"""The index: which items exist, where their bytes are, and who is computing what.

Every method is atomic by itself, and none needs a lock to be held across calls, so a process that is
killed blocks nobody. Any may raise `UnavailableError`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from cachemgr.digests import digest_bytes
from cachemgr.item import Departure
from cachemgr.records import text_bytes
from cachemgr_estimator.eviction import Standing

MAX_DEPARTURES = 100_000
ABANDONED_LEASE_SECONDS = 3600


class Entry(NamedTuple):
    key: str
    file: str
    size: int
    """Of the file, in whole blocks."""
    record: bytes


class Filing(NamedTuple):
    """An entry with all that it is found by."""

    entry: Entry
    origin: str
    """As `origin_id` gives it."""
    prefix: str
    description_key: str
    expires: float | None
    standing: Standing | None
    """None for an item that is never evicted."""


class Usage(NamedTuple):
    items: int
    bytes: int
    clock: float
    """The eviction policy's."""


def origin_id(origin: str) -> str:
    """Origins are any text, of any length."""
    return digest_bytes(text_bytes(origin))[:32]


class Source(Protocol):
    """The items' files, from which a lost index is rebuilt."""

    def exists(self) -> bool: ...

    def holds(self, file: str) -> bool: ...

    def filings(self) -> Iterator[Filing]: ...


class Index(Protocol):
    def find(self, origins: Sequence[str], prefixes: Sequence[str]) -> list[Entry]:
        """The entries with one of these distinct origin ids and one of these prefix digests."""

    def get(self, keys: Sequence[str]) -> list[Entry]:
        """The entries that exist."""

    def page(self, after: str, limit: int) -> list[Entry]:
        """In key order."""

    def expired(self, now: float, limit: int) -> list[Entry]: ...

    def add(self, filings: Sequence[Filing]) -> list[Entry]:
        """Also forgets their descriptions' departures. Returns the entries that were replaced."""

    def drop(self, entries: Sequence[Entry]) -> list[Entry]:
        """Only where the key still names that file, so a fresh copy stays. Returns those dropped."""

    def usage(self) -> Usage: ...

    def advance_clock(self, clock: float) -> None: ...

    def standings(self, keys: Sequence[str]) -> list[Standing]: ...

    def update_standings(self, standings: Sequence[Standing]) -> None: ...

    def lowest(self, offset: int, limit: int) -> list[Standing]: ...

    def note_departures(self, departures: dict[str, Departure]) -> None: ...

    def departures(self, description_keys: Sequence[str]) -> dict[str, Departure]: ...

    def check(self) -> None:
        """Look for damage to the index itself, and rebuild it if there is any."""


def pages(index: Index) -> Iterator[list[Entry]]:
    after = ""
    while entries := index.page(after, 1000):
        yield entries
        after = entries[-1].key


class Leases(Protocol):
    def claim(self, keys: Sequence[str], holder: str, now: float, until: float) -> list[bool]: ...

    def renew(self, keys: Sequence[str], holder: str, until: float) -> list[bool]:
        """A lease that has run out can be renewed while nobody else has taken it."""

    def release(self, keys: Sequence[str], holder: str) -> None: ...

    def held(self, keys: Sequence[str], now: float) -> set[str]: ...
