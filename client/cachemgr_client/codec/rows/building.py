"""Packed rows to values. A mark chooses data and never code."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack

from cachemgr_client.codec import classes, nodes, standard
from cachemgr_client.codec.errors import Unreadable
from cachemgr_client.codec.rows import marks


class _Maker(partial[Any]):
    """What a mark is read as. It is called with the rest of its list."""


def _finish_list(items: list[Any]) -> Any:
    return items[0](items[1:]) if items and type(items[0]) is _Maker else items


class Builder:
    def __init__(self, class_of: Callable[[bytes], type]) -> None:
        self._class_of = class_of
        self._makers: dict[tuple[int, bytes], _Maker] = {}

    def tree(self, body: bytes) -> Any:
        return _unpack(body, self._read_mark)

    def graph(self, body: bytes) -> Any:
        shared: dict[int, Any] = {}
        makers = {
            marks.SHARED: _Maker(lambda parts: shared.setdefault(*parts)),
            marks.AGAIN: _Maker(lambda parts: shared[parts[0]]),
        }
        return _unpack(body, lambda code, data: makers.get(code) or self._read_mark(code, data))

    def _read_mark(self, code: int, data: bytes) -> Any:
        if code == marks.BIG_INT:
            return int.from_bytes(data, "little", signed=True)
        maker = self._makers.get((code, data))
        if maker is None:
            maker = self._makers[code, data] = _Maker(self._maker(code, data))
        return maker

    def _maker(self, code: int, data: bytes) -> Callable[[list[Any]], Any]:
        match code:
            case marks.TUPLE:
                return tuple
            case marks.SET:
                return set
            case marks.FROZENSET:
                return frozenset
            case marks.DICT:
                return lambda parts: dict(zip(parts[::2], parts[1::2], strict=True))
            case marks.STANDARD:
                return standard.maker(data.decode())
            case marks.ARRAY | marks.SCALAR:
                from cachemgr_client.codec import arrays

                return arrays.from_whole_parts if code == marks.ARRAY else arrays.from_scalar_parts
            case marks.INSTANCE:
                return _instance_maker(self._class_of(data))
        raise Unreadable("the row is damaged: a value is of no known kind")


def _unpack(body: bytes, read_mark: Callable[[int, bytes], Any]) -> Any:
    return msgpack.unpackb(
        body, ext_hook=read_mark, list_hook=_finish_list, strict_map_key=False, unicode_errors="surrogatepass"
    )


def _instance_maker(kind: type) -> Callable[[list[Any]], Any]:
    match classes.tag_of(kind):
        case nodes.ENUMS:
            return lambda names: classes.members_named(kind, names)[0]
        case nodes.DATACLASSES:
            return lambda states: classes.from_states(kind, [dict.copy(states[0])])[0]
        case nodes.NAMED_TUPLES:
            return lambda elements: classes.from_elements(kind, [elements])[0]
    raise Unreadable(f"the row holds a {kind.__qualname__}, which was another kind of class then")
