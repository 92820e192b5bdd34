import datetime
import enum
import json
import os
import signal
import stat
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import cachemgr_client as cm

NUMBERS = list(map(str, range(2000)))


@dataclass
class Point:
    x: int


class Level(enum.Enum):
    HIGH = "high"


@pytest.fixture
def numbers():
    Path("in").write_text("\n".join(NUMBERS))
    return cm.read_text("in", split_size=1000)


def one_record(value):
    Path("in").write_text("line")
    return cm.read_text("in").map(lambda line: value)


@pytest.mark.parametrize("name", ["out", "out.gz"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_job_leaves_the_folder_as_it_was(numbers, name, exists):
    if exists:
        Path(name).write_text("yesterday")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    with pytest.raises(ZeroDivisionError):
        numbers.map(lambda number: 1 / (int(number) - 1990)).write_jsonl(name)

    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_killed_job_leaves_the_old_output(project):
    project.write("in", "\n".join(NUMBERS))
    project.write("out", "yesterday")
    project.write_job("""
        die_late = lambda number: os.kill(os.getpid(), 9) if number == "1990" else number * 50
        cm.read_text("in", split_size=1000).map(die_late).write_text("out")
    """)

    project.run(workers=1, status=-signal.SIGKILL)

    assert (project.folder / "out").read_text() == "yesterday"
    assert sorted(name for name in os.listdir(project.folder) if name[0] != ".") == ["in", "job.py", "out"]


@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_a_disk_that_fills_gives_a_clear_error_and_no_file(project, name):
    project.write("in", "\n".join(NUMBERS))
    project.write_job(f"""
        import hashlib, resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        cm.read_text("in").map(lambda line: hashlib.sha512(line.encode()).hexdigest()).write_text({name!r})
    """)

    run = project.run(workers=1, policy="off", status=1)

    assert run.stderr.endswith(f"InputError: {name} cannot be written: File too large.\n")
    assert sorted(os.listdir(project.folder)) == ["in", "job.py"]


def test_an_os_error_of_the_job_keeps_its_type(numbers):
    with pytest.raises(FileNotFoundError):
        numbers.map(os.stat).write_text("out")


def test_replacing_keeps_the_link_and_the_permissions(numbers):
    Path("real").write_text("yesterday")
    os.chmod("real", 0o640)
    os.symlink("real", "link")

    numbers.write_text(Path("link"))

    assert Path("real").read_text().splitlines() == NUMBERS
    assert os.path.islink("link") and stat.S_IMODE(os.stat("real").st_mode) == 0o640


def test_no_records_give_an_empty_file(numbers):
    numbers.filter(str.isalpha).write_jsonl("out")
    assert Path("out").read_bytes() == b""


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("in", "also an input"),
        ("alias", "also an input"),
        (".", "is a directory"),
        ("in/out", "in is not a directory"),
    ],
)
def test_outputs_that_are_refused(numbers, path, cause):
    os.symlink("in", "alias")
    with pytest.raises(cm.InputError, match=cause):
        numbers.write_text(path)


def test_a_fault_of_the_output_comes_with_the_others():
    with pytest.raises(cm.InputError, match=r"2 faults:\s+gone: .*\s+out/ is a directory"):
        cm.read_text("gone").write_text("out/")


def test_undecodable_bytes_pass_through_unchanged():
    Path("in").write_bytes(b"caf\xe9\n")
    cm.read_text("in", errors="surrogateescape").write_text("out")
    assert Path("out").read_bytes() == b"caf\xe9\n"


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ("é\n\u2028\x85\udc80", "é\n\u2028\x85\udc80"),
        ((1, None), [1, None]),
        (Counter(a=2), {"a": 2}),
        ({"b", "a"}, ["a", "b"]),
        (Point(1), {"x": 1}),
        ({datetime.date(2024, 5, 1): Level.HIGH}, {"2024-05-01": "high"}),
        ([Decimal("0.10"), Path("a/b")], ["0.10", "a/b"]),
        ([np.int64(1), np.eye(1)], [1, [[1.0]]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_json_lines_spell_common_types(value, plain):
    one_record(value).write_jsonl("out")
    assert list(map(json.loads, Path("out").read_text("utf-8").splitlines())) == [plain]


@pytest.mark.parametrize(
    ("action", "value", "cause"),
    [
        ("write_text", "two\nlines", "holds a line break"),
        ("write_text", "two\rlines", "holds a line break"),
        ("write_jsonl", b"raw", "cannot write a bytes"),
        ("write_jsonl", {(1, 2): 3}, r"cannot write \(1, 2\) as a key"),
    ],
)
def test_a_record_that_would_not_read_back_is_refused(action, value, cause):
    with pytest.raises(cm.InputError, match=cause):
        getattr(one_record(value), action)("out")
    assert os.listdir() == ["in"]
