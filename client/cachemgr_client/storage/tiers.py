"""This host's cache and the team's server. A tier that fails costs one warning, and is then left alone."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cachemgr.cache import MAX_LOOKUP_ORIGINS, Cache
from cachemgr.description import Operation
from cachemgr.digests import digest_of
from cachemgr.embedded import open_embedded
from cachemgr.errors import MissingItemError, UnavailableError
from cachemgr.item import Item
from cachemgr.manager import Manager
from cachemgr_client.data.notices import Notice
from cachemgr_client.settings import Settings
from cachemgr_estimator.rates import ASSUMED_DISK, ASSUMED_NETWORK, Link

T = TypeVar("T")
LOCAL, CLUSTER, SERVER = "local", "cluster", "server"
_SLOW_FAILURE_SECONDS = 0.5
# Holding a read token is no fault, and earns no warning.
_READ_TOKEN_STATUS = 403


class Tier:
    def __init__(self, name: str, cache: Cache, link: Link) -> None:
        self.name = name
        self.cache = cache
        self.read_link = self.write_link = link
        self.readable = self.writable = True
        self.failure: Notice | None = None
        self._measures = True

    def fix_speed(self, link: Link) -> None:
        self.read_link = self.write_link = link
        self._measures = False

    def reading(self, action: Callable[[Cache], T], otherwise: T) -> T:
        return self._attempt(action, otherwise, writes=False) if self.readable else otherwise

    def writing(self, action: Callable[[Cache], T], otherwise: T) -> T:
        return self._attempt(action, otherwise, writes=True) if self.writable else otherwise

    def tell(self, action: Callable[[Cache], object]) -> bool:
        """A write whose answer does not matter. Returns whether it was made."""
        return self.writing(lambda cache: (action(cache),), None) is not None

    def _attempt(self, action: Callable[[Cache], T], otherwise: T, *, writes: bool) -> T:
        began = time.monotonic()
        try:
            return action(self.cache)
        except UnavailableError as error:
            self.writable = False
            if writes and getattr(error, "status", None) == _READ_TOKEN_STATUS:
                return otherwise
            # A quick refusal to write, as of a full disk, leaves reading; silence leaves nothing.
            self.readable &= writes and time.monotonic() - began < _SLOW_FAILURE_SECONDS
            what = "the server" if self.name == SERVER else f"the {self.name} cache"
            detail = (
                f"{what} cannot be {'written' if writes else 'used'}, so the job goes on without: {error}"
            )
            self.failure = self.failure or Notice(self.name, detail)
            return otherwise

    def lookup(self, origins: Sequence[str], operations: Sequence[Operation]) -> list[list[Item]]:
        def batched(cache: Cache) -> list[list[Item]]:
            starts = range(0, len(origins), MAX_LOOKUP_ORIGINS)
            return [
                hit
                for at in starts
                for hit in cache.lookup(origins[at : at + MAX_LOOKUP_ORIGINS], operations)
            ]

        return self.reading(batched, [[] for _ in origins])

    def touch(self, keys: Sequence[str]) -> None:
        """The server counts a use when it serves the item."""
        if self.name != SERVER:
            (self.writing if self.name == LOCAL else self.reading)(lambda cache: cache.touch(keys), None)

    def read(self, item: Item, *, mapped: bool = False) -> bytes:
        began = time.perf_counter()
        read: Any = self.cache.view if mapped and isinstance(self.cache, Manager) else self.cache.read
        data: bytes | None = self.reading(lambda cache: read(item), None)
        if data is None:
            raise MissingItemError(f"the {self.name} cache stopped answering")
        if self._measures:
            self.read_link = self.read_link.after(len(data), time.perf_counter() - began)
        return data

    def publish(self, entries: Sequence[tuple[Item, bytes]]) -> list[bool]:
        began = time.perf_counter()
        stored = self.writing(lambda cache: cache.publish(entries), [False] * len(entries))
        if stored and all(stored) and self._measures:
            size, seconds = sum(item.size for item, _ in entries), time.perf_counter() - began
            self.write_link = self.write_link.after(size // len(entries), seconds / len(entries))
            if not self.read_link.measured and self.write_link.measured and self.name == SERVER:
                self.read_link = self.read_link._replace(seconds_per_byte=self.write_link.seconds_per_byte)
        return stored


TierState = dict[str, tuple[Link, Link, bool, bool]]
"""By tier: its links for reading and writing, and whether it can be read and written."""


class Tiers:
    def __init__(self, settings: Settings, workers: Cache | None = None) -> None:
        """`workers` reads the caches of a cluster's workers, which write to them themselves."""
        self.local = Tier(LOCAL, open_embedded(settings.dir, settings.max_size), ASSUMED_DISK)
        self.local.readable = self.local.writable = settings.policy != "off"
        self.server: Tier | None = None
        if settings.server and settings.policy != "off":
            from cachemgr.remote import RemoteManager

            self.server = Tier(SERVER, RemoteManager(settings.server, settings.token), ASSUMED_NETWORK)
        cluster = workers and Tier(CLUSTER, workers, ASSUMED_DISK)
        if cluster:
            cluster.writable = False
        self.by_name = {tier.name: tier for tier in (self.local, cluster, self.server) if tier}
        self.host = host_name(settings.dir)

    @property
    def failures(self) -> list[Notice]:
        return [tier.failure for tier in self.by_name.values() if tier.failure]

    def reopen(self) -> None:
        """Give the tiers that failed another try."""
        for tier in (tier for tier in self.by_name.values() if tier.failure):
            tier.readable, tier.writable, tier.failure = True, tier.name != CLUSTER, None

    @property
    def state(self) -> TierState:
        return {t.name: (t.read_link, t.write_link, t.readable, t.writable) for t in self.by_name.values()}

    def learn(self, state: TierState) -> None:
        """Take over what another process found out, so that nobody waits for a dead server twice."""
        for name, tier in self.by_name.items():
            if name in state:
                read_link, write_link, readable, writable = state[name]
                tier.read_link = (
                    read_link if read_link.measured >= tier.read_link.measured else tier.read_link
                )
                tier.write_link = (
                    write_link if write_link.measured >= tier.write_link.measured else tier.write_link
                )
                tier.readable &= readable
                tier.writable &= writable


def host_name(directory: str) -> str:
    """A host is a machine and a cache directory on it."""
    machine = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return f"{machine}-{digest_of('host', directory)[:8]}"
