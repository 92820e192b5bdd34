"""Counting calls outside the product, in any thread or process of this host: a function appends to a file."""

import os
import time
from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class CallLog:
    """A step may capture it: it never changes, and a file that is only appended to is no side input."""

    path: str

    def note(self, name):
        with open(self.path, "ab", buffering=0) as file:
            file.write(f"{name}\n".encode())

    def counting(self, name, function):
        def counted(*arguments):
            self.note(name)
            return function(*arguments)

        return counted

    def costly(self, name, function, seconds=0.001):
        def costly(*arguments):
            self.note(name)
            time.sleep(seconds)
            return function(*arguments)

        return costly

    def peek(self):
        with open(self.path, "a+", encoding="utf-8") as file:
            file.seek(0)
            return Counter(file.read().split("\n")[:-1])

    def take(self):
        """How often each name was noted since the last `take`."""
        noted = self.peek()
        os.truncate(self.path, 0)
        return noted
