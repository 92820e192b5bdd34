"""Whatever the split size, a reader gives what Python's own sequential readers give."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import pytest

import cachemgr_client as cm

pytestmark = pytest.mark.usefixtures("uncached")
ENDINGS = ["\n", "\r\n", "\r"]
ODD = ["a", "word", " ", "é", "日本", "😀", "\u2028", "\x85", "\f", "\v", "\x1c", "\u0a0d", "\0"]
ENCODINGS = ["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gb18030"]


def split_sizes(chance):
    return [1, 2, chance.randint(3, 12), chance.randint(13, 60), chance.randint(61, 400), "4MiB"]


def save(chance, text):
    """Returns the file's name and the encoding to name."""
    encoding, is_compressed = chance.choice(ENCODINGS), chance.random() < 0.2
    path = Path("in.gz" if is_compressed else "in")
    path.write_bytes((gzip.compress if is_compressed else bytes)(text.encode(encoding)))
    return path, encoding.removesuffix("-sig")


def words(chance, alphabet, most):
    return "".join(chance.choices(alphabet, k=chance.randint(0, most)))


@pytest.mark.parametrize("seed", range(40))
def test_text(seed):
    chance = random.Random(seed)
    lines = [
        words(chance, [*ODD, "\ufeff"], chance.choice([0, 3, 3, 300])) for _ in range(chance.randint(0, 25))
    ]
    text = "top" + "".join(line + chance.choice(ENDINGS) for line in lines) + chance.choice(["", "end"])
    path, encoding = save(chance, text)
    expected = [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]

    for size in split_sizes(chance):
        assert cm.read_text(path, encoding=encoding, split_size=size).collect() == expected


@pytest.mark.parametrize("seed", range(20))
def test_json_lines(seed):
    chance = random.Random(seed)
    values = [None, 0, -1.5, 10**30, True, "", [], [1, [2]], {"a": {"b": None}}]
    records = [chance.choice([*values, {"text": words(chance, ODD + ENDINGS, 9)}]) for _ in range(25)]
    lines = [chance.choice(["", "", " "]) + json.dumps(record, ensure_ascii=False) for record in records]
    bad = chance.sample(["{", "[1", "2]", "1 2", "nul", '{"a": 1},'], chance.randint(0, 3))
    for line in [*bad, "", "  \t"]:
        lines.insert(chance.randint(0, len(lines)), line)
    path, encoding = save(chance, "".join(line + chance.choice(ENDINGS) for line in lines))

    for size in split_sizes(chance):
        job = cm.read_jsonl(path, encoding=encoding, on_error="skip" if bad else "raise", split_size=size)
        assert repr(job.collect()) == repr(records)
        assert cm.last_report().skipped_records == len(bad)


def csv_field(chance, delimiter):
    if chance.random() < 0.5:
        return chance.choice(["", "x" + words(chance, [*ODD, '"', '"', '""'], 4)])
    inside = words(chance, [*ODD, *ENDINGS, *ENDINGS, '""', '""', '""', delimiter], chance.choice([4, 4, 90]))
    return f'"{inside}"'


@pytest.mark.parametrize("seed", range(60))
def test_csv(seed):
    chance = random.Random(seed)
    delimiter = chance.choice(",;\t|")
    rows = [["id", f'"a{delimiter}\nb"', "c"]]
    rows += ([csv_field(chance, delimiter) for _ in range(chance.choice([0, 2, 3, 3, 3]))] for _ in range(25))
    text = "".join(delimiter.join(row) + chance.choice(ENDINGS) for row in rows)
    path, encoding = save(chance, text := text.rstrip("\r\n") if seed % 2 else text)
    reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, restval="")
    expected = [row for row in reader if "".join(row.values()).strip()]

    for size in split_sizes(chance):
        assert cm.read_csv(path, encoding=encoding, split_size=size).collect() == expected


@pytest.mark.parametrize("seed", range(12))
def test_a_fault_has_the_same_line_at_every_split_size(seed):
    chance = random.Random(seed)
    line, ending = chance.randint(2, 40), chance.choice(ENDINGS).encode()
    reader, good, bad = [
        (cm.read_text, b"fine", b"caf\xe9"),
        (cm.read_jsonl, b"[1]", b"[1"),
        (cm.read_csv, b"a,b", b"a,b,c"),
        (cm.read_csv, b"a,b", b'c,"d"e'),
    ][seed % 4]
    lines = [good, *chance.choices([good, good, b""], k=45)]
    lines[line - 1] = bad
    Path("in").write_bytes(ending.join(lines))

    for size in split_sizes(chance):
        with pytest.raises(cm.InputError, match=f"^in, line {line}: "):
            reader("in", split_size=size).collect()
