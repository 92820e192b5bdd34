"""The work that `cache-v1-stages.tar.gz` holds: what `stored_jobs.py` leaves out of the first release.

Its functions are versioned, so their keys hold on any Python. The archive never changes. It was made by
running this file under commit 01042b6: `python stored_stages.py cache-v1-stages.tar.gz`.
"""

import dataclasses
import operator
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path
from unittest import mock

import cachemgr_client as cm

LINES = [f"{n * n % 13} {n}" for n in range(100)]
MORE_LINES = [f"{n % 5} {n}" for n in range(1000, 1010)]
SPLIT_BYTES = 120


@dataclasses.dataclass(frozen=True)
class Reading:
    sensor: int
    value: int


def fields(line):
    return tuple(map(int, line.split()))


def total(group):
    return group[0], sum(group[1])


def spelled(pair):
    return f"{pair[0]}={pair[1]}"


def first(pair):
    return pair[0]


@cm.op(name="stages.reading", version="1")
def reading(line):
    os.write(2, b"<<reading>>")
    return Reading(*fields(line))


def padded(line):
    """12 MB in all, which is more than one partition holds, and next to nothing once it is compressed."""
    return line, "x" * 10**6


def length(pair):
    return pair[0], len(pair[1])


def with_unit(line):
    return line + Path("unit.txt").read_text()


def price(text, currency="EUR"):
    return {"text": text, "price": len(text) / 4, "currency": currency}


def head(path):
    return path.read_text()[:4]


def parsed(lines):
    return map(fields, lines)


def evens(pairs):
    return [pair for pair in pairs if pair[1] % 2 == 0]


def versioned(name, function, decorate=cm.op, **options):
    """Each call writes the mark `name`."""

    def counted(*arguments, **keywords):
        os.write(2, f"<<{name}>>".encode())
        return function(*arguments, **keywords)

    return decorate(counted, name=f"stages.{name}", version="1", ignore=["function"], **options)


def lines():
    return cm.read_text("lines.txt", split_size=SPLIT_BYTES)


def pairs():
    return lines().map(versioned("fields", fields))


def kept_in_the_middle():
    return lines().map(versioned("paid", fields, keep=True))


def after_each_shuffle(suffix, **options):
    shuffled = {
        "group": (pairs().group_by_key(), total),
        "distinct": (pairs().distinct(versioned("key", first)), spelled),
        "sort": (pairs().sort_by(reverse=True), spelled),
        "reduce": (pairs().reduce_by_key(versioned("add", operator.add)), spelled),
    }
    return {
        f"{name}{suffix}": dataset.map(versioned(f"after {name}{suffix}", function, **options))
        for name, (dataset, function) in shuffled.items()
    }


def jobs():
    wide = (
        cm.read_text("few-*.txt")
        .map(versioned("padded", padded))
        .reduce_by_key(versioned("join", operator.add))
    )
    return {
        **after_each_shuffle(""),
        **after_each_shuffle(", kept", keep=True),
        "dataclass": lines().map(reading),
        "bundles": lines().map(versioned("bundled", fields)),
        "divided": wide.map(versioned("length", length, keep=True)),
        "side input": lines().map(versioned("with unit", with_unit)),
        "kept in the middle": kept_in_the_middle().map(versioned("spelled", spelled)),
    }


def calls():
    priced = versioned("price", price, cm.cached, keep=True)
    return {
        "cached": [priced("tea"), priced("café", currency="CHF"), priced(("a", 1, None))],
        "cached path": versioned("head", head, cm.cached, keep=True)(Path("side.txt")),
        "cached in a job": cm.read_text("side.txt").map(versioned("caller", priced)).collect(),
        "wrap": cm.wrap(versioned("parsed", parsed), versioned("evens", evens))(LINES[:20]),
    }


def write_inputs():
    """In the current directory."""
    Path("lines.txt").write_text("".join(f"{line}\n" for line in LINES))
    for half in (0, 1):
        Path(f"few-{half}.txt").write_text("".join(f"{line}\n" for line in LINES[6 * half : 6 * half + 6]))
    Path("unit.txt").write_text(" kg")
    Path("side.txt").write_text("milk\nbread\n")


def run_all(policy="always"):
    with cm.configure(policy=policy, workers=1, job="stages"):
        return {name: job.collect() for name, job in jobs().items()} | calls()


def expected():
    records, groups = list(map(fields, LINES)), {}
    for key, value in records:
        groups.setdefault(key, []).append(value)
    shuffled = {
        "group": list(map(total, groups.items())),
        "distinct": [spelled((key, values[0])) for key, values in groups.items()],
        "sort": list(map(spelled, sorted(records, reverse=True))),
        "reduce": [spelled(total(group)) for group in groups.items()],
    }
    return {
        **shuffled,
        **{f"{name}, kept": records for name, records in shuffled.items()},
        "dataclass": [Reading(*record) for record in records],
        "bundles": records,
        "divided": [(line, 10**6) for line in LINES[:12]],
        "side input": [f"{line} kg" for line in LINES],
        "kept in the middle": list(map(spelled, records)),
        "cached": [price("tea"), price("café", "CHF"), price(("a", 1, None))],
        "cached path": "milk",
        "cached in a job": [price("milk"), price("bread")],
        "wrap": evens(records[:20]),
    }


def wrong_answers(answers):
    """The names of those that are not the plain loop's. The order after `reduce_by_key` is unspecified."""
    unordered = ("reduce", "reduce, kept", "divided")
    return [
        name
        for name, right in expected().items()
        if (sorted(answers[name]) != sorted(right) if name in unordered else answers[name] != right)
    ]


if __name__ == "__main__":
    archive = os.path.abspath(sys.argv[1]).removesuffix(".tar.gz")
    # A bundle holds 4 MiB after compression. Its size is in no key, so smaller ones keep the archive small.
    small_bundles = mock.patch("cachemgr_client.runner.bundles._BUNDLE_BYTES", 100)
    nameless = mock.patch("os.uname", return_value=os.uname_result(["Linux", "host", "", "", ""]))
    with tempfile.TemporaryDirectory() as folder, nameless:
        os.chdir(folder)
        cm.configure(dir="cache")
        write_inputs()
        with small_bundles, cm.configure(policy="always", workers=1, job="stages"):
            for name in ("bundles", "divided"):
                jobs()[name].collect()
        assert wrong_answers(run_all()) == []
        for memo in Path("cache").glob("*/memo.sqlite*"):
            memo.unlink()
        for database in Path("cache").glob("*/*.sqlite"):
            sqlite3.connect(database).execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.make_archive(archive, "gztar", "cache", owner="root", group="root")
