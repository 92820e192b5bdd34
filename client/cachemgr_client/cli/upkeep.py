"""`stats`, `ls`, `rm`, `prune` and `verify`: looking after a cache."""

import re
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cachemgr.errors import InputError
from cachemgr_client.cli.options import Dir, Json, MaxSize, Remote, Server, Token, apply_flags
from cachemgr_client.cli.output import print_json, print_table, tell
from cachemgr_client.printable import printable
from cachemgr_estimator.units import format_duration, format_size, parse_duration

if TYPE_CHECKING:
    from cachemgr.cache import ManagedCache
    from cachemgr.item import Item
    from cachemgr.upkeep import Selection

Keys = Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help="Keys, or their first digits.")]
Job = Annotated[str | None, typer.Option("--job", help="Only items that this job stored.")]
Step = Annotated[str | None, typer.Option("--operation", "--op", help="Only items computed through it.")]
Writer = Annotated[str | None, typer.Option("--writer", help="Only items of this writer.")]
Age = Annotated[str | None, typer.Option("--older-than", metavar="TIME", help="Only items this old, as 7d.")]
_LISTED = 100
# The totals are at hand, but the shares of jobs and writers take a pass over every item.
_MOST_ITEMISED = 50_000


def register(app: typer.Typer) -> None:
    for command in (stats, ls, rm, prune, verify):
        app.command()(command)


def _open(remote: bool, **flags: Any) -> "ManagedCache":
    from cachemgr_client.cli.caches import open_cache

    return open_cache(apply_flags(**flags), remote)


def _selections(
    keys: list[str] | None, job: str | None, operation: str | None, writer: str | None, age: str | None
) -> list["Selection"]:
    from cachemgr.upkeep import Selection

    for key in keys or ():
        if not re.fullmatch("[0-9a-fA-F]{1,64}", key):
            raise typer.BadParameter(f"{key!r} is not a key: a key is up to 64 hexadecimal digits")
    try:
        before = None if age is None else time.time() - parse_duration(age)
    except ValueError as error:
        raise typer.BadParameter(f"--older-than: {error}") from None
    return [Selection(job, operation, writer, before, key.lower() or None) for key in keys or [""]]


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def stats(
    writer: Writer = None,
    as_json: Json = False,
    remote: Remote = False,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """Show how much the cache holds, by job and by writer."""
    from cachemgr.items.filing import stored_size
    from cachemgr.upkeep import Selection

    settings = apply_flags(dir=directory, server=server, token=token)
    cache = _open(remote)
    totals: dict[str, Any] = dict(vars(cache.stats()))
    groups: dict[str, dict[str, dict[str, float]]] = {"job": {}, "writer": {}}
    itemised = writer is not None or totals["items"] <= _MOST_ITEMISED
    for item in cache.items(Selection(writer=writer)) if itemised else ():
        taken = stored_size(item)
        for kind, group in groups.items():
            sums = group.setdefault(getattr(item, kind), {"items": 0, "bytes": 0, "seconds": 0.0})
            sums["items"] += 1
            sums["bytes"] += taken
            sums["seconds"] += item.seconds
    if writer is not None:
        totals |= {name: groups["writer"].get(writer, {}).get(name, 0) for name in ("items", "bytes")}
        totals["bookkeeping"] = 0
    place = "the server" if remote else settings.dir
    if as_json:
        where = {} if remote else {"dir": place}
        shares = {"jobs": groups["job"], "writers": groups["writer"]} if itemised else {}
        return print_json(totals | where | shares)
    size = f"{format_size(totals['bytes'])} of {format_size(totals['max_size'])}"
    print(printable(f"{_counted(totals['items'], 'item')}, {size}, {'on' if remote else 'in'} {place}"))
    if totals["bookkeeping"]:
        print(f"Indexes, history and folders take {format_size(totals['bookkeeping'])} of that.")
    for kind, group in groups.items():
        if any(group):
            largest = sorted(group.items(), key=lambda pair: -pair[1]["bytes"])[:_LISTED]
            print()
            print_table(
                [kind, "items", "size"],
                ([name or "-", f"{sums['items']:,}", format_size(sums["bytes"])] for name, sums in largest),
            )


def ls(
    keys: Keys = None,
    job: Job = None,
    operation: Step = None,
    writer: Writer = None,
    older_than: Age = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"How many to list: {_LISTED}, or with --json all.")
    ] = None,
    as_json: Json = False,
    remote: Remote = False,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """List items, newest first. Results that are stored record by record show as packs of rows."""
    selections = _selections(keys, job, operation, writer, older_than)
    cache = _open(remote, dir=directory, server=server, token=token)
    found = {item.key: item for selection in selections for item in cache.items(selection)}
    items = sorted(found.values(), key=lambda item: -item.created)[: limit if as_json else limit or _LISTED]
    if as_json:
        return print_json(list(map(_described, items)))
    if not items:
        return tell("No items.")
    header = ["key", "job", "operations", "size", "cost", "age", "expires", "writer"]
    width = len(header) if any(item.writer for item in items) else -1
    print_table(header[:width], [_row(item)[:width] for item in items])
    if len(items) < len(found):
        tell(f"These are the newest {len(items):,} of {len(found):,} items: pass --limit for more.")


