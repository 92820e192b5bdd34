"""Names a network call as its author would: by the host that was asked for, not by its number."""

import os
from collections.abc import Iterable
from typing import Any

NETWORK_CALL = "a network call"

_MAX_ADDRESSES = 4096
_hosts: dict[str, str] = {}


def remember_addresses(host: Any, addresses: Iterable[Any]) -> None:
    if len(_hosts) > _MAX_ADDRESSES:
        _hosts.clear()
    if isinstance(host, str | bytes):
        name = os.fsdecode(host)
        _hosts.update((address, name) for address in addresses if address != name)


def network_call(address: Any) -> str:
    """`address` is a host and a port, or the path of a local socket."""
    host, port = address[:2] if isinstance(address, tuple) else (address, None)
    name = os.fsdecode(host).replace("\0", "@") if isinstance(host, str | bytes) else str(host)
    name = _hosts.get(name, name)
    if port:
        name = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    return f"{NETWORK_CALL} ({name})"
