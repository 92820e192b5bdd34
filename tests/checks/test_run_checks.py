"""The checks at the start of every run."""

import functools
import operator
from pathlib import Path

import pytest

import cachemgr_client as cm
from marks import mark


@pytest.fixture
def lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("a\nb\n")
    return cm.read_text("in.txt")


def seen(record):
    mark("seen")
    return record


def refuse():
    raise KeyError("API_KEY")


def test_all_faults_come_together_before_any_record(lines, calls):
    job = (
        cm.read_text(["in.txt", "gone.txt", "*.log"])
        .map(cm.op(seen, files=["stop.txt"], volatile=True))
        .map(cm.op(lambda a, b: a, name="two", store=True))
        .reduce_by_key(cm.op(lambda a: a, name="one", check=refuse))
    )

    with pytest.raises(cm.InputError) as raised:
        job.write_text("in.txt")

    expected = [
        "the job has 8 faults",
        "gone.txt: no such file",
        "*.log matches no file",
        "in.txt is also an input",
        "seen: stop.txt does not exist",
        "two: map calls its function with one argument, but its parameters are (a, b)",
        "two: store=True contradicts the volatile step seen",
        "one: reduce_by_key calls its function with two arguments",
        "one: its check raised KeyError: 'API_KEY'",
    ]
    for line, start in zip(str(raised.value).splitlines(), expected, strict=True):
        assert line.strip().startswith(start)
    assert isinstance(raised.value.__cause__, KeyError)
    assert not calls()
    assert Path("in.txt").read_text() == "a\nb\n"


def test_a_check_also_stops_a_run_that_would_hit(lines):
    job = lines.map(cm.op(seen, check=lambda: Path("licence").read_text()))
    Path("licence").write_text("")
    assert job.collect() == ["a", "b"]

    Path("licence").unlink()

    with pytest.raises(cm.InputError, match="its check raised FileNotFoundError"):
        job.collect()


def test_the_check_of_a_function_that_an_operation_calls(lines):
    inner = cm.op(seen, check=refuse)
    with pytest.raises(cm.InputError, match="API_KEY"):
        lines.map(lambda line: inner(line)).collect()


def test_contradictory_options(lines):
    with pytest.raises(cm.InputError, match="keep=True contradicts store=False"):
        lines.map(cm.op(seen, keep=True, store=False)).collect()
    with pytest.raises(cm.InputError, match="this name and version, which must be unique"):
        lines.map(cm.op(seen, name="x", version=1)).map(cm.op(lambda a: a, name="x", version=1)).collect()


def with_prefix(function):
    return functools.wraps(function)(lambda line: function("", line))


@pytest.mark.parametrize(
    "function",
    [
        str,
        str.strip,
        "{}".format,
        operator.itemgetter(0),
        functools.partial(operator.add, ""),
        lambda line, suffix="": line + suffix,
        lambda *lines: lines[0],
        with_prefix(lambda prefix, line: prefix + line),
    ],
)
def test_any_callable_that_takes_one_argument_passes(lines, function):
    assert lines.map(function).collect() == ["a", "b"]
