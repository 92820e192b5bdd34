"""Listening, and running the application."""

import gc
import socket
import threading
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from cachemgr.errors import InputError, UnavailableError
from cachemgr.manager import Manager
from cachemgr.service.guard import is_loopback
from cachemgr.service.tokens import Role, Tokens


def listen(host: str, port: int, tokens: Tokens) -> socket.socket:
    host = host.strip("[]")
    if not tokens and not is_loopback(host):
        variables = ", ".join(role.variable for role in Role)
        raise InputError(
            f"without tokens the server listens only on loopback, not on {host!r}: set one of {variables}"
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise UnavailableError(f"cannot listen on {host} port {port}: {error}") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _catalog_runs(manager: Manager) -> None:
    """After an upgrade this is the migration, and jobs are served meanwhile."""
    with suppress(UnavailableError):  # The first reader tries again, and reports it.
        manager.history.catalog.catch_up()


def serve(app: FastAPI, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        headers=[("X-Content-Type-Options", "nosniff")],
    )
    gc.freeze()  # Otherwise large lookups keep setting off collections that walk every imported module.
    threading.Thread(target=_catalog_runs, args=[app.state.manager], daemon=True).start()
    uvicorn.Server(config).run([listener])
