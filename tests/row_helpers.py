"""Rows for tests that speak to a manager directly."""

from blake3 import blake3

from cachemgr.rows.row import Row, Terms

PLAIN, KEPT = Terms(job="nightly", label="parse"), Terms(keep=True, job="nightly", label="parse")


def key(number):
    return blake3(str(number).encode()).digest(16)


def value(number, size=8):
    return blake3(f"value {number}".encode()).digest(size)


def rows(numbers, size=8, seconds=0.001):
    return [Row(key(number), value(number, size), seconds) for number in numbers]


def values(cache, numbers, table="t"):
    """For each key, the values of its variants."""
    return [[row.value for row in found] for found in cache.find_rows(table, [*map(key, numbers)], 10**9)]


def held(cache, numbers, table="t"):
    """The numbers that have a row. A wrong value fails the test."""
    answers = list(zip(numbers, values(cache, numbers, table), strict=True))
    assert all(each == value(number, len(each)) and each for number, found in answers for each in found)
    return [number for number, found in answers if found]
