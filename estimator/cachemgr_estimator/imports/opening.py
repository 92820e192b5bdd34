"""From the paths that were given to the bytes and lines of each file, however it was packed."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cachemgr_estimator.imports.records import Unreadable

AnyPath = str | os.PathLike[str]
File = Path | zipfile.Path

_MAX_LINE = 64 * 2**20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ROLLED = re.compile(r"(?:events_(\d+)|appstatus)_([^.]+).*")
_APPLICATION = re.compile(r"(application_|app-|local-)\d{10}|spark-[0-9a-f]{32}")


def _open_zstd(file: Any) -> Any:
    from xopen import xopen

    return xopen(file, "rb", format="zst", threads=0)


# By their first bytes: a rotated log is often called jobsummary.log.gz.1, and a download unpacked unasked.
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
}


def logs_in(paths: Iterable[AnyPath]) -> list[list[File]]:
    """Each log as its files in order: one, but for a Spark log that was rolled over."""
    logs: list[list[File]] = []
    rolled: dict[tuple[str, str], dict[int, File]] = {}
    for file in (file for path in paths for file in _files(Path(path))):
        if not (part := _rolled(file)):
            logs.append([file])
        elif part[1]:
            rolled.setdefault((str(file.parent), part[2]), {})[int(part[1])] = file
    return logs + [[parts[number] for number in sorted(parts)] for parts in rolled.values()]


def has_all_parts(log: list[File]) -> bool:
    """Spark's history server may have compacted a rolled log, which drops the tasks of finished jobs."""
    parts = list(map(_rolled, log))
    numbers = [int(part[1]) for part in parts if part and not part[0].endswith(".compact")]
    return not any(parts) or numbers == list(range(1, len(log) + 1))


def _rolled(file: File) -> re.Match[str] | None:
    """The number and the application of a part of a Spark log. Its empty marker file has no number."""
    part = _ROLLED.fullmatch(file.name)
    return (
        part
        if part and (_APPLICATION.match(part[2]) or Path(str(file)).parent.name.startswith("eventlog_v2_"))
        else None
    )


def _files(path: File) -> Iterator[File]:
    if isinstance(path, Path) and path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        path = zipfile.Path(path)
    elif not path.is_dir():
        yield path
        return
    children: list[File] = list(path.iterdir())
    for child in sorted(children, key=lambda child: child.name):
        is_loop = isinstance(child, Path) and child.is_symlink() and child.is_dir()
        if not (is_loop or child.name.startswith(".") or child.name.endswith("_conf.xml")):
            yield from _files(child)


@contextmanager
def unpacked(path: File, damage: list[Unreadable]) -> Iterator[io.BufferedReader]:
    """A file that cannot be opened raises OSError. What was read before any damage still counts."""
    with ExitStack() as opened:
        plain: Any = opened.enter_context(path.open("rb")) if isinstance(path, Path) else None
        try:
            plain = plain or opened.enter_context(path.open("rb"))
            start = plain.peek(8)
            if opener := next(
                (opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None
            ):
                plain = opened.enter_context(opener(plain))
            plain.peek(1)
        except Exception as error:  # each decompressor has errors of its own
            damage.append(_damaged(path, 1, error))
            plain = io.BufferedReader(io.BytesIO())
        yield plain


def lines_of(path: File, plain: io.BufferedReader, encoding: str, damage: list[Unreadable]) -> Iterator[str]:
    """PowerShell and Excel's "Unicode text" write UTF-16, and mark it."""
    number = 0
    try:
        is_marked = encoding == "utf-8" and plain.peek(2).startswith(_UTF16_MARKS)
        with io.TextIOWrapper(plain, "utf-16" if is_marked else encoding, errors="replace") as text:
            while line := text.readline(_MAX_LINE):
                if len(line) == _MAX_LINE:
                    raise ValueError("a line is longer than 64 MiB, the limit")
                number += 1
                yield line.removeprefix("\ufeff")
    except Exception as error:
        damage.append(_damaged(path, number + 1, error))


def _damaged(path: File, line: int, error: Exception) -> Unreadable:
    return Unreadable(str(path), line, f"the rest of the file cannot be read: {error}")
