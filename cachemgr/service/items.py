"""Routes that find, list, serve and remove items."""

import logging
import time
from contextlib import suppress
from itertools import chain
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Send

from cachemgr.errors import MissingItemError, UnavailableError
from cachemgr.records import pack
from cachemgr.service import rows
from cachemgr.service.access import Admin, Reader, Served, Writer
from cachemgr.service.negotiation import new_router, reply
from cachemgr.service.schemas import Departures, Keys, Lookup, Matches, Page, PathKey
from cachemgr.upkeep import Selection
from cachemgr.wire import KEY_PATTERN, MAX_BATCH, RAW, RECORDS, item_to_dict

router = new_router()
router.include_router(rows.router)
_KEY_START = "^[0-9a-f]{0,64}$"


class _Download(StreamingResponse):
    async def stream_response(self, send: Send) -> None:
        """The status has been sent, so all that is left on a fault is to end short of the length."""
        try:
            await super().stream_response(send)
        except (MissingItemError, UnavailableError) as error:
            logging.getLogger("uvicorn.error").warning("A download was cut short: %s", error)


@router.post("/v1/lookup", response_model=Matches)
def lookup(request: Request, body: Lookup, manager: Served, _: Reader) -> Response:
    """For each origin, the items whose operations are a prefix of these, longest first."""
    if request.headers.get("accept", "").startswith(RECORDS):
        records = manager.records(body.origins, body.operations)
        return Response(pack({"now": time.time(), "records": records}), media_type=RECORDS)
    matches = manager.lookup(body.origins, body.operations)
    return reply(request, {"matches": [list(map(item_to_dict, items)) for items in matches]})


@router.post("/v1/departures", response_model=Departures)
def departures(request: Request, body: Keys, manager: Served, _: Reader) -> Response:
    """Which of these descriptions had an item that expired, was evicted or was damaged."""
    found = manager.departures(body.keys)
    return reply(request, {"departures": {key: vars(departure) for key, departure in found.items()}})


@router.get("/v1/items", response_model=Page)
def list_items(
    request: Request,
    manager: Served,
    _: Reader,
    job: str | None = None,
    operation: str | None = None,
    writer: str | None = None,
    created_before: float | None = None,
    key: Annotated[str | None, Query(pattern=_KEY_START, description="The start of a key.")] = None,
    after: Annotated[str, Query(pattern=_KEY_START)] = "",
    limit: Annotated[int, Query(ge=1, le=MAX_BATCH, description="How many items to look at.")] = 1000,
) -> Response:
    """The items that meet every condition, in key order."""
    items, following = manager.page(Selection(job, operation, writer, created_before, key), after, limit)
    return reply(request, {"items": list(map(item_to_dict, items)), "next": following})


@router.get("/v1/items/{key}", response_class=Response, responses={200: {"content": {RAW: {}}}})
def download(
    key: PathKey,
    manager: Served,
    _: Reader,
    digest: Annotated[str | None, Query(pattern=KEY_PATTERN, description="Only with this digest.")] = None,
) -> Response:
    """An item's bytes; this counts a use. A damaged item gives 410 or, if it is large, ends early."""
    item = next((item for item in manager.get([key]) if digest in (None, item.digest)), None)
    if item is None:
        raise MissingItemError(f"item {key[:12]} is not in the cache")
    chunks = manager.stream(item)
    first = next(chunks)
    with suppress(UnavailableError):
        manager.touch([key])
    headers = {"Content-Length": str(item.size), "ETag": f'"{item.digest}"'}
    if len(first) >= item.size:
        return Response(b"".join([first, *chunks]), headers=headers, media_type=RAW)
    return _Download(chain([first], chunks), headers=headers, media_type=RAW)


@router.post("/v1/keep", response_model=dict[str, str])
def keep(request: Request, body: Keys, manager: Served, _: Writer) -> Response:
    """These items are never evicted."""
    manager.keep(body.keys)
    return reply(request, {})


@router.delete("/v1/items/{key}", response_model=dict[str, int])
def remove(request: Request, key: PathKey, manager: Served, _: Admin) -> Response:
    """Gives `removed`: 1, or 0 if there was no such item."""
    return reply(request, {"removed": manager.remove([key])})


@router.post("/v1/remove", response_model=dict[str, int])
def remove_many(request: Request, body: Keys, manager: Served, _: Admin) -> Response:
    """Gives the number `removed`."""
    return reply(request, {"removed": manager.remove(body.keys)})
