"""Where splits end, and how few of them an edit changes."""

import hashlib
import os
import random
import re
import time
import zlib
from pathlib import Path

import fsspec
import pytest

import cachemgr_client as cm
from cachemgr.embedded import open_memo
from cachemgr_client.file_digests import SETTLE_SECONDS
from cachemgr_client.sources import TextSource, known_cuts, lines, scan_files, scanning

TEMPLATES = ["GET /index.html 200", "GET /health 200 probe=kube", "POST /login 401 bad password", "job done"]


def varied(count):
    return [f"{n} {hashlib.md5(b'%d' % n).hexdigest()}" for n in range(count)]


def templated(count):
    return [TEMPLATES[hashlib.md5(b"%d" % n).digest()[0] % len(TEMPLATES)] for n in range(count)]


def save(lines):
    Path("in").write_text("".join(line + "\n" for line in lines))


def split_lengths(**options):
    """Batches restart at each split."""
    return cm.read_text("in", **options).map_batches(lambda lines: [len(lines)], 10**9).collect()


@pytest.mark.parametrize(
    ("make", "count", "options", "lengths"),
    [
        (varied, 60, {"split_size": 300}, [9, 7, 7, 5, 11, 12, 9]),
        (varied, 12_000, {"split_size": "64KiB"}, [1709, 1113, 1835, 2011, 1293, 2011, 2028]),
        (templated, 20_000, {"split_size": "64KiB"}, [4386, 1698, 3864, 1989, 4422, 3641]),
        (varied, 350_000, {}, [72340, 123823, 153837]),
    ],
)
def test_cut_positions_are_part_of_the_stored_format(make, count, options, lengths, uncached):
    """If these move, every stored item misses, and `_SCAN_FORMAT` must rise."""
    save(make(count))
    assert split_lengths(**options) == lengths


