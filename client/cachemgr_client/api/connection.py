"""`connect`: the protocol itself, for bytes in any format."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Unpack

from cachemgr.description import Description, Operation
from cachemgr.digests import digest_bytes
from cachemgr.errors import CacheWarning, InputError, MissingItemError
from cachemgr.item import Item
from cachemgr.matching import match_kind, remaining_operations
from cachemgr_client.settings import SettingKeywords, Settings, configure, current_settings
from cachemgr_client.storage.tiers import Tier, Tiers
from cachemgr_estimator.figures import in_seconds, not_negative

_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Match:
    """False when its kind is `none`."""

    kind: str
    """`exact`, `subset` or `none`."""
    remaining: tuple[Operation, ...]
    """What is left to run on the item or, with no match, on the origin."""
    _read: Callable[[], bytes] | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self._read is not None

    def read(self) -> bytes:
        """The item's verified bytes. Raises CacheError if it has gone since the lookup, or is damaged."""
        if self._read is None:
            raise MissingItemError("there is nothing to read: the lookup found no match")
        return self._read()


class Connection:
    """The local cache and, where one is set, the server. One that fails costs a warning, not an error."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tiers = Tiers(settings)
        self._failed_at: float | None = None
        self._warned: set[str] = set()

    def publish(
        self,
        description: Description,
        data: bytes | bytearray | memoryview,
        *,
        seconds: float | str = 0.0,
        ttl: float | str | None = None,
        keep: bool = False,
    ) -> bool:
        """Store the result of a description, which took `seconds` to compute. False if no tier took it."""
        _check(description)
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"an item must be bytes, not {type(data).__name__}: encode it first")
        try:
            cost = not_negative("seconds", in_seconds("seconds", seconds))
            life = self._settings.ttl if ttl is None else not_negative("ttl", in_seconds("ttl", ttl))
        except ValueError as error:
            raise InputError(str(error)) from None
        if self._settings.policy == "off":
            return False
        data = bytes(data)
        item = Item(
            description,
            size=len(data),
            digest=digest_bytes(data),
            seconds=cost,
            expires=None if life is None else time.time() + life,
            keep=bool(keep),
            job=self._settings.job or "",
            hosts=(self._tiers.host,),
        )
        stored = [tier.publish([(item, data)])[0] for tier in self._open_tiers()]
        self._warn()
        return any(stored)

    def lookup(self, description: Description) -> Match:
        """The item that covers most of the description's operations."""
        _check(description)
        wanted = description.operations
        found: list[tuple[Tier, Item]] = []
        for tier in self._open_tiers() if self._settings.policy in ("auto", "always") else ():
            [items] = tier.lookup([description.origin], wanted)
            found += [(tier, item) for item in items if not item.side_inputs]
            if any(item.description == description for _, item in found):
                break
        self._warn()
        if not found:
            return Match("none", wanted)
        tier, item = max(found, key=lambda pair: len(pair[1].description.operations))
        remaining = remaining_operations(item, wanted)
        return Match(match_kind(remaining), remaining or (), partial(self._read, tier, item))

    def _read(self, tier: Tier, item: Item) -> bytes:
        local, server = self._tiers.local, self._tiers.server
        try:
            data = tier.read(item)
        except MissingItemError:
            if server is None or tier.name != local.name:
                raise
            tier, data = server, server.read(item)
        if tier.name == local.name:
            tier.touch([item.key])
        else:
            local.publish([(replace(item, hosts=(self._tiers.host,), foreign=True), data)])
        self._warn()
        return data

    def _open_tiers(self) -> Sequence[Tier]:
        """A connection may outlive an outage, so a tier that failed is tried again after a while."""
        if self._failed_at is not None and time.monotonic() - self._failed_at > _RETRY_SECONDS:
            self._tiers, self._failed_at = Tiers(self._settings), None
        return list(self._tiers.by_name.values())

    def _warn(self) -> None:
        for tier in self._tiers.by_name.values():
            if tier.failure:
                self._failed_at = self._failed_at or time.monotonic()
                if tier.name not in self._warned:
                    self._warned.add(tier.name)
                    warnings.warn(tier.failure.detail, CacheWarning, stacklevel=3)


def _check(description: object) -> None:
    if not isinstance(description, Description):
        raise InputError(f"expected a Description(origin, operations), not {type(description).__name__}")


def connect(**settings: Unpack[SettingKeywords]) -> Connection:
    """The cache under the current settings, and any given here as to `configure`.

    cache = cm.connect()
    counted = cm.Description("my-origin", [cm.Operation("count", "v1")])
    cache.publish(counted, b"...", seconds=12.0)
    cache.lookup(counted).read()
    """
    with configure(**settings):
        return Connection(current_settings())
