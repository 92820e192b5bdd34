"""Which cache a command acts on: the local one, and the server only with --remote."""

from typing import TYPE_CHECKING

import typer

from cachemgr.cache import ManagedCache
from cachemgr_client.settings import Settings

if TYPE_CHECKING:
    from cachemgr.manager import Manager
    from cachemgr.remote import RemoteManager


def open_cache(settings: Settings, remote: bool) -> ManagedCache:
    return open_server(settings) if remote else open_local(settings)


def open_local(settings: Settings) -> "Manager":
    from cachemgr.embedded import open_embedded

    return open_embedded(settings.dir, settings.max_size)


def open_server(settings: Settings) -> "RemoteManager":
    if settings.server is None:
        raise typer.BadParameter("--remote needs a server: pass --server URL or set CACHEMGR_SERVER")
    from cachemgr.remote import RemoteManager

    return RemoteManager(settings.server, settings.token)
