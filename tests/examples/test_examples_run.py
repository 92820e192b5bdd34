import gzip
import json
import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = ("a.txt", "b.txt")


@pytest.fixture(autouse=True)
def texts(project):
    project.write("a.txt", "the cat\nThe dog\n")
    project.write("b.txt", "a cat the\n")


def lines_of(project, example, *arguments, read=None):
    """`read` is how many input lines are to be computed, and how many reused."""
    run = project.run(EXAMPLES / example, *arguments, policy="always")
    assert not run.warnings
    if read:
        assert re.search(r"read_text +(\d+) computed +(\d+) reused", run.stderr).groups() == tuple(
            map(str, read)
        )
    return run.stdout.splitlines()


def test_word_count(project):
    expected = ["3 the", "2 cat", "1 dog", "1 a"]
    assert lines_of(project, "word_count.py", *FILES, read=(3, 0)) == expected
    assert lines_of(project, "word_count.py", *FILES, read=(0, 3)) == expected


def test_inverted_index(project):
    index = lines_of(project, "inverted_index.py", *FILES)
    assert index == ["a b.txt", "cat a.txt b.txt", "dog a.txt", "the a.txt b.txt"]


def test_sort(project):
    lines_of(project, "sort_lines.py", "sorted.txt", *FILES)
    assert (project.folder / "sorted.txt").read_text() == "a cat the\nthe cat\nThe dog\n"


def test_the_window_slides_and_the_logs_rotate_without_old_lines_being_parsed(project):
    def log(*requests):
        line = '192.0.2.1 - - [{:02}/May/2015:10:05:03 +0000] "GET {} HTTP/1.1" 200 7\n'
        return "".join(line.format(*request) for request in requests)

    old = log((1, "/blog/x"), (2, "/articles/y"), (2, "/"))
    project.write("log", old)
    assert lines_of(project, "sliding_window.py", "2015-05-07", "log") == ["other 1", "writing 2"]

    (project.folder / "log.1.gz").write_bytes(gzip.compress(old.encode()))
    project.write("log", log((8, "/presentations/z")))
    week = lines_of(project, "sliding_window.py", "2015-05-08", "log", "log.1.gz", read=(1, 3))
    assert week == ["other 1", "talks 1", "writing 1"]


def test_paid_call(project):
    project.write("reviews.csv", "id,text\n1,good\n2,bad\n3,good\n")
    first = project.run(EXAMPLES / "paid_call.py", "reviews.csv")
    project.append("reviews.csv", "4,bad\n5,so good\n")
    second = project.run(EXAMPLES / "paid_call.py", "reviews.csv")

    assert second.stdout.splitlines() == ["negative 2", "positive 3"]
    assert re.findall("charged for '(.*)'", first.stderr + second.stderr) == ["good", "bad", "so good"]


@pytest.mark.parametrize("example", ["with_futures.py", "with_dask_bag.py"])
def test_wrap_under_a_framework(project, example):
    """The PySpark example runs in tests/calls/test_frameworks.py, which has a JVM."""
    run = project.run(EXAMPLES / example, *FILES)

    assert sorted(run.stdout.splitlines()) == ["1 a", "1 dog", "2 cat", "3 the"]
    assert not run.warnings
    assert json.loads(project.cachemgr("stats", "--json").stdout)["items"] >= 2


def test_from_joblib(project):
    lines = lines_of(project, "from_joblib.py")
    assert lines[:2] == ["at 20%: joblib 120.0 cachemgr 120.0", "at 25%: joblib 120.0 cachemgr 125.0"]
    assert "value-changed: RATE" in lines[-1]
