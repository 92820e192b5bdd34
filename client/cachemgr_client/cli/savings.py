"""`cachemgr savings`: what the cache saved, or cost."""

import math
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from cachemgr.errors import InputError
from cachemgr_client.cli.options import Dir, Json, Remote, Server, Token, apply_flags
from cachemgr_client.cli.output import print_json, print_table, tell
from cachemgr_client.cli.runs import JobFilter, WriterFilter
from cachemgr_client.printable import printable
from cachemgr_estimator.units import format_duration

Row = dict[str, Any]

_LISTED = 15
_GROUPS = ("job", "operation", "day")
_CSV_COLUMNS = (
    "runs",
    "saved_seconds",
    "avoided_seconds",
    "overhead_seconds",
    "money",
    "evicted_seconds",
    "splits_exact",
    "splits_subset",
    "splits_computed",
    "splits",
)


def _start(text: str) -> float:
    from cachemgr.history.selection import start_of

    try:
        return start_of(text)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


def _price(text: str) -> float:
    try:
        price = float(text.strip("$€£¥ "))
    except ValueError:
        price = math.nan
    if not 0 < price < math.inf:
        raise typer.BadParameter(f"the price must be a number of more than 0, such as 0.05, not {text!r}")
    return price


Since = Annotated[
    float | None, typer.Option(parser=_start, metavar="TIME", help="Only runs since: 7d, 2024-05-01.")
]


def register(app: typer.Typer) -> None:
    app.command()(savings)


def savings(
    since: Since = None,
    price: Annotated[
        float | None, typer.Option(parser=_price, metavar="AMOUNT", help="The price of a core-hour.")
    ] = None,
    job: JobFilter = None,
    writer: WriterFilter = None,
    json: Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    dir: Dir = None,
    remote: Remote = False,
    server: Server = None,
    token: Token = None,
) -> None:
    """Show the compute time that the cache saved, less what it cost."""
    from cachemgr.history.savings import savings_report
    from cachemgr.history.selection import RunSelection
    from cachemgr_client.cli.caches import open_local, open_server

    if json and csv:
        raise typer.BadParameter("give either --json or --csv")
    settings = apply_flags(dir=dir, server=server, token=token)
    if remote:
        answer = open_server(settings).savings(job=job, writer=writer, since=since, price=price)
    else:
        answer = savings_report(open_local(settings).history.catalog, RunSelection(job, writer, since), price)
    if json:
        print_json(answer)
    elif csv:
        _print_csv(answer)
    elif answer["runs"]:
        _print_summary(answer)
        _print_tables(answer)
    else:
        narrowed = any(given is not None for given in (since, job, writer))
        print("No recorded run matches." if narrowed else "No run has used this cache yet.")
    if answer["unreadable"]:
        tell(f"Runs left out because their figures are impossible: {answer['unreadable']:,}")


def _named(answer: Row, group: str) -> list[tuple[str, Row]]:
    from cachemgr.history.savings import NOTHING_REUSED

    unnamed = NOTHING_REUSED if group == "operation" else ""
    return [(name or unnamed, row) for name, row in answer[f"by_{group}"].items()]


def _print_summary(answer: Row) -> None:
    def amount(seconds: float, money: float | None) -> str:
        worth = "" if money is None else f" (worth {_money(abs(money))})"
        return f"{format_duration(abs(seconds))} of compute{worth}"

    runs = f"{answer['runs']:,} {'run' if answer['runs'] == 1 else 'runs'}"
    verb = "Saved" if answer["saved_seconds"] >= 0 else "Lost"
    avoided, overhead = (format_duration(answer[key]) for key in ("avoided_seconds", "overhead_seconds"))
    print(f"{verb} {amount(answer['saved_seconds'], answer['money'])} in {runs}")
    print(f"  {avoided} avoided, less {overhead} that the cache cost")
    if answer["miss_rate"] is not None:
        print("  splits: {} exact, {} subset, {} missed".format(*_rates(answer)))
    if answer["evicted_seconds"]:
        lost = amount(answer["evicted_seconds"], answer["evicted_money"])
        print(f"  lost to eviction, which a larger cache would gain: {lost}")


def _print_tables(answer: Row) -> None:
    for group in _GROUPS:
        rows = _named(answer, group)
        # The ends of a list by saving are its greatest gains and its losses.
        shown = rows if len(rows) <= _LISTED else rows[: _LISTED - 5] + rows[-5:]
        shown = rows[-_LISTED:] if group == "day" else shown
        header = ["Day (UTC)" if group == "day" else group.title(), "Runs", "Saved"]
        header += ["Money"] * (answer["price"] is not None) + ["Avoided", "Cache's cost"]
        header += ["Exact", "Subset", "Missed", "Lost to eviction"] * (group != "operation")
        print()
        print_table(header, ([name, *_cells(row)] for name, row in shown))
        if len(shown) < len(rows):
            print(f"{len(rows) - len(shown):,} more are in --csv and --json")
    if answer["misses"]:
        print()
        print_table(
            ["Reason for a miss", "Runs", "Splits"],
            ([kind, row["runs"], row["splits"] or "-"] for kind, row in answer["misses"].items()),
        )


def _cells(row: Row) -> list[str]:
    cells = [f"{row['runs']:,}", format_duration(row["saved_seconds"])]
    cells += [] if row["money"] is None else [_money(row["money"])]
    cells += [_time(row["avoided_seconds"]), _time(row["overhead_seconds"])]
    return [*cells, *_rates(row), _time(row["evicted_seconds"])] if "miss_rate" in row else cells


def _time(seconds: float) -> str:
    return format_duration(seconds) if seconds else "-"


def _rates(row: Row) -> list[str]:
    from cachemgr.history.savings import format_share

    rates = (row["exact_rate"], row["subset_rate"], row["miss_rate"])
    return ["-" if rate is None else format_share(rate) for rate in rates]


def _money(amount: float) -> str:
    """With cents, or with as many places as show two digits."""
    places = 1 - math.floor(math.log10(abs(amount))) if amount else 0
    return f"{amount:,.{min(max(places, 2), 8)}f}"


def _print_csv(answer: Row) -> None:
    import csv

    groups: dict[str, Iterable[tuple[str, Row]]] = {"total": [("", answer)]}
    groups |= {group: _named(answer, group) for group in _GROUPS} | {"miss": answer["misses"].items()}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["group", "name", *_CSV_COLUMNS])
    for group, rows in groups.items():
        writer.writerows([group, _as_text(name), *map(row.get, _CSV_COLUMNS)] for name, row in rows)


def _as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    name = printable(name)
    return "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
