"""The leases that a run holds, and the uploads that must land before one is given up."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cachemgr.item import Item
from cachemgr_client.storage.tiers import Tier, Tiers

_RENEWALS_A_LEASE = 5


class Leases:
    """Where no tier can be written, every claim is granted: the worst outcome is work done twice."""

    def __init__(self, tiers: Tiers, share: Callable[[Sequence[Item]], None], seconds: float) -> None:
        self._seconds = seconds
        self._tiers = tiers
        self._share = share
        self._holder = f"{tiers.host}-{os.getpid()}-{os.urandom(6).hex()}"
        self._lock = threading.Lock()
        self._held: dict[str, Tier] = {}
        self._uploads: deque[tuple[Sequence[str], Sequence[Item]]] = deque()
        self._uploader: threading.Thread | None = None
        self._renewer: threading.Thread | None = None
        self._resting = threading.Event()

    @property
    def _authority(self) -> Tier:
        server = self._tiers.server
        return server if server and server.writable else self._tiers.local

    def claim(self, keys: Sequence[str]) -> list[bool]:
        tier = self._authority
        granted = tier.writing(
            lambda cache: cache.claim(keys, self._holder, self._seconds), [True] * len(keys)
        )
        with self._lock:
            self._held.update((key, tier) for key, ours in zip(keys, granted, strict=True) if ours)
            self._start_renewing()
        return granted

    def wait(self, keys: Sequence[str], seconds: float) -> list[str]:
        """Those of the keys that are free, as soon as one is or the time has passed."""
        return self._authority.writing(lambda cache: cache.wait(keys, seconds), list(keys))

    def finish(self, keys: Sequence[str], unshared: Sequence[Item]) -> None:
        """Upload these items while the job goes on, and then release these leases. Any thread may call."""
        if not unshared:
            return self._release(keys)
        with self._lock:
            self._uploads.append((keys, unshared))
            if self._uploader is None:
                self._uploader = threading.Thread(target=self._upload, name="cachemgr-uploads", daemon=True)
                self._uploader.start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No thread of ours runs within the block, so the process can fork."""
        self._settle()
        try:
            yield
        finally:
            self._start_renewing()

    def close(self, *, upload: bool = True) -> None:
        if not upload:
            self._uploads.clear()
        self._settle()
        self._release(list(self._held))

    def _settle(self) -> None:
        while (uploader := self._uploader) is not None:
            uploader.join()
        if self._renewer is not None:
            self._resting.set()
            self._renewer.join()
            self._renewer = None
            self._resting.clear()

    def _start_renewing(self) -> None:
        if self._held and self._renewer is None:
            self._renewer = threading.Thread(target=self._renew, name="cachemgr-leases", daemon=True)
            self._renewer.start()

    def _renew(self) -> None:
        while not self._resting.wait(self._seconds / _RENEWALS_A_LEASE):
            for tier, keys in self._by_tier(list(self._held)).items():
                tier.writing(lambda cache: cache.renew(keys, self._holder, self._seconds), None)  # noqa: B023

    def _upload(self) -> None:
        try:
            while True:
                with self._lock:
                    if not self._uploads:
                        self._uploader = None
                        return
                    keys, items = self._uploads.popleft()
                self._share(items)
                self._release(keys)
        except BaseException:
            self._uploader = None
            raise

    def _release(self, keys: Sequence[str]) -> None:
        for tier, held in self._by_tier(keys, drop=True).items():
            tier.writing(lambda cache: cache.release(held, self._holder), None)  # noqa: B023

    def _by_tier(self, keys: Sequence[str], *, drop: bool = False) -> dict[Tier, list[str]]:
        groups: dict[Tier, list[str]] = {}
        with self._lock:
            for key in keys:
                if tier := (self._held.pop(key, None) if drop else self._held.get(key)):
                    groups.setdefault(tier, []).append(key)
        return groups
