"""The route that receives an item. It streams to disk, and is listed only once its digest is verified."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.background import BackgroundTask

from cachemgr.errors import InputError, UnavailableError
from cachemgr.item import MAX_ITEM_BYTES, Item
from cachemgr.manager import Manager
from cachemgr.rows.pack_item import is_pack
from cachemgr.service.access import Served, Writer
from cachemgr.service.negotiation import check_body_size, decode, new_router, reply
from cachemgr.service.schemas import Facts, PathKey
from cachemgr.store.disk import Incoming
from cachemgr.store.item_file import CHUNK_BYTES
from cachemgr.wire import FACTS_LENGTH, RAW, item_from_dict
from cachemgr_estimator.units import format_size

router = new_router()
_STALL_SECONDS = 60


class _BodyReader:
    def __init__(self, request: Request) -> None:
        self._chunks = request.stream()
        self._buffer = bytearray()

    async def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        while len(self._buffer) < size:
            try:
                async with asyncio.timeout(_STALL_SECONDS):
                    chunk = await anext(self._chunks, None)
            except TimeoutError:
                raise HTTPException(408, f"the upload stalled for {_STALL_SECONDS} s") from None
            if chunk is None:
                break
            self._buffer += chunk
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return data


@router.put(
    "/v1/items/{key}",
    response_model=dict[str, bool],
    openapi_extra={"requestBody": {"content": {RAW: {"schema": {"type": "string", "format": "binary"}}}}},
)
async def upload(
    request: Request,
    key: PathKey,
    facts_length: Annotated[int, Header(alias=FACTS_LENGTH, ge=1)],
    manager: Served,
    caller: Writer,
) -> Response:
    """The body is the item's facts, in JSON or msgpack, and then its bytes.

    The facts are a StoredItem without key, writer and created. Gives `stored`, which is false when
    all that the item would displace is worth more.
    """
    check_body_size(facts_length)
    body = _BodyReader(request)
    item = _described(await body.read(facts_length), caller.name)
    if item.key != key:
        raise InputError(f"the item is filed under another key: its description gives {item.key}")
    incoming = await run_in_threadpool(manager.receive, item) if item.size <= MAX_ITEM_BYTES else None
    if incoming is None:
        limit = format_size(min(manager.max_size, MAX_ITEM_BYTES))
        raise HTTPException(413, f"the item is too large: the limit is {limit}")
    try:
        while len(chunk := await body.read(CHUNK_BYTES)) == CHUNK_BYTES:
            await run_in_threadpool(incoming.write, chunk)
    except BaseException:
        incoming.abort()
        raise
    response = reply(request, {"stored": await run_in_threadpool(_complete, manager, incoming, chunk)})
    if is_pack(item):
        response.background = BackgroundTask(_settle, manager, item)
    return response


def _settle(manager: Manager, item: Item) -> None:
    with suppress(UnavailableError):  # The next pack's arrival tries again.
        manager.rows.settle(item)


def _described(encoded: bytes, writer: str) -> Item:
    try:
        facts = Facts.model_validate(decode(encoded, as_json=encoded.lstrip().startswith(b"{")))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    return item_from_dict(facts.model_dump() | {"writer": writer, "created": 0.0})


def _complete(manager: Manager, incoming: Incoming, last: bytes) -> bool:
    try:
        incoming.write(last)
        incoming.finish()
    except BaseException:
        incoming.abort()
        raise
    return bool(manager.admit([incoming]))