@pytest.mark.parametrize("seed", range(6))
def test_repeated_lines_are_cut_where_hashing_every_line_would_cut(seed, uncached):
    """Below 16 KiB, every line end is a candidate. The scan passes over those that repeat earlier ones."""
    chance, size = random.Random(seed), 3000
    runs = [chance.choice([b"a\n", b"ok\r\n", b"\r", b"x\ny\n"]) * chance.randint(1, 900) for _ in range(20)]
    Path("in").write_bytes(data := b"".join(runs))
    expected, start = [], 0
    while len(data) - start > size * 3 // 2:
        ends = re.compile(rb"\r\n?|\n").finditer(data, start + size // 2, start + size * 3 // 2)
        at = min((end.start() for end in ends), key=lambda at: zlib.crc32(data[at - size // 4 : at]))
        end = at + 1 + (data[at : at + 2] == b"\r\n")
        expected.append(len(data[start:end].splitlines()))
        start = end

    assert split_lengths(split_size=size) == [*expected, len(data[start:].splitlines())]


@pytest.mark.parametrize("make", [varied, templated])
def test_an_edit_changes_about_one_split(make):
    chance, lines, split_size = random.Random(1), make(30_000), "32KiB"
    save(lines)
    assert sum(lengths := split_lengths(split_size=split_size)) == len(lines)
    assert len(lengths) > 12
    changed = []

    for number, at in enumerate([0, len(lines), *chance.sample(range(len(lines)), 8)]):
        lines[at : at + number % 3 // 2] = [] if number % 3 == 2 else [f"a new line, number {number}"]
        save(lines)
        assert sum(split_lengths(split_size=split_size)) == len(lines)
        changed.append(cm.last_report().splits_computed)

    assert changed[:2] == [1, 1]
    assert 1 <= min(changed) <= max(changed) <= 3
    assert sum(changed) <= 15


@pytest.mark.parametrize("seed", range(10))
def test_a_rescan_cuts_where_a_first_scan_would(seed):
    chance = random.Random(seed)
    size, data = chance.choice([7, 50, 200]), bytearray()
    for _ in range(8):
        at = chance.choice([len(data), chance.randint(0, len(data))])
        data[at : at + chance.randrange(20)] = chance.choices(b"abcdefgh\r\n", k=chance.randrange(size * 4))
        Path("in").write_bytes(data)
        job = cm.read_text("in", split_size=size).map_batches(lambda lines: [lines])

        rescanned = job.collect()

        with cm.configure(policy="off"):
            assert rescanned == job.collect()


@pytest.mark.parametrize("split_size", [1, 3, "4MiB"])
def test_an_append_finishes_the_last_line(split_size):
    job = cm.read_text("in", split_size=split_size).map(str)
    Path("in").write_bytes(b"")
    steps = [(b"ox\nca", "ox ca"), (b"t\ndog\r", "ox cat dog"), (b"\nbee", "ox cat dog bee")]
    for appended, expected in steps:
        with open("in", "ab") as file:
            file.write(appended)
        assert job.collect() == expected.split()


def test_a_settled_file_is_recalled_by_stat_until_a_byte_changes(monkeypatch):
    save(["one", "two"])
    time.sleep(SETTLE_SECONDS + 0.1)
    job, before = cm.read_text("in").map(str), os.stat("in")
    job.collect()
    with monkeypatch.context() as patch:
        patch.setattr(TextSource, "scan", None)
        assert job.collect() == ["one", "two"]

    save(["one", "twx"])
    os.utime("in", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert job.collect() == ["one", "twx"]


@pytest.mark.parametrize("seed", range(8))
def test_threads_that_start_blindly_cut_where_one_does(seed, monkeypatch):
    rng = random.Random(seed)
    cells = ["plain", '"two\nlines"', '"a ""quote"",\n"', '5" disk']
    Path("rows.csv").write_text("n,cell\n" + "".join(f"{n},{rng.choice(cells)}\n" for n in range(3000)))
    sizes = cm.read_csv("rows.csv", split_size=rng.choice([200, 900])).map_batches(lambda rows: [len(rows)])
    with cm.configure(policy="off", workers=1):
        in_one_pass = sizes.collect()
        monkeypatch.setattr(known_cuts, "_THREADED_SPLIT_SIZE", 1)
        monkeypatch.setattr(known_cuts, "LOCAL_THREADS", 5)

        assert sizes.collect() == in_one_pass
    assert sum(in_one_pass) == 3000


def origins(path, memo=None, mapper=None):
    source = TextSource(path, split_size=300)
    [splits] = scan_files(source, source.resolve()[0], memo, spool="", mapper=mapper)
    return [split.origin for split in splits]


@pytest.mark.parametrize("path", ["in", "memory://cuts/in"])
def test_the_host_that_links_a_files_shares_has_little_left_to_cut(path, monkeypatch):
    monkeypatch.setattr(scanning, "_GROUP_SIZE", 1)
    with fsspec.open(path, "w") as file:
        file.write("".join(f"line {n} of {n**3}\n" for n in range(5000)))
    alone, cut, next_split = origins(path), [], lines.next_split
    monkeypatch.setattr(lines, "next_split", lambda *given: cut.append(1) or next_split(*given))
    monkeypatch.setattr(TextSource, "tail_size", 100)

    assert origins(path, mapper=lambda work, tasks: cut.clear() or list(map(work, tasks))) == alone
    assert len(cut) < len(alone) / 10


def test_a_file_that_changes_once_its_shares_are_cut_is_not_recalled(monkeypatch, cache_dir):
    monkeypatch.setattr(scanning, "_GROUP_SIZE", 1)
    monkeypatch.setattr("cachemgr_client.file_digests.SETTLE_SECONDS", -1)
    text, memo = "".join(f"line {n} of {n**3}\n" for n in range(5000)), open_memo(str(cache_dir))
    Path("in").write_text(text)

    def editing(work, tasks):
        done = list(map(work, tasks))
        if len(tasks) > 1:
            Path("in").write_text(text.replace("line 700 ", "LINE 700 "))
        return done

    origins("in", memo, editing)

    assert origins("in", memo) == origins("in")
