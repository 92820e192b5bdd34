"""The format of a row: msgpack, in which a list that starts with a mark stands for another type.

A mark is a msgpack extension. Keys are hashes of these bytes, so they are part of the stored format.
"""

from collections.abc import Callable
from typing import Any

import msgpack

from cachemgr_client.codec.nodes import int_bytes

VERSION = 1

# The first byte of a stored row is the version, and one of these forms.
TREE, GRAPH, PICKLE = (VERSION << 4 | form for form in range(3))

# The codes of marks, with what the mark holds and what follows it in the list.
BIG_INT = 0  # the number; it stands alone
TUPLE = 1  # the elements
SET = 2
FROZENSET = 3
DICT = 4  # one whose keys are not all atoms: keys and values in turn
STANDARD = 5  # the name of a standard type; its parts
ARRAY = 6  # bytes, whether writable, dtype, shape, Fortran order. In a key, a digest for the first two
SCALAR = 7  # NumPy's: dtype, bytes
INSTANCE = 8  # the stamp and the name of a class; a member's name, a tuple's elements or a state
SHARED = 9  # a number, and a value that is referred to again. Only in a GRAPH
AGAIN = 10  # that number
DIGEST = 11  # the digest that stands for a whole record. Only in a key

STAMP_BYTES = 12


def mark(code: int, data: bytes = b"") -> Any:
    return msgpack.ExtType(code, data)


TUPLE_MARK = mark(TUPLE)


def packer(errors: str | None = None) -> Callable[[Any], bytes]:
    """For one thread. It is exact only for what `is_plain` accepts or a `Flattener` made."""
    pack: Callable[[Any], bytes] = msgpack.Packer(
        default=_tuple_or_big_int, strict_types=True, unicode_errors=errors, buf_size=1024
    ).pack
    return pack


def pack(flat: Any) -> bytes:
    try:
        return packer()(flat)
    except UnicodeEncodeError:  # naming an error handler makes every string slower to pack
        return packer("surrogatepass")(flat)


def pack_each(flats: list[Any]) -> list[bytes]:
    try:
        return list(map(packer(), flats))
    except UnicodeEncodeError:
        return list(map(packer("surrogatepass"), flats))


def pack_joined(flats: list[Any]) -> memoryview:
    """What `pack_each` gives, end to end, for fewer than 65,536 values."""
    return memoryview(pack(flats))[1 if len(flats) < 16 else 3 :]


def _tuple_or_big_int(value: Any) -> Any:
    return [TUPLE_MARK, *value] if type(value) is tuple else mark(BIG_INT, int_bytes(value))
