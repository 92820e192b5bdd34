"""What operators and kernels have to work with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from cachemgr_client.codec import Codec
from cachemgr_client.data.pieces import Piece, PiecesWriter, PieceWriter
from cachemgr_client.limits import Limits

if TYPE_CHECKING:
    from cachemgr_client.codec.rows import RowCodec

T = TypeVar("T")
Columns = tuple[list[Any], list[Any]]


class Tools:
    def __init__(self, classes: Mapping[str, type], limits: Limits, put_away: Callable[[bytes], Any]) -> None:
        """`put_away` takes charge of bytes that need not stay in memory."""
        self.codec = Codec(classes)
        self.limits = limits
        self.facts: dict[str, Any] = {}
        """What the running kernel tells the driver, besides its pieces."""
        self._kept: dict[object, tuple[object, Any]] = {}
        self._classes = classes
        self._put_away = put_away

    @cached_property
    def rows(self) -> "RowCodec":
        from cachemgr_client.codec.rows import RowCodec

        return RowCodec(self._classes)

    def kept(self, build: Callable[["Tools", list[Piece]], T], pieces: list[Piece]) -> T:
        """What is built from the small side of a join is wanted for every leaf, so the latest is kept."""
        identity = [piece.digest or id(piece.data) for piece in pieces]
        if self._kept.get(build, (None,))[0] != identity:
            self._kept.pop(build, None)
            self._kept[build] = identity, build(self, pieces)
        return self._kept[build][1]  # type: ignore[no-any-return]

    def writer(self) -> PieceWriter:
        return PieceWriter(self.codec)

    def pieces_writer(self) -> PiecesWriter:
        return PiecesWriter(self.codec, 2 * self.limits.partition_weight, self._put_away)

    def batches(self, pieces: Sequence[Piece]) -> Iterator[list[Any]]:
        return chain.from_iterable(piece.batches(self.codec) for piece in pieces)

    def columns(self, pieces: Sequence[Piece]) -> Iterator[Columns]:
        return chain.from_iterable(piece.columns(self.codec) for piece in pieces)
