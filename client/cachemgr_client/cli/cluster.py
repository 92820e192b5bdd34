"""`cachemgr cadence` and `cachemgr slots`: whether a looping job keeps up, and how to divide a cluster."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cachemgr.errors import InputError
from cachemgr_client.cli.estimate import parse_share
from cachemgr_client.cli.history import Encoding, read_files
from cachemgr_client.cli.options import Dir, Json, Remote, Server, Token, apply_flags
from cachemgr_client.cli.output import print_json, print_table, tell
from cachemgr_estimator.units import format_duration

if TYPE_CHECKING:
    from cachemgr_estimator.cadence import Cadence
    from cachemgr_estimator.slots import SlotSplit

Cached = Annotated[
    float, typer.Option(parser=parse_share, metavar="SHARE", help="The share of work cached in the what-if.")
]


class Period(StrEnum):
    hour = "hour"
    day = "day"
    week = "week"
    month = "month"


def register(app: typer.Typer) -> None:
    app.command()(cadence)
    app.command()(slots)


def cadence(
    job: Annotated[str | None, typer.Option(metavar="NAME", help="A looping job in the history.")] = None,
    stable: Annotated[
        list[str] | None,
        typer.Option(metavar="DELAY=RUNTIME", help="A delay, and the runtime it settled at, delay included."),
    ] = None,
    cached: Cached = 0.5,
    json: Json = False,
    dir: Dir = None,
    remote: Remote = False,
    server: Server = None,
    token: Token = None,
) -> None:
    """Find the runtime that a looping job settles at, and its headroom."""
    from cachemgr import forecasts
    from cachemgr_client.cli.caches import open_cache
    from cachemgr_estimator import cadence_from_delays

    if job is not None and not stable:
        cache = open_cache(apply_flags(dir=dir, server=server, token=token), remote)
        fit, uncached = forecasts.recorded_cadence(cache, job)
    elif job is None and stable and len(stable) > 1:
        try:
            fit, uncached = cadence_from_delays(map(_experiment, stable)), None
        except (ValueError, OverflowError) as error:
            raise typer.BadParameter(str(error), param_hint="--stable") from None
    else:
        raise typer.BadParameter("give either --job NAME, or --stable DELAY=RUNTIME twice or more")
    if json:
        others = {
            "uncached": _cadence_fields(uncached or fit),
            "cached": {"share": cached} | _cadence_fields(fit.with_cached(cached)),
        }
        about = {"points": fit.points, "left_out": fit.left_out, "served_by_cache": uncached is not None}
        print_json(_cadence_fields(fit) | others | about | {"warnings": fit.warnings})
    else:
        columns = (
            {"Uncached": uncached, "As recorded, with the cache": fit} if uncached else {"Uncached": fit}
        )
        columns[f"{cached:.0%} {'more cached' if uncached else 'cached'}"] = fit.with_cached(cached)
        names = ("Overhead (O)", "Rate (P)", "Stable runtime", "Headroom")
        print_table(["", *columns], zip(names, *map(_cadence_cells, columns.values()), strict=True))
        if fit.rate_interval:
            print(f"\nFrom {fit.points} points ({fit.left_out} left out); 80% intervals in brackets.")
    for warning in fit.warnings:
        tell(warning)


def _experiment(text: str) -> tuple[str, str]:
    if text.count("=") != 1:
        raise ValueError(f"{text!r} is not DELAY=RUNTIME, such as 1h=4h")
    delay, _, runtime = text.partition("=")
    return delay, runtime


def _cadence_fields(fit: "Cadence") -> dict[str, Any]:
    names = ("overhead_seconds", "rate", "stable_seconds", "headroom", "overhead_interval", "rate_interval")
    return {name: getattr(fit, name) for name in names}


def _cadence_cells(fit: "Cadence") -> list[str]:
    def ranged(show: Callable[[float], str], value: float, interval: tuple[float, float] | None) -> str:
        return show(value) + (f" ({show(interval[0])} to {show(interval[1])})" if interval else "")

    return [
        ranged(format_duration, fit.overhead_seconds, fit.overhead_interval),
        ranged("{:.3f}".format, fit.rate, fit.rate_interval),
        "never settles" if fit.stable_seconds is None else format_duration(fit.stable_seconds),
        "no limit" if fit.headroom is None else f"{fit.headroom:.0%} more data" if fit.rate < 1 else "none",
    ]


def slots(
    logs: Annotated[list[Path], typer.Argument(help="Job summary logs, or .jhist files.")],
    by: Annotated[Period, typer.Option(help="The period of each row.")] = Period.day,
    cached: Cached = 0.5,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Advise how to divide a Hadoop cluster's slots between map and reduce tasks."""
    from dataclasses import asdict

    from cachemgr_estimator.slots import slot_split, slot_splits_by

    reading = read_files(logs, encoding)
    total, periods = slot_split(reading.runs), slot_splits_by(by.value, reading.runs)
    if not total.jobs:
        raise InputError("the files hold no readable job summary or job history")
    if json:
        details = {
            "cached": cached,
            "periods": [{"period": name} | _slot_fields(split, cached) for name, split in periods.items()],
            "repeated": reading.repeated,
            "unreadable": len(reading.unreadable),
            "problems": [asdict(record) for record in reading.unreadable],
        }
        print_json(_slot_fields(total, cached) | details)
        return
    if total.map_share is not None:
        print(f"Advised: {total.map_share:.0%} map, {1 - total.map_share:.0%} reduce", end="")
        if total.capacity:
            count = sum(total.capacity)
            maps = min(max(round(total.map_share * count), 1), max(count - 1, 1))
            print(f", or {maps} and {count - maps} of the {count} slots", end="")
            print(f" (now {total.capacity[0]} and {total.capacity[1]})", end="")
        print("\n")
    print_table(
        [
            "Period (UTC)",
            "Jobs",
            "Map slot-s",
            "Reduce slot-s",
            "Map share",
            "Configured",
            f"{cached:.0%} cached",
        ],
        ([name, *_slot_cells(split, cached)] for name, split in (periods | {"all": total}).items()),
    )
    if reading.unreadable or reading.repeated:
        print(f"\nNot counted: {len(reading.unreadable):,} unreadable, {reading.repeated:,} repeated.")


def _slot_fields(split: "SlotSplit", cached: float) -> dict[str, Any]:
    names = ("jobs", "map_slot_seconds", "reduce_slot_seconds", "map_share", "configured_map_share")
    return {name: getattr(split, name) for name in names} | {"cached_map_share": split.map_share_with(cached)}


def _slot_cells(split: "SlotSplit", cached: float) -> list[str]:
    shares = (split.map_share, split.configured_map_share, split.map_share_with(cached))
    counts = (split.jobs, split.map_slot_seconds, split.reduce_slot_seconds)
    return [f"{count:,.0f}" for count in counts] + ["-" if s is None else f"{s:.1%}" for s in shares]
