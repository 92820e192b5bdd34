"""A piece is a bounded run of encoded records. A result is a list of pieces, and an item a bundle of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import msgpack

from cachemgr.digests import digest_bytes
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.codec import Blob, Codec, Unreadable, Unsendable
from cachemgr_client.data.scratch import Spilled

T = TypeVar("T")
BUNDLE_VERSION = 1
_RECORD_WEIGHT = 24
_FRAME_RECORDS = 8192


@quick_dataclass()
class Live:
    """Records that cannot be encoded, such as generators. They never leave their process."""

    batches: list[list[Any]]


@quick_dataclass(slots=True)
class Piece:
    data: Any
    """Bytes, `Spilled`, `Live`, or what an engine keeps in their place."""
    length: int
    digest: str
    records: int
    size: int
    """Before compression."""
    prefix: tuple[int, ...] = ()
    """The leading hexadecimal digits that the hashes of its keys share."""
    classes: bool = False
    pickled: bool = False
    unstorable: str | None = None

    @classmethod
    def of(cls, blob: Blob, prefix: tuple[int, ...] = ()) -> "Piece":
        data = blob.data
        flags = (blob.classes, blob.pickled, blob.unstorable)
        return cls(data, len(data), digest_bytes(data), blob.records, blob.size, prefix, *flags)

    @classmethod
    def raw(cls, data: bytes) -> "Piece":
        """Bytes of the runner's own, which travel and spill as records do."""
        return cls(data, len(data), digest_bytes(data), 0, len(data))

    @property
    def weight(self) -> int:
        return self.size + _RECORD_WEIGHT * self.records

    @property
    def live(self) -> bool:
        return isinstance(self.data, Live)

    def read(self) -> bytes:
        return self.data.read() if isinstance(self.data, Spilled) else self.data

    def batches(self, codec: Codec) -> Iterator[list[Any]]:
        if isinstance(self.data, Live):
            return iter(self.data.batches)
        return codec.batches(self.read(), allow_pickle=self.pickled)

    def columns(self, codec: Codec) -> Iterator[tuple[list[Any], list[Any]]]:
        if self.live:
            return (([row[0] for row in rows], [row[1] for row in rows]) for rows in self.data.batches)
        return codec.columns(self.read(), allow_pickle=self.pickled)


def weight(pieces: Iterable[Piece]) -> int:
    return sum(piece.weight for piece in pieces)


def neighbours(pieces: Iterable[T], measure: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """The pieces in order, in groups that measure at most so much, unless a single piece is larger."""
    group: list[T] = []
    held = 0
    for piece in pieces:
        if group and held + measure(piece) > most:
            yield group
            group, held = [], 0
        group.append(piece)
        held += measure(piece)
    if group:
        yield group


class PieceWriter:
    """Encodes records, or keeps them as they are from the first one that cannot be encoded."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._writer = codec.writer()
        self._live: list[list[Any]] = []
        self._obstacle: str | None = None

    def add(self, batch: list[Any]) -> None:
        if self._obstacle is None:
            try:
                return self._writer.add(batch)
            except Unsendable as error:
                self._go_live(error)
        self._live.append(batch)

    def add_columns(self, keys: list[Any], values: list[Any]) -> None:
        if self._obstacle is None:
            try:
                return self._writer.add_columns(keys, values)
            except Unsendable as error:
                self._go_live(error)
        self._live.append(list(zip(keys, values, strict=True)))

    def write(self, records: Iterable[Any], frame: int = _FRAME_RECORDS) -> "PieceWriter":
        """In frames of one size, so that equal records give equal bytes however they were batched."""
        records = iter(records)
        while batch := list(islice(records, frame)):
            self.add(batch)
        return self

    def write_columns(self, keys: Iterable[Any], values: Iterable[Any]) -> "PieceWriter":
        keys, values = iter(keys), iter(values)
        while batch := list(islice(keys, _FRAME_RECORDS)):
            self.add_columns(batch, list(islice(values, len(batch))))
        return self

    def finish(self, prefix: tuple[int, ...] = ()) -> Piece:
        if self._obstacle is None:
            return Piece.of(self._writer.finish(), prefix)
        return Piece(Live(self._live), 0, "", sum(map(len, self._live)), 0, prefix, unstorable=self._obstacle)

    @property
    def weight(self) -> int:
        return self._writer.size + _RECORD_WEIGHT * self._writer.records

    @property
    def live(self) -> bool:
        return self._obstacle is not None

    def _go_live(self, error: Unsendable) -> None:
        self._obstacle = str(error)
        self._live = list(self._codec.batches(self._writer.finish().data, allow_pickle=True))


class PiecesWriter:
    """For an output that may be far larger than its input: each full piece is put away."""

    def __init__(self, codec: Codec, most_weight: int, put_away: Callable[[bytes], Any]) -> None:
        self._codec = codec
        self._most_weight = most_weight
        self._put_away = put_away
        self._full: list[Piece] = []
        self._writer = PieceWriter(codec)

    @property
    def current(self) -> PieceWriter:
        if self._writer.weight > self._most_weight and not self._writer.live:
            self._full.append(piece := self._writer.finish())
            piece.data, self._writer = self._put_away(piece.data), PieceWriter(self._codec)
        return self._writer

    def finish(self) -> list[Piece]:
        last = self._writer.finish()
        return [*self._full, last] if last.records or not self._full else self._full


def pack(pieces: Sequence[Piece]) -> bytes:
    """An item's bytes: the length of a header, the header, and the pieces one after another."""
    rows = [(p.length, p.digest, p.records, p.size, p.prefix, p.classes, p.pickled) for p in pieces]
    header: bytes = msgpack.packb((BUNDLE_VERSION, rows))
    return b"".join([len(header).to_bytes(4, "big"), header, *(piece.read() for piece in pieces)])


def unpack(bundle: bytes, *, allow_pickle: bool) -> list[Piece]:
    """A piece that does not own up to its pickles is decoded without them, here and in any later item."""
    try:
        offset = 4 + int.from_bytes(bundle[:4], "big")
        version, rows = msgpack.unpackb(bundle[4:offset], use_list=False)
        pieces = []
        for length, digest, records, size, prefix, classes, pickled in rows:
            data = bundle[offset : offset + length]
            offset += length
            digits = tuple(digit & 15 for digit in prefix)
            pieces.append(Piece(data, length, str(digest), int(records), int(size), digits, classes, pickled))
    except (ValueError, TypeError) as error:
        raise Unreadable(f"the item is not a bundle of pieces: {error}") from None
    if version != BUNDLE_VERSION or offset != len(bundle):
        raise Unreadable("the item is not a whole bundle of a known version")
    if not allow_pickle and any(piece.pickled for piece in pieces):
        raise Unreadable("the item is pickled, and came from a server")
    return pieces
