"""`demo`: a job with a slow step, run again after each of several changes."""

import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from cachemgr.errors import CacheError, InputError
from cachemgr_client.cli.options import Json
from cachemgr_client.cli.output import print_json, print_table, tell
from cachemgr_estimator.units import format_duration

_ROWS, _CORRECTED = 1000, 10
_CALL_SECONDS = 0.001
_OPINIONS = ("good value", "arrived late", "not as pictured", "good and sturdy", "broke in a week")


def rate(calls: str, text: str) -> tuple[str, int]:
    """It stands for a model. It counts its calls in a file, so the demo need not take the report's word."""
    with open(calls, "ab") as log:
        log.write(b".")
    time.sleep(_CALL_SECONDS)
    return text, 5 if "good" in text else 1


def stars(rated: tuple[str, int]) -> str:
    return f"{rated[0]}: {rated[1]} of 5"


def mood(rated: tuple[str, int]) -> str:
    return f"{rated[0]}: {'happy' if rated[1] > 3 else 'unhappy'}"


def demo(
    files: Annotated[
        list[str] | None,
        typer.Argument(help=f"Text files, whose first {_ROWS:,} lines are used. Default: made-up reviews."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show that 10 changed rows cost 10 calls of a slow step. Works in a temporary folder."""
    import tempfile

    from cachemgr_client.settings import configure

    texts = _first_lines(files) if files else [f"order {n}, {_OPINIONS[n % 5]}" for n in range(_ROWS)]
    tell(f"Rating {len(texts):,} texts with a step that takes {format_duration(_CALL_SECONDS)} for each")
    with (
        tempfile.TemporaryDirectory(prefix="cachemgr-demo-") as folder,
        configure(dir=Path(folder, "cache"), server=None, policy="auto", job="demo", ttl=None),
    ):
        rows = list(_runs(Path(folder), texts))
    if as_json:
        print_json(rows)
    else:
        print_table(["run", "calls", "time", "uncached", "result"], map(_cells, rows))


def _first_lines(files: list[str]) -> list[str]:
    from cachemgr_client.api.readers import read_text
    from cachemgr_client.settings import configure

    with configure(policy="off"):
        lines = read_text(files, errors="replace").filter(str.strip).take(_ROWS)
    if not lines:
        raise InputError(f"there is no text in {', '.join(files)}")
    return lines


def _runs(folder: Path, texts: list[str]) -> Iterator[dict[str, Any]]:
    from cachemgr_client.api.readers import read_text

    reviews, calls = folder / "reviews.txt", folder / "calls.log"
    calls.touch()
    rated = read_text(reviews).map(functools.partial(rate, str(calls)))
    changed = range(0, len(texts), max(1, len(texts) // _CORRECTED))[:_CORRECTED]
    corrected = [
        f"{text} (row {at}: good after all)" if at in changed else text for at, text in enumerate(texts)
    ]
    story = [
        ("first", texts, stars),
        ("unchanged", texts, stars),
        (f"{len(changed)} {'row' if len(changed) == 1 else 'rows'} corrected", corrected, stars),
        ("rows reordered", corrected[::-1], stars),
        ("next step edited", corrected[::-1], mood),
    ]
    for name, lines, last_step in story:
        reviews.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        yield {"run": name, **_checked(name, rated.map(last_step).collect, calls)}


def _checked(name: str, action: Callable[[], list[str]], calls: Path) -> dict[str, Any]:
    from cachemgr_client.settings import configure

    result, made, seconds = _measured(action, calls)
    with configure(policy="off"):
        expected, _, uncached_seconds = _measured(action, calls)
    if result != expected:
        raise CacheError(f"the result of the run {name!r} differs from that of an uncached run")
    return {"records": len(result), "calls": made, "seconds": seconds, "uncached_seconds": uncached_seconds}


def _measured(action: Callable[[], list[str]], calls: Path) -> tuple[list[str], int, float]:
    before, began = calls.stat().st_size, time.perf_counter()
    result = action()
    return result, calls.stat().st_size - before, time.perf_counter() - began


def _cells(row: dict[str, Any]) -> list[str]:
    times = map(format_duration, (row["seconds"], row["uncached_seconds"]))
    return [row["run"], f"{row['calls']:,}", *times, "same as uncached"]


def register(app: typer.Typer) -> None:
    app.command()(demo)
