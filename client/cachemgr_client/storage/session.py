"""The caches as one process sees them under some settings. It knows nothing of a job."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from cachemgr.cache import Cache
from cachemgr.embedded import open_memo
from cachemgr.errors import MissingItemError
from cachemgr.item import Item
from cachemgr.manager import Manager
from cachemgr.run_record import RunRecord
from cachemgr_client.settings import Settings
from cachemgr_client.storage.forgetting import Forgetting
from cachemgr_client.storage.hints import Hints
from cachemgr_client.storage.notes import Notes
from cachemgr_client.storage.policy import Policy
from cachemgr_client.storage.tiers import Tiers
from cachemgr_estimator.rates import Link

if TYPE_CHECKING:
    from cachemgr.outbox import Outbox
    from cachemgr_client.storage.leases import Leases


class Session:
    def __init__(self, settings: Settings, workers: Cache | None = None) -> None:
        """`workers` reads the caches of a cluster's workers."""
        self.settings = settings
        self.clock = settings.clock
        self.limits = settings.limits
        self.read_only = False
        self.tiers = Tiers(settings, workers)
        self.policy = Policy(settings, self.tiers)
        self.memo = open_memo(settings.dir) if self.policy.caches else None
        self.hints = Hints(self.memo)
        self.forgetting = Forgetting(self.tiers, self.clock)
        self.outbox: Outbox | None = None
        if settings.server and self.tiers.server:
            from cachemgr import outbox

            self.outbox = outbox.Outbox(settings.dir, settings.server)
        self._links = {
            name: ("link", name, name == "server" and settings.server) for name in self.tiers.by_name
        }
        self._pace, *links = self.hints.recall([("pace",), *self._links.values()])
        for tier, pair in zip(self.tiers.by_name.values(), links, strict=True):
            if pair:
                tier.read_link, tier.write_link = Link(*pair[0]), Link(*pair[1])
        if self.limits.disk:
            self.tiers.local.fix_speed(self.limits.disk)

    @property
    def manager(self) -> Manager:
        assert isinstance(self.tiers.local.cache, Manager)
        return self.tiers.local.cache

    @cached_property
    def leases(self) -> "Leases":
        from cachemgr_client.storage.leases import Leases

        return Leases(self.tiers, self.share, self.limits.lease_seconds)

    @property
    def pace(self) -> float:
        """This host's seconds for a fixed piece of work, which scales costs measured on other hosts."""
        if self._pace is None:
            self._pace = min(self._timed_loop() for _ in range(3))
        return float(self._pace)

    @pace.setter
    def pace(self, seconds: float) -> None:
        self._pace = seconds

    def _timed_loop(self) -> float:
        began = self.clock.timer()
        {str(number): number for number in range(3000)}
        return self.clock.timer() - began

    def remember_speeds(self) -> None:
        links = {self._links[name]: (t.read_link, t.write_link) for name, t in self.tiers.by_name.items()}
        self.hints.remember({("pace",): self.pace, **links})

    def worth_sharing(self, item: Item) -> bool:
        return not item.foreign and self.policy.shares(Notes.of(item), item.size, item.seconds)

    def share(self, items: Sequence[Item]) -> None:
        """Upload, one at a time, so that each transfer's measured speed informs the next decision."""
        server = self.tiers.server
        for item in filter(self.worth_sharing, items):
            assert server and self.outbox
            if server.writable:
                with suppress(MissingItemError):
                    server.publish([(item, self.tiers.local.read(item))])
            if server.failure and item.keep:
                self.outbox.add_items([item.key])

    def deliver_backlog(self) -> None:
        """Send what was kept or recorded while the server was down."""
        if (outbox := self.outbox) and self.tiers.server:
            self.tiers.server.writing(
                lambda server: outbox.deliver(self.manager, server, self._may_upload),
                None,
            )

    def _may_upload(self, item: Item) -> bool:
        return not item.foreign and (self.settings.allow_pickle or not Notes.of(item).pickled)

    def record(self, run: RunRecord) -> None:
        own = replace(run, details={name: value for name, value in run.details.items() if name != "baseline"})
        self.tiers.local.tell(lambda cache: cache.record_runs([own]))
        if (server := self.tiers.server) and self.outbox:
            shared = run.shareable()
            server.tell(lambda cache: cache.record_runs([shared]))
            if server.failure:
                self.outbox.add_runs([shared])