def _names(item: "Item") -> list[str]:
    return list(item.labels) or [operation.name for operation in item.description.operations]


def _described(item: "Item") -> dict[str, Any]:
    from cachemgr.rows.pack_item import pack_facts

    pack = pack_facts(item)
    shown = ("key", "job", "writer", "size", "seconds", "created", "expires", "keep", "hosts")
    return {name: getattr(item, name) for name in shown} | {
        "origin": item.description.origin,
        "operations": _names(item),
        "side_inputs": [side.name for side in (pack.group.terms if pack else item).side_inputs],
        "rows": pack.rows if pack and not pack.group.forgets else None,
    }


def _remark(item: "Item") -> str:
    from cachemgr.rows.pack_item import pack_facts

    pack = pack_facts(item)
    if pack and pack.group.forgets:
        return f" ({_counted(pack.rows, 'row')} forgotten)"
    remarks = ([_counted(pack.rows, "row")] if pack else []) + (["kept"] if item.keep else [])
    return f" ({', '.join(remarks)})" if remarks else ""


def _row(item: "Item") -> list[str]:
    now = time.time()
    expires = "-" if item.expires is None else f"in {format_duration(item.expires - now)}"
    return [
        item.key[:12],
        item.job,
        " > ".join(_names(item)) + _remark(item),
        format_size(item.size),
        format_duration(item.seconds),
        format_duration(now - item.created),
        expires,
        item.writer,
    ]


def rm(
    keys: Keys = None,
    job: Job = None,
    operation: Step = None,
    writer: Writer = None,
    older_than: Age = None,
    everything: Annotated[bool, typer.Option("--all", help="Every item.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    as_json: Json = False,
    remote: Remote = False,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """Remove the items that meet every condition given, kept ones too. Run history stays."""
    from cachemgr.items.filing import stored_size

    if not (keys or everything) and {job, operation, writer, older_than} == {None}:
        raise typer.BadParameter("give keys, --job, --operation, --writer, --older-than, or --all")
    if server is not None and not remote:
        raise typer.BadParameter("add --remote to remove from that server, or leave --server out")
    selections = _selections(keys, job, operation, writer, older_than)
    cache = _open(remote, dir=directory, server=server, token=token)
    sizes: dict[str, int] = {}
    for selection in selections:
        found = {item.key: stored_size(item) for item in cache.items(selection)}
        if selection.key and len(found) > 1:
            raise InputError(f"the keys of {len(found):,} items start with {selection.key}: give more of it")
        sizes |= found
    removed, size = len(sizes) if dry_run else cache.remove([*sizes]), sum(sizes.values())
    if as_json:
        print_json({"removed": removed, "bytes": size, "dry_run": dry_run})
    else:
        print(f"{'Would remove' if dry_run else 'Removed'} {_counted(removed, 'item')}, {format_size(size)}.")


def prune(
    max_size: MaxSize = None,
    as_json: Json = False,
    remote: Remote = False,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """Remove expired items and what killed writers left, and evict down to the size limit."""
    if remote and max_size is not None:
        raise typer.BadParameter("a server prunes to its own limit, which `serve --max-size` sets")
    pruned = _open(remote, dir=directory, server=server, token=token, max_size=max_size).prune()
    if as_json:
        return print_json(vars(pruned))
    print(
        f"Freed {format_size(pruned.freed_bytes)}: {pruned.expired:,} expired, {pruned.evicted:,} evicted, "
        f"{_counted(pruned.orphans, 'leftover file')}."
    )


def verify(
    repair: Annotated[bool, typer.Option("--repair", help="Remove the damaged items.")] = False,
    as_json: Json = False,
    remote: Remote = False,
    directory: Dir = None,
    server: Server = None,
    token: Token = None,
) -> None:
    """Check every item's bytes. The exit status is 1 while a damaged one remains."""
    verified = _open(remote, dir=directory, server=server, token=token).verify(repair)
    if as_json:
        print_json(vars(verified))
    else:
        for key in verified.damaged:
            print(printable(f"{'removed' if repair else 'damaged'}  {key}"))
        print(f"Checked {_counted(verified.items, 'item')}: {len(verified.damaged) or 'none'} damaged.")
    if verified.damaged and not repair:
        tell("Jobs recompute damaged items. Pass --repair to remove them now.")
        raise typer.Exit(1)
