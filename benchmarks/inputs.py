"""Seeded inputs: a combined-format access log, Zipf text, an application's log, and all-distinct keys."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

PATHS, WORDS, TENANTS = 20_000, 100_000, 15_000
_BLOCK_LINES = 20_000
_STATUSES = [200] * 15 + [301, 304, 403, 404, 500]
_LEVELS = ["INFO"] * 5 + ["DEBUG", "WARN", "ERROR"]
_AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0 Safari/537.36",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:121.0) Gecko/20100101 Firefox/121.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_2 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "curl/8.4.0",
]


def _zipf(rng: np.random.Generator, ranks: int, count: int) -> np.ndarray:
    shares = np.cumsum(1 / np.arange(1, ranks + 1))
    return np.searchsorted(shares, rng.random(count) * shares[-1])


def _log(rng: np.random.Generator) -> Iterator[str]:
    second = 0
    while True:
        paths = _zipf(rng, PATHS, _BLOCK_LINES).tolist()
        lines = []
        for path, n in zip(paths, rng.integers(2**40, size=_BLOCK_LINES).tolist(), strict=True):
            second += n % 3 == 0
            day, hour, minute = 1 + second // 86400 % 28, second // 3600 % 24, second // 60 % 60
            lines.append(
                f"10.{n >> 8 & 255}.{n >> 16 & 255}.{n >> 24 & 255} - - "
                f"[{day:02}/May/2024:{hour:02}:{minute:02}:{second % 60:02} +0000] "
                f'"GET /section{path % 50}/page-{path}.html HTTP/1.1" {_STATUSES[n % 20]} {n % 99991} '
                f'"https://example.com/section{n % 47}/" "{_AGENTS[n >> 32 & 3]}"\n'
            )
        yield "".join(lines)


def _words(rng: np.random.Generator) -> Iterator[str]:
    spelling = np.random.default_rng(0)
    vocabulary: dict[str, None] = {}
    while len(vocabulary) < WORDS:
        vocabulary[bytes(spelling.integers(97, 123, spelling.integers(2, 10), np.uint8)).decode()] = None
    words = np.array(list(vocabulary), dtype=object)
    while True:
        rows = words[_zipf(rng, WORDS, 12 * _BLOCK_LINES)].reshape(-1, 12).tolist()
        yield "".join(" ".join(row) + "\n" for row in rows)


def _app(rng: np.random.Generator) -> Iterator[str]:
    moment = 0
    while True:
        tenants = _zipf(rng, TENANTS, _BLOCK_LINES).tolist()
        lines = []
        for tenant, n in zip(tenants, rng.integers(2**48, size=_BLOCK_LINES).tolist(), strict=True):
            moment += n % 50
            hour, minute, second = moment // 3_600_000 % 24, moment // 60_000 % 60, moment % 60_000 / 1000
            lines.append(
                f"2024-05-01T{hour:02}:{minute:02}:{second:06.3f}Z {_LEVELS[n >> 8 & 7]} "
                f"worker-{n >> 12 & 15} tenant-{tenant} {n % 1999}ms "
                f"request {n:012x} finished after {n >> 16 & 7} queries\n"
            )
        yield "".join(lines)


def _distinct(rng: np.random.Generator) -> Iterator[str]:
    while True:
        keys = rng.bytes(48 * _BLOCK_LINES).hex()
        yield "".join(f"{keys[at : at + 32]} {keys[at + 32 : at + 96]}\n" for at in range(0, len(keys), 96))


def blocks(kind: str, size: int, seed: int = 1) -> Iterator[bytes]:
    """Whole lines, `size` bytes in all or a little less."""
    kinds = {"log": _log, "words": _words, "app": _app, "distinct": _distinct}
    for text in kinds[kind](np.random.default_rng(seed)):
        block = text.encode()
        if len(block) >= size:
            yield block[: block.rfind(b"\n", 0, size) + 1]
            return
        size -= len(block)
        yield block


def write(path: Path, kind: str, size: int, seed: int = 1) -> Path:
    with open(path, "wb") as file:
        file.writelines(blocks(kind, size, seed))
    return path


def write_small_files(folder: Path, kind: str, count: int, size: int) -> None:
    folder.mkdir()
    text, start = b"".join(blocks(kind, count * (size + 400))), 0
    for number in range(count):
        stop = text.index(b"\n", start + size) + 1
        (folder / f"{number:05}.txt").write_bytes(text[start:stop])
        start = stop
