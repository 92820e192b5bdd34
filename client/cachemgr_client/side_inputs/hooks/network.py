"""Calls over Python's sockets, whenever they were opened."""

import _socket
import functools
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from cachemgr_client.side_inputs.credentials import secrets_in
from cachemgr_client.side_inputs.events import Handler
from cachemgr_client.side_inputs.hooks.wrapping import hook_imported, observe_calls, once_imported
from cachemgr_client.side_inputs.peers import network_call, remember_addresses
from cachemgr_client.side_inputs.recording import note_untracked
from cachemgr_client.side_inputs.threads import current

_SENDING = ("send", "sendall", "sendmsg", "sendfile")
_RECEIVING = ("recv", "recv_into", "recvfrom", "recvfrom_into", "recvmsg", "accept")

_calls: WeakKeyDictionary[_socket.socket, str | None] = WeakKeyDictionary()


def hook() -> None:
    once_imported("socket", _hook_socket)
    once_imported("ssl", _hook_ssl)
    once_imported("asyncio.windows_events", _hook_proactor)
    once_imported("zmq.sugar.socket", _hook_zmq)
    look_up = _socket.getaddrinfo

    @functools.wraps(look_up)
    def look_up_and_remember(host: Any, *args: Any, **keywords: Any) -> Any:
        found = look_up(host, *args, **keywords)
        remember_addresses(host, [entry[4][0] for entry in found])
        return found

    _socket.getaddrinfo = look_up_and_remember


def _hook_socket(socket: Any) -> None:
    for name in _SENDING:
        observe_calls(socket.socket, name, _sent)
    for name in _RECEIVING:
        observe_calls(socket.socket, name, _used)


def _hook_ssl(ssl: Any) -> None:
    observe_calls(ssl.SSLSocket, "send", _sent)
    observe_calls(ssl.SSLSocket, "write", _sent)
    observe_calls(ssl.SSLSocket, "read", _used)
    observe_calls(ssl.SSLObject, "write", _requested)


def _hook_proactor(events: Any) -> None:
    """On Windows the event loop connects and sends without the socket's methods."""
    proactor = events.IocpProactor
    observe_calls(proactor, "connect", lambda caller, _, *args: _addressed(caller, *args))
    observe_calls(proactor, "send", lambda caller, _, *args: _sent_if_a_socket(caller, *args))


def _sent_if_a_socket(caller: FrameType | None, connection: object, *args: Any) -> None:
    if isinstance(connection, _socket.socket):  # it may be a child's pipe
        _sent(caller, connection, *args)


def _hook_zmq(zmq: Any) -> None:
    """Its own threads carry a notebook's output as well, so the native library leaves them alone."""
    for name in "send", "recv":
        observe_calls(
            zmq.Socket, name, lambda caller, *_, **__: note_untracked(network_call("ZeroMQ"), caller)
        )


def _requested(caller: FrameType | None, connection: object, data: Any, *_: Any, **__: Any) -> None:
    for secret in secrets_in(data[0] if isinstance(data, list) and data else data):
        for watch in current.watches():
            watch.secrets.add(secret)


def _sent(caller: FrameType | None, connection: _socket.socket, *args: Any, **_: Any) -> None:
    _used(caller, connection)
    _requested(caller, connection, *args)


def _used(caller: FrameType | None, connection: _socket.socket, *_: Any, **__: Any) -> None:
    if connection not in _calls:
        _calls[connection] = _call_on(connection)
    what = _calls[connection]
    if what:
        note_untracked(what, caller)


def _call_on(connection: _socket.socket) -> str | None:
    """None for one of a pair, which leads back into this process."""
    for end in connection.getpeername, connection.getsockname:
        try:
            if address := end():
                return network_call(address)
        except OSError:
            continue
    return None


def _addressed(caller: FrameType | None, connection: object, address: Any) -> None:
    hook_imported()  # the operation may have imported `socket` or `ssl` just now
    if address is not None:
        note_untracked(network_call(address), caller)


def _looked_up(caller: FrameType | None, host: Any, port: Any = None, *_: Any) -> None:
    note_untracked(network_call((host, port)), caller)


EVENTS: dict[str, Handler] = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _addressed),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"), _looked_up),
}
