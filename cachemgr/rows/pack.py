"""A pack's bytes: a signature, a directory, and blocks of rows. One row is read without the rest.

The item's record has the directory's digest, and the directory has each block's checksum. A block is a
fixed-width head for each row, followed by the values and side inputs.
"""

import struct
import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO
from zlib import crc32

import zstandard

from cachemgr.digests import digest_bytes
from cachemgr.errors import DamagedItemError
from cachemgr.item import Item
from cachemgr.rows.group import LARGE_BYTES, Group, Stored
from cachemgr.rows.pack_item import PackFacts, describe_pack
from cachemgr.rows.row import KEY_BYTES

PACK_BYTES = 1024**2
SLOT_BITS, BLOCK_BITS = 6, 12
_BLOCK_BYTES = 8 * 1024
_MAX_INFLATED_BYTES = _BLOCK_BYTES + 2 * LARGE_BYTES
_SIGNATURE = b"cmrows\x01"
_PREAMBLE = struct.Struct(f"<{len(_SIGNATURE)}sH")
_BLOCK = struct.Struct("<IIIB?")  # offset, length, checksum, rows, whether it is compressed
_HEAD = struct.Struct("<16sdqIII")  # key, seconds, stamp, and the ends of: what precedes, value, side inputs
_threads = threading.local()


def _raw_size(rows: Iterable[Stored]) -> int:
    return sum([_HEAD.size + len(row[1]) + len(row[3]) for row in rows])


def _runs(rows: list[Stored], most_bytes: int, most_rows: int) -> Iterator[list[Stored]]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += _HEAD.size + len(row[1]) + len(row[3])
        if size >= most_bytes or end - start == most_rows or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def build_packs(group: Group, rows: list[Stored], pack_bytes: int) -> Iterator[tuple[Item, bytes]]:
    """The rows are cut evenly, so that no crumb is left to merge."""
    size = _raw_size(rows)
    for part in _runs(rows, size // max(round(size / pack_bytes), 1) + 1, len(rows)):
        data, directory = _encode(part)
        yield describe_pack(group, part, data, directory, _raw_size(part)), data


def _encode(rows: list[Stored]) -> tuple[bytes, str]:
    """The bytes, and the digest of their directory."""
    compress, head = zstandard.ZstdCompressor(level=1).compress, _HEAD.pack
    directory, blocks, offset = [], [], 0
    for run in _runs(rows, _BLOCK_BYTES, 1 << SLOT_BITS):
        heads, end = [], _HEAD.size * len(run)
        bodies: list[bytes] = []
        for key, value, seconds, sides, stamp in run:
            start, middle = end, end + len(value)
            end = middle + len(sides)
            heads.append(head(key, seconds, stamp, start, middle, end))
            bodies += (value, sides)
        block = b"".join(heads + bodies)
        if compressed := end <= _MAX_INFLATED_BYTES:
            block = compress(block)
        directory.append(_BLOCK.pack(offset, len(block), crc32(block), len(run), compressed))
        blocks.append(block)
        offset += len(block)
    front = b"".join([_PREAMBLE.pack(_SIGNATURE, len(blocks)), *directory])
    return b"".join([front, *blocks]), digest_bytes(front)


class Directory:
    """Every method raises `DamagedItemError` for bytes that are not as they were written."""

    def __init__(self, file: BinaryIO, facts: PackFacts, size: int) -> None:
        """The file stands at the first of the pack's `size` bytes."""
        preamble = file.read(_PREAMBLE.size)
        self.blocks = int.from_bytes(preamble[len(_SIGNATURE) :], "little")
        self._entries = file.read(self.blocks * _BLOCK.size)
        self._start = file.tell()
        most_bytes = size if facts.large else 2 * _MAX_INFLATED_BYTES
        if (
            not preamble.startswith(_SIGNATURE)
            or digest_bytes(preamble + self._entries) != facts.directory
            or len(self._entries) != self.blocks * _BLOCK.size
            or self.blocks > 1 << BLOCK_BITS
            or any(
                offset + length > size or length > most_bytes or rows > 1 << SLOT_BITS
                for offset, length, _, rows, _ in _BLOCK.iter_unpack(self._entries)
            )
        ):
            raise DamagedItemError("a pack's directory is damaged")

    def rows_in(self, number: int) -> int:
        return int(_BLOCK.unpack_from(self._entries, number * _BLOCK.size)[3]) if number < self.blocks else 0

    def block(self, file: BinaryIO, number: int) -> bytes:
        offset, length, checksum, rows, compressed = _BLOCK.unpack_from(self._entries, number * _BLOCK.size)
        file.seek(self._start + offset)
        block = file.read(length)
        while len(block) < length and (more := file.read(length - len(block))):
            block += more
        if crc32(block) != checksum:
            raise DamagedItemError("a pack's block is damaged")
        if compressed:
            block = _inflated(block)
        if len(block) < rows * _HEAD.size:
            raise DamagedItemError("a pack's block is damaged")
        return block

    def keys(self, file: BinaryIO, number: int) -> list[bytes]:
        block = self.block(file, number)
        return [block[at : at + KEY_BYTES] for at in range(0, self.rows_in(number) * _HEAD.size, _HEAD.size)]

    def rows(self, file: BinaryIO) -> Iterator[Stored]:
        for number in range(self.blocks):
            block = self.block(file, number)
            yield from [row_at(block, slot) for slot in range(self.rows_in(number))]


def row_at(block: bytes, slot: int) -> Stored:
    """A slot that the block lacks gives a row whose key matches nothing."""
    try:
        key, seconds, stamp, start, middle, end = _HEAD.unpack_from(block, slot * _HEAD.size)
    except struct.error:
        return b"", b"", 0.0, b"", 0
    return key, block[start:middle], seconds, block[middle:end], stamp


def _inflated(block: bytes) -> bytes:
    try:
        decompressor = _threads.decompressor
    except AttributeError:
        decompressor = _threads.decompressor = zstandard.ZstdDecompressor()
    try:
        if 0 <= zstandard.frame_content_size(block) <= _MAX_INFLATED_BYTES:
            inflated: bytes = decompressor.decompress(block)
            return inflated
    except zstandard.ZstdError:
        pass
    raise DamagedItemError("a pack's block is damaged")
