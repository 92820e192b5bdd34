"""A view that slides forward over a stream of blocks."""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing


class Window:
    """`data[start:]` is what has been read and not yet passed; it lies at `offset` in the content."""

    def __init__(self, blocks: Generator[bytes, None, None]) -> None:
        self.restart(blocks, 0)

    def restart(self, blocks: Generator[bytes, None, None], offset: int) -> None:
        self.data = b""
        self.start = 0
        self.offset = offset
        self._blocks = blocks

    def fill(self, size: int) -> int:
        """Have `size` bytes ready, unless the content ends first. Returns how many are ready."""
        ready = len(self.data) - self.start
        if ready < size:
            parts: list[bytes | memoryview] = [memoryview(self.data)[self.start :]] if ready else []
            for block in self._blocks:
                parts.append(block)
                ready += len(block)
                if ready >= size:
                    break
            self.data, self.start = b"".join(parts), 0
        return ready

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return self.data[self.start : self.start + size]

    def take(self, size: int) -> memoryview:
        size = min(size, self.fill(size))
        self.start += size
        self.offset += size
        return memoryview(self.data)[self.start - size : self.start]

    def skip_to(self, offset: int) -> None:
        while self.offset < offset and (ready := self.fill(1)):
            self.take(min(ready, offset - self.offset))

    def close(self) -> None:
        self._blocks.close()

    def rest(self) -> Generator[bytes, None, None]:
        """All that has not been passed, for another window to take over."""
        return _joined(self.data[self.start :], self._blocks)

    def trim_end(self, size: int, kept: Callable[[bytes, int], int]) -> None:
        """End the content early. `kept` says how many stay of its last `size` bytes, given their offset."""
        self.restart(_trimmed(self.rest(), self.offset, size, kept), self.offset)


def _joined(first: bytes, blocks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    if first:
        yield first
    del first
    yield from blocks


def _trimmed(
    blocks: Generator[bytes, None, None], offset: int, size: int, kept: Callable[[bytes, int], int]
) -> Generator[bytes, None, None]:
    held: deque[bytes] = deque()
    held_size = 0
    with closing(blocks):
        for block in blocks:
            held.append(block)
            held_size += len(block)
            while held_size - len(held[0]) >= size:
                held_size -= len(held[0])
                offset += len(held[0])
                yield held.popleft()
    last = b"".join(held)
    start = max(len(last) - size, 0)
    yield last[: start + kept(last[start:], offset + start)]
