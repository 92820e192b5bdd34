"""Row tables behind HTTP. A server from before they existed has no rows, and is no failure."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, TypeVar

from cachemgr.digests import digest_bytes
from cachemgr.errors import MissingItemError
from cachemgr.item import Item, SideInput
from cachemgr.rows.group import group_name, group_named, stored_rows, unpack_sides
from cachemgr.rows.pack_item import pack_facts
from cachemgr.rows.row import FoundRow, Row, Terms
from cachemgr.transport import RefusedError, Transport
from cachemgr.wire import MAX_BATCH, MAX_BODY_BYTES, batches, item_from_dict

T = TypeVar("T")
_REWRITE_SECONDS = 600.0
_LOCK_SECONDS = 10.0
_Answer = tuple[list[list[FoundRow]], dict[str, Item]]
"""Each key's rows, and the packs of the large ones, by key."""


class RemoteRows:
    def __init__(
        self,
        transport: Transport,
        read: Callable[[Item], bytes],
        publish: Callable[[Sequence[tuple[Item, bytes]]], object],
    ) -> None:
        self._transport = transport
        self._read = read
        self._publish = publish

    def _ask(
        self, path: str, body: object, parse: Callable[[Any], T], otherwise: T, patience: float = 0
    ) -> T:
        try:
            answer = self._transport.call("POST", path, body, patience=patience)
        except RefusedError as error:
            if error.status == 404:
                return otherwise
            raise
        with self._transport.understanding():
            return parse(answer)

    def exist(self, tables: Sequence[str]) -> list[bool]:
        def ask(some: list[str]) -> list[bool]:
            def parse(answer: Any) -> list[bool]:
                return [bool(exists) for exists, _ in zip(answer["exist"], some, strict=True)]

            return self._ask("/v1/rows/tables", {"tables": some}, parse, [False] * len(some))

        return [exists for some in batches(tables) for exists in ask(some)]

    def find(self, table: str, keys: Sequence[bytes], most_bytes: int) -> list[Sequence[FoundRow]]:
        answers: list[Sequence[FoundRow]] = []
        while len(answers) < len(keys):
            some = keys[len(answers) : len(answers) + MAX_BATCH]
            budget = min(max(most_bytes, 0), MAX_BODY_BYTES)
            found, large = self._find_some(table, some, budget)
            for key, rows in zip(some, found, strict=False):
                if large:
                    fetched = (
                        self._fetch(key, row, large[row.pack]) if row.pack in large else row for row in rows
                    )
                    rows = [row for row in fetched if row]
                answers.append(rows)
                most_bytes -= sum([len(row.value) for row in rows])
                if most_bytes < 0:
                    return answers
        return answers

    def _find_some(self, table: str, keys: Sequence[bytes], most_bytes: int) -> _Answer:
        """No keys are answered while the server is rebuilding its row index."""
        nothing: _Answer = [[] for _ in keys], {}

        def parse(answer: Any) -> _Answer:
            packs = [(pack["key"], _terms(table, pack)) for pack in answer["packs"]]
            found = [
                [
                    FoundRow(value, float(seconds), _sides(sides), float(created), packs[at][1], packs[at][0])
                    for value, seconds, sides, created, at in rows
                ]
                for rows in answer["rows"]
            ]
            values = b"".join([row.value for rows in found for row in rows])
            if digest_bytes(values) != answer["digest"] or len(found) > len(keys):
                return nothing
            if not (found or answer["pending"]):
                raise ValueError("no key was answered")
            return found, {item.key: item for item in map(item_from_dict, answer["large"])}

        body = {"table": table, "keys": [key.hex() for key in keys], "most_bytes": most_bytes}
        return self._ask("/v1/rows/find", body, parse, nothing, _LOCK_SECONDS)

    def _fetch(self, key: bytes, row: FoundRow, item: Item) -> FoundRow | None:
        """A large row travels as its pack, which the server can stream."""
        from cachemgr.rows.pack import Directory

        with suppress(MissingItemError, ValueError, TypeError):
            if facts := pack_facts(item):
                file = BytesIO(self._read(item))
                [(stored, value, _, sides, _)] = Directory(file, facts, item.size).rows(file)
                if stored == key:
                    return row._replace(value=value, side_inputs=unpack_sides(sides) if sides else ())
        return None

    def share(self, table: str, terms: Terms, rows: Sequence[Row]) -> None:
        """As small packs, which the server merges."""
        from cachemgr.rows.pack import PACK_BYTES, build_packs

        small, large = stored_rows(rows, time.time_ns() // 1000)
        group = group_named(group_name(table, terms))
        latest = [*{(row[0], row[3]): row for row in small}.values()]
        for some in (latest, *([row] for row in large)):
            self._publish([*build_packs(group, some, PACK_BYTES)])

    def touch(self, tables: Sequence[str]) -> None:
        for some in batches(tables):
            self._ask("/v1/rows/touch", {"tables": some}, dict, {})

    def keep(self, table: str) -> None:
        self.exist([table])  # A silent server is found out by a quick request first.
        self._ask("/v1/rows/keep", {"table": table}, dict, {}, _REWRITE_SECONDS)

    def forget(self, table: str, keys: Sequence[bytes]) -> int:
        forgotten = 0
        for some in batches(keys):
            body = {"table": table, "keys": [key.hex() for key in some], "until": time.time()}
            forgotten += self._ask("/v1/rows/forget", body, lambda a: int(a["forgotten"]), 0, _LOCK_SECONDS)
        return forgotten


def _sides(triples: Any) -> tuple[SideInput, ...]:
    return tuple([SideInput(*triple) for triple in triples]) if triples else ()


def _terms(table: str, pack: dict[str, Any]) -> Terms:
    """Equal terms are one object, so that a caller checks their side inputs once."""
    facts = {name: pack[name] for name in ("keep", "ttl", "expires", "job", "label", "notes")}
    return group_named(group_name(table, Terms(_sides(pack["side_inputs"]), **facts, foreign=True))).terms
