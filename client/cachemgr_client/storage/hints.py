"""Plain data that this host remembers between runs. Losing it costs time or accuracy, never an answer."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgpack

from cachemgr.cache import Memo
from cachemgr.digests import digest_of

_VERSION = 3
Name = tuple[Any, ...]


class Hints:
    def __init__(self, memo: Memo | None) -> None:
        self._memo = memo

    def recall(self, names: Sequence[Name]) -> list[Any]:
        """What is remembered under each name, or None."""
        if self._memo is None:
            return [None] * len(names)
        return [_unpacked(data) for data in self._memo.get([_key(name) for name in names])]

    def remember(self, entries: Mapping[Name, Any]) -> None:
        if self._memo and entries:
            packed = {_key(n): msgpack.packb(v, unicode_errors="surrogatepass") for n, v in entries.items()}
            self._memo.put(packed)


def _key(name: Name) -> str:
    return digest_of("hint", _VERSION, *name)


def _unpacked(data: bytes | None) -> Any:
    try:
        return None if data is None else msgpack.unpackb(data, unicode_errors="surrogatepass")
    except ValueError:
        return None
