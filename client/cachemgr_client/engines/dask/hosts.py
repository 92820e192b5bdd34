"""Which cache a cluster's worker uses: its own where it has one, and otherwise the driver's."""

import os
import socket
from dataclasses import dataclass
from typing import Any

from cachemgr.embedded import open_embedded
from cachemgr_client.settings import Settings, environment_settings
from cachemgr_client.storage.tiers import host_name

_OWN = ("CACHEMGR_DIR", "CACHEMGR_MAX_SIZE")


@dataclass(frozen=True)
class HostSettings:
    """The driver's. A worker that merely inherited the driver's variables has no cache of its own."""

    machine: str
    variables: tuple[str | None, ...]
    dir: str
    max_size: int

    @classmethod
    def of(cls, settings: Settings) -> "HostSettings":
        return cls(socket.gethostname(), tuple(map(os.environ.get, _OWN)), settings.dir, settings.max_size)

    def here(self) -> tuple[str, int]:
        """This process's cache directory and size limit."""
        own = environment_settings()
        has_dir, has_size = (
            os.environ.get(name) not in (None, drivers)
            for name, drivers in zip(_OWN, self.variables, strict=True)
        )
        elsewhere = has_dir or socket.gethostname() != self.machine
        return own.dir if elsewhere else self.dir, own.max_size if has_size else self.max_size


def worker_host(driver: HostSettings) -> str:
    return host_name(driver.here()[0])


async def ask_cache(driver: HostSettings, method: str, arguments: tuple[Any, ...]) -> Any:
    """Off the worker's event loop, which must go on answering the scheduler."""
    import asyncio

    return await asyncio.to_thread(getattr(open_embedded(*driver.here()), method), *arguments)
