"""Hashes of records, by which a stream of them is cut where its content says.

Unlike the stored bytes, these may confuse a tuple with a list: a cut needs only to be repeatable.
"""

import enum
import types
from typing import Any
from zlib import crc32

import msgpack

from cachemgr_client.codec import classes, nodes, standard

_MAX_OBJECTS = 10_000
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType)


def record_hashes(batch: list[Any]) -> list[int]:
    try:
        return list(map(crc32, map(msgpack.Packer().pack, batch)))
    except (TypeError, ValueError, OverflowError, RecursionError):
        return list(map(_Hasher().hash, batch))


class _Hasher:
    def __init__(self) -> None:
        self._packer = self._new_packer()
        self._objects = 0

    def hash(self, record: Any) -> int:
        self._objects = 0
        try:
            return crc32(self._packer.pack(record))
        except Exception:  # cyclic, huge or opaque: whether it can be sent is for the writer to say
            return crc32(type(record).__name__.encode())

    def _new_packer(self) -> Any:
        return msgpack.Packer(default=self._plainer, unicode_errors="surrogatepass", buf_size=1024)

    def _plainer(self, value: Any) -> Any:
        """Never pickle's bytes, which differ with the hash seed and with what is shared."""
        self._objects += 1
        if self._objects > _MAX_OBJECTS:
            raise OverflowError
        kind: Any = type(value)
        if isinstance(value, int):
            return nodes.int_bytes(value)
        if isinstance(value, set | frozenset):
            return sorted(map(self._new_packer().pack, value))
        if isinstance(value, enum.Enum):
            return value._name_
        if isinstance(value, _NAMED):
            return value.__name__
        if kind.__module__ == "numpy" and hasattr(value, "tobytes"):
            return [value.tolist()] if value.dtype.hasobject else crc32(value.tobytes())
        if standard.is_standard(kind):
            return [standard.parts_of(kind)(value)]
        if classes.tag_of(kind) == nodes.DATACLASSES:
            return classes.states_of(kind, [value])
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        # Slots come as a pair (None, state) and attributes as the state alone.
        state = reduced[2] if len(reduced) > 2 else None
        if type(state) is tuple and len(state) == 2 and state[0] is None:
            state = state[1]
        return [reduced[1], state]
