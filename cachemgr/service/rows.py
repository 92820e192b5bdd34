"""Routes of row tables. Rows arrive in packs, by the route that receives any item."""

from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import BaseModel, Field

from cachemgr.digests import digest_bytes
from cachemgr.errors import UnavailableError
from cachemgr.item import SideInput
from cachemgr.rows.row import Terms
from cachemgr.service.access import Reader, Served, Writer
from cachemgr.service.negotiation import new_router, reply
from cachemgr.service.schemas import Body, StoredItem
from cachemgr.wire import JSON, MAX_BATCH, MAX_BODY_BYTES, item_to_dict

router = new_router()
_INDEXING_SECONDS = 1.0
_MOST_SKEW_SECONDS = 300

Name = Annotated[str, Field(max_length=1024)]
Triple = tuple[str, str, str]


class Table(Body):
    table: Name


class Tables(Body):
    tables: list[Name] = Field(max_length=MAX_BATCH, fail_fast=True)


class RowKeys(Table):
    keys: list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]] = Field(max_length=MAX_BATCH, fail_fast=True)


class FindRows(RowKeys):
    most_bytes: int = Field(MAX_BODY_BYTES, ge=0, le=MAX_BODY_BYTES)


class ForgetRows(RowKeys):
    until: float | None = Field(
        None, ge=0, description="The caller's time: it may store them again after it."
    )


class PackTerms(BaseModel):
    key: str
    side_inputs: list[Triple]
    keep: bool
    ttl: float | None
    expires: float | None
    job: str
    label: str
    notes: dict[str, Any]


class FoundRows(BaseModel):
    rows: list[list[tuple[bytes, float, list[Triple], float, int]]] = Field(
        description="For each key: value (base64 in JSON), seconds, side inputs, created, index into `packs`."
    )
    packs: list[PackTerms]
    large: list[StoredItem] = Field(
        description="Packs of one large row, whose value is left out: download them."
    )
    digest: str = Field(description="The BLAKE3 of all the values, joined.")
    pending: bool = Field(description="The server is rebuilding its row index: ask again.")


@router.post("/v1/rows/tables", response_model=dict[str, list[bool]])
def row_tables(request: Request, body: Tables, manager: Served, _: Reader) -> Response:
    """Gives `exist`: whether each table has any rows."""
    return reply(request, {"exist": manager.row_tables(body.tables)})


@router.post("/v1/rows/find", response_model=FoundRows)
def find_rows(request: Request, body: FindRows, manager: Served, _: Reader) -> Response:
    """Each key's variants, newest first. The list ends early once the values pass `most_bytes`.

    Expired rows that are still stored come last. The caller checks `created` against `ttl` and `expires`.
    """
    ready = manager.rows.index_for(body.table, _INDEXING_SECONDS)
    keys = list(map(bytes.fromhex, body.keys)) if ready else []
    found, large = manager.rows.find(body.table, keys, body.most_bytes, load_large=False)
    every = [row for rows in found for row in rows]
    packs = {(row.pack, row.terms): None for row in every}
    numbers = {pack: number for number, pack in enumerate(packs)}
    with suppress(UnavailableError):
        manager.touch([*{key for key, _ in packs if key}])
    as_json = reply(request, None).media_type == JSON
    answers = [
        [
            (
                b64encode(value).decode() if as_json else value,
                seconds,
                _triples(sides),
                created,
                numbers[pack, terms],
            )
            for value, seconds, sides, created, terms, pack in rows
        ]
        for rows in found
    ]
    return reply(
        request,
        {
            "rows": answers,
            "packs": [_described(key, terms) for key, terms in packs],
            "large": list(map(item_to_dict, large)),
            "digest": digest_bytes(b"".join([row.value for row in every])),
            "pending": not ready,
        },
    )


def _triples(sides: Iterable[SideInput]) -> list[Triple]:
    return [(side.kind, side.name, side.digest) for side in sides]


def _described(key: str, terms: Terms) -> dict[str, Any]:
    facts = {name: getattr(terms, name) for name in ("keep", "ttl", "expires", "job", "label", "notes")}
    return {"key": key, "side_inputs": _triples(terms.side_inputs), **facts}


@router.post("/v1/rows/touch", response_model=dict[str, str])
def touch_rows(request: Request, body: Tables, manager: Served, _: Reader) -> Response:
    """Count a use of the tables' packs."""
    with suppress(UnavailableError):
        manager.touch_rows(body.tables)
    return reply(request, {})


@router.post("/v1/rows/keep", response_model=dict[str, str])
def keep_rows(request: Request, body: Table, manager: Served, _: Writer) -> Response:
    """The rows that the table has now are never evicted."""
    manager.keep_rows(body.table)
    return reply(request, {})


@router.post("/v1/rows/forget", response_model=dict[str, int])
def forget_rows(request: Request, body: ForgetRows, manager: Served, _: Writer) -> Response:
    """Remove these keys' rows for good. Gives the number of keys `forgotten`."""
    now = manager.clock()
    until = now if body.until is None else min(body.until, now + _MOST_SKEW_SECONDS)
    return reply(
        request, {"forgotten": manager.rows.forget(body.table, [*map(bytes.fromhex, body.keys)], until)}
    )
