"""A manager behind HTTP. What the server says is checked here, and every item from it is foreign."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypeVar

from urllib3.exceptions import ProtocolError

from cachemgr.cache import MAX_LOOKUP_ORIGINS
from cachemgr.description import Operation
from cachemgr.digests import digest_bytes
from cachemgr.errors import DamagedItemError, MissingItemError, UnansweredError
from cachemgr.history.remote import request_batches
from cachemgr.item import MAX_ITEM_BYTES, Departure, Item
from cachemgr.matching import by_origin
from cachemgr.records import pack, run_from_dict, unpack, unpack_item
from cachemgr.rows.remote import RemoteRows
from cachemgr.rows.row import FoundRow, Row, Terms
from cachemgr.run_record import MAX_RUNS, RunRecord
from cachemgr.transport import RefusedError, Transport
from cachemgr.upkeep import Pruned, Selection, Stats, Verified
from cachemgr.wire import (
    FACTS_LENGTH,
    MAX_BATCH,
    MAX_WAIT_SECONDS,
    MSGPACK,
    RAW,
    RECORDS,
    batches,
    checked_key,
    item_facts,
    item_from_dict,
    operations_to_dicts,
)

T = TypeVar("T")
# The time-out bounds each whole send, so a large upload goes in parts.
_SEND_BYTES = 128 * 1024
_RUNS_PER_REQUEST = 500
# A backlog of runs that a busy server never took in time would be sent again for ever.
_BACKLOG_SECONDS = 30
_LONG_SECONDS = 6 * 3600.0


class RemoteManager:
    """Implements `ManagedCache`. Opening it sends nothing."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self.transport = Transport(url, token)
        self._rows = RemoteRows(self.transport, self.read, self.publish)

    def _ask(self, method: str, path: str, parse: Callable[[Any], T], **request: Any) -> T:
        answer = self.transport.call(method, path, **request)
        with self.transport.understanding():
            return parse(answer)

    def _ask_patiently(self, method: str, path: str, parse: Callable[[Any], T], **request: Any) -> T:
        """A silent server is found out by a quick request first."""
        self.stats()
        return self._ask(method, path, parse, patience=_LONG_SECONDS, **request)

    def _ask_by_key(self, path: str, keys: Sequence[str], parse: Callable[[Any], T], **body: Any) -> list[T]:
        parts = batches(list(map(checked_key, keys)))
        return [self._ask("POST", path, parse, body={"keys": batch, **body}) for batch in parts]

    def lookup(self, origins: Sequence[str], operations: Sequence[Operation]) -> list[list[Item]]:
        found, steps = [], operations_to_dicts(operations)
        for batch in batches(origins, MAX_LOOKUP_ORIGINS):
            body = {"origins": batch, "operations": steps}
            answer = self.transport.call("POST", "/v1/lookup", body, accept=f"{RECORDS}, {MSGPACK}")
            with self.transport.understanding():
                found += by_origin(batch, _matching(answer["records"], tuple(operations), answer["now"]))
        return found

    def departures(self, description_keys: Sequence[str]) -> dict[str, Departure]:
        def parse(answer: Any) -> dict[str, Departure]:
            return {key: _build(Departure, facts) for key, facts in answer["departures"].items()}

        parts = self._ask_by_key("/v1/departures", description_keys, parse)
        return {key: departure for part in parts for key, departure in part.items()}

    def read(self, item: Item) -> bytes:
        damaged = DamagedItemError(f"item {item.key[:12]} from the server is damaged or incomplete")
        if not (0 <= item.size <= MAX_ITEM_BYTES and re.fullmatch("[0-9a-f]{64}", item.digest)):
            raise damaged
        path = f"/v1/items/{checked_key(item.key)}?digest={item.digest}"
        try:
            with self.transport.request("GET", path, None, {}) as response:
                data = b""
                with suppress(ProtocolError):
                    data = response.read(item.size + 1)
                broke_off = len(data) < item.size and response.length_remaining
        except RefusedError as error:
            if error.status == 404:
                raise MissingItemError(f"item {item.key[:12]} is no longer on the server") from None
            raise (damaged if error.status == 410 else error) from None
        # A server also ends a large item early when it proves damaged, but then no longer lists it.
        if broke_off and self._lists(item):
            raise UnansweredError(f"a download from {self.transport.url} broke off")
        if digest_bytes(data) != item.digest:
            raise damaged
        return data

    def _lists(self, item: Item) -> bool:
        [listed] = self.lookup([item.description.origin], item.description.operations)
        return any((other.key, other.digest) == (item.key, item.digest) for other in listed)

    def publish(self, entries: Sequence[tuple[Item, bytes]]) -> list[bool]:
        return [self._upload(item, data) for item, data in entries]

    def _upload(self, item: Item, data: bytes) -> bool:
        facts, view = pack(item_facts(item)), memoryview(data)
        parts = [view[start : start + _SEND_BYTES] for start in range(_SEND_BYTES, len(data), _SEND_BYTES)]
        body = [facts + view[:_SEND_BYTES], *parts]
        headers = {
            "Content-Type": RAW,
            "Content-Length": str(len(facts) + len(data)),
            FACTS_LENGTH: str(len(facts)),
        }
        try:
            with self.transport.request("PUT", f"/v1/items/{checked_key(item.key)}", body, headers) as reply:
                return bool(unpack(reply.read())["stored"])
        except RefusedError as error:
            if error.status == 413:
                return False
            raise

    def touch(self, keys: Sequence[str]) -> None:
        """The server counts a use when it serves the item."""

    def keep(self, keys: Sequence[str]) -> None:
        try:
            for batch in batches(list(map(checked_key, keys))):
                self._ask_patiently("POST", "/v1/keep", dict, body={"keys": batch})
        except RefusedError as error:
            if error.status != 404:  # An older server keeps only what is published as kept.
                raise

    def row_tables(self, tables: Sequence[str]) -> list[bool]:
        return self._rows.exist(tables)

    def find_rows(self, table: str, keys: Sequence[bytes], most_bytes: int) -> list[Sequence[FoundRow]]:
        return self._rows.find(table, keys, most_bytes)

    def share_rows(self, table: str, terms: Terms, rows: Sequence[Row]) -> None:
        self._rows.share(table, terms, rows)

    def touch_rows(self, tables: Sequence[str]) -> None:
        self._rows.touch(tables)

    def keep_rows(self, table: str) -> None:
        self._rows.keep(table)

    def forget_rows(self, table: str, keys: Sequence[bytes]) -> int:
        return self._rows.forget(table, keys)

    def claim(self, keys: Sequence[str], holder: str, seconds: float) -> list[bool]:
        return self._granted("/v1/leases/claim", keys, holder, seconds)

    def renew(self, keys: Sequence[str], holder: str, seconds: float) -> list[bool]:
        return self._granted("/v1/leases/renew", keys, holder, seconds)

    def _granted(self, path: str, keys: Sequence[str], holder: str, seconds: float) -> list[bool]:
        parts = self._ask_by_key(path, keys, lambda a: list(a["granted"]), holder=holder, seconds=seconds)
        return [granted for part in parts for granted in part]

    def release(self, keys: Sequence[str], holder: str) -> None:
        self._ask_by_key("/v1/leases/release", keys, dict, holder=holder)

    def wait(self, keys: Sequence[str], seconds: float) -> list[str]:
        watched = list(map(checked_key, keys[:MAX_BATCH]))
        while True:
            turn = min(max(seconds, 0.0), MAX_WAIT_SECONDS)
            body = {"keys": watched, "seconds": turn}
            free = self._ask("POST", "/v1/leases/wait", lambda a: list(a["free"]), body=body, patience=turn)
            seconds -= turn
            if free or not keys or seconds <= 0:
                return free

    def items(self, selection: Selection) -> Iterator[Item]:
        def parse(page: Any) -> tuple[list[Item], str | None]:
            return list(map(item_from_dict, page["items"])), page["next"]

        after: str | None = ""
        while after is not None:
            items, after = self._ask("GET", "/v1/items", parse, query=vars(selection) | {"after": after})
            yield from items

    def remove(self, keys: Sequence[str]) -> int:
        return sum(
            self._ask_patiently("POST", "/v1/remove", lambda a: int(a["removed"]), body={"keys": batch})
            for batch in batches(list(map(checked_key, keys)))
        )

    def record_runs(self, runs: Sequence[RunRecord]) -> int:
        new = 0
        for batch in request_batches(runs):
            patience = min(len(batch) - 1, _BACKLOG_SECONDS)
            new += self._ask(
                "POST", "/v1/runs", lambda a: int(a["new"]), body={"runs": batch}, patience=patience
            )
        return new

    def runs(
        self,
        *,
        job: str | None = None,
        writer: str | None = None,
        since: float | None = None,
        limit: int | None = None,
    ) -> list[RunRecord]:
        limit = MAX_RUNS if limit is None else min(limit, MAX_RUNS)
        ask = self._ask if limit <= _RUNS_PER_REQUEST else self._ask_patiently
        query = {"job": job, "writer": writer, "since": _moment(since), "limit": limit}
        return ask("GET", "/v1/runs", lambda answer: list(map(run_from_dict, answer["runs"])), query=query)

    def savings(
        self, *, job: str | None, writer: str | None, since: float | None, price: float | None
    ) -> dict[str, Any]:
        """Summed on the server, so that the history need not travel."""
        query = {"job": job, "writer": writer, "since": _moment(since), "price": price}
        return self._ask_patiently("GET", "/v1/savings", dict, query=query)

    def stats(self) -> Stats:
        return self._ask("GET", "/v1/stats", lambda answer: _build(Stats, answer))

    def prune(self) -> Pruned:
        return self._ask_patiently("POST", "/v1/prune", lambda answer: _build(Pruned, answer))

    def verify(self, repair: bool = False) -> Verified:
        def parse(answer: Any) -> Verified:
            return _build(Verified, answer | {"damaged": tuple(answer["damaged"])})

        return self._ask_patiently("POST", "/v1/verify", parse, query={"repair": repair})


def _moment(seconds: float | None) -> str | None:
    """As a date, since a server takes a small number for a duration. Rounded down, to miss no run."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(math.floor(seconds * 1000) / 1000, UTC).isoformat()


def _build(kind: type[T], answer: dict[str, Any]) -> T:
    """A later server's extra fields are left out, and those that an earlier one lacks take defaults."""
    return kind(**{field.name: answer[field.name] for field in fields(kind) if field.name in answer})  # type: ignore[arg-type]


def _matching(records: Sequence[bytes], operations: tuple[Operation, ...], now: float) -> Iterator[Item]:
    """The unexpired items that really are for these operations."""
    checked = None
    for record in records:
        try:
            item = unpack_item(record)
        except (ValueError, TypeError):
            continue
        done = item.description.operations
        if done is not checked and done != operations[: len(done)]:
            continue
        checked = done
        if item.expires is None or item.expires > now:
            vars(item)["foreign"] = True
            yield item
