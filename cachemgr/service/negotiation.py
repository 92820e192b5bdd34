"""Bodies in msgpack or JSON. A router made by `new_router` takes both, and `reply` gives either."""

import io
import json
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import msgpack
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute

from cachemgr.records import pack, unpack
from cachemgr.service.access import identify
from cachemgr.service.schemas import Refusal
from cachemgr.wire import JSON, MAX_BODY_BYTES, MSGPACK

_MSGPACK_NAMES = (MSGPACK, "application/x-msgpack", "application/vnd.msgpack")
# A value takes as little as a byte in a body, and about a hundred once it is decoded.
_MOST_VALUES = 750_000
# The first bytes of msgpack's containers.
_MAPS, _ARRAYS = frozenset({*range(0x80, 0x90), 0xDE, 0xDF}), frozenset({*range(0x90, 0xA0), 0xDC, 0xDD})


def new_router() -> APIRouter:
    return APIRouter(route_class=_NegotiatingRoute, responses={"4XX": {"model": Refusal}})


def reply(
    request: Request, value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """`value` is plain data. It is JSON unless the caller accepts msgpack."""
    if any(name in request.headers.get("accept", "") for name in _MSGPACK_NAMES):
        return Response(pack(value), status, headers, MSGPACK)
    return Response(json.dumps(value), status, headers, JSON)


def decode(body: bytes, *, as_json: bool) -> Any:
    try:
        if len(body) > _MOST_VALUES and (_json_values if as_json else _msgpack_values)(body) > _MOST_VALUES:
            raise HTTPException(413, f"the body is too large: the limit is {_MOST_VALUES:,} keys and values")
        return json.loads(body) if as_json else unpack(body)
    except (ValueError, TypeError, IndexError, RecursionError, msgpack.UnpackException) as error:
        cause = f": {error}" if isinstance(error, json.JSONDecodeError) else ""
        raise HTTPException(400, f"the body is not valid {'JSON' if as_json else 'msgpack'}{cause}") from None


def _json_values(body: bytes) -> int:
    """Too many, if text holds these marks as well."""
    return sum(map(body.count, b",:[{"))


def _msgpack_values(body: bytes) -> int:
    """Without building any, and only until they are too many."""
    unpacker, announced, passed = msgpack.Unpacker(io.BytesIO(body)), 1, 0
    while passed < announced <= _MOST_VALUES:
        first = body[unpacker.tell()]
        if first in _MAPS:
            announced += 2 * unpacker.read_map_header()
        elif first in _ARRAYS:
            announced += unpacker.read_array_header()
        else:
            unpacker.skip()
        passed += 1
    return announced


def check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is too large: the limit is {MAX_BODY_BYTES >> 20} MiB")


class _DecodedRequest(Request):
    """FastAPI validates only what it takes for JSON."""

    def __init__(self, request: Request, body: bytes, value: Any) -> None:
        headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        scope = {**request.scope, "headers": [*headers, (b"content-type", JSON.encode())]}
        super().__init__(scope, request.receive)
        self._encoded, self._value = body, value

    async def body(self) -> bytes:
        return self._encoded

    async def json(self) -> Any:
        return self._value


async def _decoded(request: Request) -> Request:
    check_body_size(int(request.headers.get("content-length", 0)))
    received = io.BytesIO()
    async for chunk in request.stream():
        received.write(chunk)
        check_body_size(received.tell())
    body = received.getvalue()
    kind = request.headers.get("content-type", JSON).partition(";")[0].strip().lower()
    if body and kind != JSON and kind not in _MSGPACK_NAMES:
        raise HTTPException(415, f"the Content-Type must be {JSON} or {MSGPACK}")
    return _DecodedRequest(request, body, decode(body, as_json=kind == JSON) if body else None)


class _NegotiatingRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def negotiate(request: Request) -> Response:
            identify(request)  # A stranger's body is not even read.
            return await handler(await _decoded(request))

        return negotiate if self.body_field else handler
