"""For a summary that reads the whole index, which open pages ask for again and again."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

_QUICK_SECONDS = 0.5
_REST_FACTOR = 20


class Throttle(Generic[T]):
    """A quick answer is always fresh. A slow one is reused for twenty times as long as it took."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._answers: dict[Hashable, tuple[float, T]] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            began = self._clock()
            self._answers = {key: kept for key, kept in self._answers.items() if kept[0] > began}
            if key in self._answers:
                return self._answers[key][1]
            answer = compute()
            if (seconds := self._clock() - began) > _QUICK_SECONDS:
                self._answers[key] = began + seconds * (1 + _REST_FACTOR), answer
            return answer
