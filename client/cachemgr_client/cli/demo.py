"""`demo`: a word count, run cold, unchanged, after an append and after an edit."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from cachemgr.errors import CacheError, InputError
from cachemgr_client.cli.options import Json
from cachemgr_client.cli.output import print_json, print_table, tell
from cachemgr_estimator.units import format_duration, format_size

_SPLITS = 40
_LIBRARY_BYTES = 30 * 10**6
_APPENDED = "a line that was appended for the demo\n" * 100


def words(line: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", line.lower())


def by_count(pair: tuple[str, int]) -> tuple[int, str]:
    return pair[1], pair[0]


def by_letters_used(pair: tuple[str, int]) -> tuple[int, str]:
    return pair[1] * len(pair[0]), pair[0]


def demo(
    files: Annotated[
        list[str] | None, typer.Argument(help="Text files. Default: Python's standard library.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Count words cold, unchanged, after an append and after an edit. Works on a temporary copy."""
    import tempfile

    from cachemgr_client.settings import configure

    with tempfile.TemporaryDirectory(prefix="cachemgr-demo-") as folder:
        text = os.path.join(folder, "text.txt")
        _gather(files or [], text)
        what = ", ".join(files) if files else "Python's standard library"
        tell(f"Counting the words in a copy of {what} ({format_size(os.path.getsize(text))})")
        with configure(dir=os.path.join(folder, "cache"), server=None, policy="auto", job="demo", ttl=None):
            rows = list(_runs(text))
    if as_json:
        print_json(rows)
        return
    print_table(["run", "time", "uncached", "splits reused", "result"], map(_cells, rows))
    print("\nThe commonest words:", ", ".join(f"{word!r} {count:,}" for word, count in rows[0]["top"][:5]))


def _gather(files: list[str], copy: str) -> None:
    """The files' lines in one file, so that appending to it leaves the originals alone."""
    import sysconfig
    from pathlib import Path

    from cachemgr_client.api.readers import read_text
    from cachemgr_client.settings import configure

    if files:
        with configure(policy="off"):
            read_text(files, errors="replace").write_text(copy)
        return
    library = Path(sysconfig.get_path("stdlib"))
    folders = [path for path in library.iterdir() if path.is_dir() and not path.name.endswith("-packages")]
    with open(copy, "wb") as file:
        for path in [*sorted(library.glob("*.py")), *sorted(p for f in folders for p in f.rglob("*.py"))]:
            if file.tell() < _LIBRARY_BYTES:
                file.write(path.read_bytes())
        if not file.tell():
            raise InputError("this Python has no library sources: give the demo some text files")


def _runs(text: str) -> Iterator[dict[str, Any]]:
    from cachemgr_client.api.readers import read_text

    split_size = max(1000, os.path.getsize(text) // _SPLITS)
    counts = read_text(text, errors="replace", split_size=split_size).flat_map(words).count_by_value()
    yield _checked("cold", counts.top(10, key=by_count).collect)
    yield _checked("unchanged", counts.top(10, key=by_count).collect)
    with open(text, "a", encoding="utf-8") as file:
        file.write(_APPENDED)
    yield _checked("after an append", counts.top(10, key=by_count).collect)
    yield _checked("after an edit of the last step", counts.top(10, key=by_letters_used).collect)


def _checked(name: str, action: Callable[[], list[Any]]) -> dict[str, Any]:
    from cachemgr_client.latest import last_report
    from cachemgr_client.settings import configure

    top, report = action(), last_report()
    with configure(policy="off"):
        expected, uncached = action(), last_report()
    assert report and uncached
    if top != expected:
        raise CacheError(f"the run {name} differs from an uncached one: {top} against {expected}")
    reused = report.splits_exact + report.splits_subset
    return {
        "run": name,
        "seconds": report.seconds,
        "uncached_seconds": uncached.seconds,
        "splits_reused": reused,
        "splits": reused + report.splits_computed,
        "top": top,
    }


def _cells(row: dict[str, Any]) -> list[str]:
    times = map(format_duration, (row["seconds"], row["uncached_seconds"]))
    return [row["run"], *times, f"{row['splits_reused']} of {row['splits']}", "same as uncached"]


def register(app: typer.Typer) -> None:
    app.command()(demo)
