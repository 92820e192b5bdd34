"""The body of a frame: a tree of columns, packed by msgpack.

A node is a list, `[tag, ...]`, that stands for a column of values. Containers are taken apart a whole
column at a time, so every type is checked exactly, at the speed of `map`. Handing records to msgpack
as they are would take a Python callback for each tuple, and still turn a bytearray into bytes.
"""

from collections import Counter, OrderedDict, deque
from dataclasses import field
from typing import Any

import msgpack

from cachemgr.quick_classes import quick_dataclass

Node = list[Any]

# These numbers are stored. "Column" below means a node.
ATOMS = 0  # the values: None, bool, int, float, str, bytes
MIXED = 1  # each value's group, a column per group
FIELDS = 2  # tuples of one length: a column per position
TUPLES = 3  # lengths, a column of all elements
LISTS = 4  # likewise
SETS = 5  # likewise, each set sorted
FROZENSETS = 6  # likewise
ROWS = 7  # dicts with the same text keys: the keys, a column per key
DICTS = 8  # lengths, a column of all keys, a column of all values
STANDARD = 9  # the name of a standard type, a column of tuples of its parts
NAMED_TUPLES = 10  # the name of a class, a column of tuples
DATACLASSES = 11  # the name of a class, a column of dicts
ENUMS = 12  # the name of a class, members' names (for a flag, values)
ARRAYS = 13  # a column of (dtype, shape, Fortran order, bytes or the number of a buffer)
SCALARS = 14  # NumPy scalars: a column of arrays, whose elements they are
PICKLED = 15  # a pickled list

ATOM_TYPES = frozenset({type(None), bool, int, float, str, bytes})
_BIG_INT = 0
_BYTES = [bytes([byte]) for byte in range(256)]

FACTORIES: dict[str | None, type | None] = {None: None} | {
    kind.__name__: kind
    for kind in (bool, int, float, str, bytes, tuple, list, set, frozenset, dict, Counter, OrderedDict, deque)
}
"""What a `defaultdict` may have as its factory without pickle."""


@quick_dataclass()
class Traits:
    """What the encoder has met so far."""

    classes: bool = False
    pickled: bool = False
    unstorable: str | None = None
    met: dict[type, None] = field(default_factory=dict)
    """The classes of what was pickled, in order."""


class NeedsPickle(Exception):
    """A value of a known type is in a state that its plain encoding would lose."""


class Packed(list[bytes]):
    """A node, or any list, as runs of bytes that are yet to be joined."""


def packed(*parts: Any) -> Packed:
    """A list of the parts, of which some are packed already. A number among them is a tag."""
    runs = Packed([list_header(len(parts))])
    for part in parts:
        if type(part) is Packed:
            runs += part
        else:
            runs.append(_BYTES[part] if type(part) is int else pack(part))
    return runs


def list_header(length: int) -> bytes:
    if length < 16:
        return _BYTES[0x90 | length]
    header: bytes = msgpack.Packer(buf_size=8).pack_array_header(length)
    return header


def pack_elements(values: list[Any]) -> bytes:
    """Without the list's header."""
    return pack(values)[len(list_header(len(values))) :]


def pack(plain: Any) -> bytes:
    data: bytes
    try:
        data = msgpack.Packer(default=_pack_big_int, buf_size=1024).pack(plain)
    except UnicodeEncodeError:  # naming an error handler makes every string slower to pack
        data = msgpack.packb(plain, default=_pack_big_int, unicode_errors="surrogatepass")
    return data


def unpack(body: bytes | memoryview) -> Node:
    node: Node = msgpack.unpackb(body, ext_hook=_unpack_big_int, unicode_errors="surrogatepass")
    return node


def int_bytes(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)


def _pack_big_int(number: int) -> object:
    return msgpack.ExtType(_BIG_INT, int_bytes(number))


def _unpack_big_int(code: int, data: bytes) -> int:
    if code != _BIG_INT:
        raise ValueError(f"unknown extension {code}")
    return int.from_bytes(data, "little", signed=True)
