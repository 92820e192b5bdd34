"""The records of a leaf that pauses before a step, and the answers that it is resumed with."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgpack

from cachemgr_client.data.answers import Answer, Filled
from cachemgr_client.data.pieces import Live, Piece
from cachemgr_client.operators.context import Tools

_KEY_BYTES = 16
_NO_KEY = bytes(_KEY_BYTES)


class Waiting:
    def __init__(self, tools: Tools, head: Filled | None = None) -> None:
        self.head = head
        self.writer = tools.pieces_writer()
        self.count = 0
        self._keys: list[bytes] = []
        self._places = array("q")

    def add(self, batch: list[Any], keys: Sequence[bytes | None], places: Iterable[int]) -> None:
        self.writer.current.add(batch)
        self.count += len(batch)
        self._keys.append(b"".join([key or _NO_KEY for key in keys]))
        self._places.extend(places)

    def index(self, *, aligned: bool) -> Piece:
        """Unless `aligned`, the places count the records of an item, and say nothing of lines."""
        places = self._places if aligned else array("q", [~0]) * self.count
        return Piece.raw(msgpack.packb((b"".join(self._keys), places.tobytes())))


def keys_in(index: Piece) -> list[bytes | None]:
    joined = msgpack.unpackb(index.read())[0]
    keys = [joined[at : at + _KEY_BYTES] for at in range(0, len(joined), _KEY_BYTES)]
    return [None if key == _NO_KEY else key for key in keys] if _NO_KEY in joined else keys


def places_in(index: Piece) -> Sequence[int]:
    return array("q", msgpack.unpackb(index.read())[1])


def packed_answers(answers: list[Answer]) -> Piece:
    if all(type(answer) is bytes for answer in answers):
        return Piece.raw(msgpack.packb(answers))
    return Piece(Live([answers]), 0, "", 0, 0, unstorable="an answer cannot be encoded")


def answers_in(pieces: Iterable[Piece]) -> Iterator[Answer]:
    return chain.from_iterable(
        piece.data.batches[0] if piece.live else msgpack.unpackb(piece.read()) for piece in pieces
    )
