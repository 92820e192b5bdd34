"""Where large answers wait for the rest of their leaf's. A split of short URLs may have gigabytes of them."""

from collections.abc import Iterable
from typing import IO

from cachemgr_client.data.answers import Answer
from cachemgr_client.data.pieces import Piece, neighbours
from cachemgr_client.data.scratch import Scratch
from cachemgr_client.worker.waiting import packed_answers

_LARGE_BYTES = 1024
_MEMORY_BYTES = 32 * 1024**2
_PIECE_BYTES = 4 * 1024**2


class AnswerSpool:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._file: IO[bytes] | None = None
        self._size = 0

    def put(self, answer: Answer) -> Answer | range:
        """The answer itself, or where it lies in the file."""
        if len(answer) <= _LARGE_BYTES:
            return answer
        assert isinstance(answer, bytes)
        self._size += len(answer)
        if self._size <= _MEMORY_BYTES:
            return answer
        import tempfile

        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._scratch.directory())  # noqa: SIM115
            start = self._file.seek(0, 2)
            if self._file.write(answer) == len(answer):
                return range(start, start + len(answer))
        except OSError:
            self._scratch.overflow += len(answer)
        return answer

    def pieces(self, answers: list[Answer | range]) -> list[Piece]:
        """Each is put away before the next is made."""
        runs: Iterable[list[Answer | range]] = (
            neighbours(answers, len, _PIECE_BYTES) if self._size else [answers]
        )
        pieces = []
        for run in runs:
            pieces.append(piece := packed_answers(list(map(self._read, run))))
            piece.data = self._scratch.hold(piece.data)
        return pieces

    def _read(self, answer: Answer | range) -> Answer:
        if type(answer) is not range:
            return answer
        assert self._file
        self._file.seek(answer.start)
        return self._file.read(len(answer))

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._size = None, 0
