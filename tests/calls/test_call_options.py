import functools
import json
import os
import socket
import sqlite3
import threading
import time

import numpy as np
import pytest

import cachemgr_client as cm
from cachemgr.embedded import open_embedded
from cachemgr.upkeep import Selection
from marks import mark

pytestmark = pytest.mark.filterwarnings("error::cachemgr.errors.CacheWarning")


def double(number):
    mark("double")
    return 2 * number


def warmed(function, argument):
    """Often enough for the process to hold the result in memory."""
    function(argument)
    time.sleep(0.03)
    function(argument)
    return function(argument)


def kinds():
    return [reason.kind for reason in cm.last_report().reasons]


@pytest.fixture
def cache(cache_dir):
    return open_embedded(str(cache_dir), 10**9)


def test_a_version_stands_in_for_the_code():
    assert cm.cached(lambda n: n + 1, name="step", version="1")(1) == 2
    assert cm.cached(lambda n: n + 5, name="step", version="1")(1) == 2
    assert cm.cached(cm.op(lambda n: n + 5, name="step", version="2"), keep=True)(1) == 6


def test_a_version_covers_a_methods_class_and_not_its_arguments():
    code = """
class Model:
    @cm.cached(name="apply", version="1")
    def apply(self, function):
        return function(%d)
"""
    first, second = {"cm": cm, "__name__": "first"}, {"cm": cm, "__name__": "second"}
    exec(code % 1, first)
    exec(code % 2, second)
    assert first["Model"]().apply(lambda n: n + 10) == 11
    assert second["Model"]().apply(lambda n: n + 10) == 11
    assert second["Model"]().apply(lambda n: n + 20) == 22


def test_declared_files_and_variables_count(tmp_path, calls, monkeypatch):
    function = cm.cached(double, files=[tmp_path / "model"], env=["MODEL"])
    with pytest.raises(cm.InputError, match="model does not exist"):
        function(1)
    for text, variable in ("aa", "aa", "aa", "ba", "bb", "aa"):
        (tmp_path / "model").write_text(text)
        monkeypatch.setenv("MODEL", variable)
        assert warmed(function, 1) == 2
    assert calls() == {"double": 3}


def test_ignore_names_parameters_and_attributes(calls):
    class Shop:
        def __init__(self):
            self.connection = sqlite3.connect(":memory:")

    @cm.cached(ignore=["verbose", "connection"])
    def stock(shop, verbose):
        return double(1)

    assert stock(Shop(), True) == stock(Shop(), verbose=False) == 2
    assert calls() == {"double": 1}


@pytest.mark.parametrize("as_setting", [False, True])
def test_a_result_expires(calls, as_setting):
    with cm.configure(ttl=0.3 if as_setting else None):
        function = cm.cached(double, ttl=None if as_setting else 0.3)
        warmed(function, 2)
        time.sleep(0.31)
        calls()
        assert (function(2), kinds(), calls()) == (4, ["expired"], {"double": 1})


@pytest.mark.parametrize("options", [{"volatile": True}, {"store": False}])
def test_some_always_run(calls, cache, options):
    function = cm.cached(double, **options)
    assert [function(1), function(1)] == [2, 2]
    assert (calls(), cache.stats().items) == ({"double": 2}, 0)


def test_a_check_stops_hits_too(monkeypatch):
    function = cm.cached(double, check=lambda: os.environ["READY"])
    monkeypatch.setenv("READY", "1")
    assert function(1) == 2
    monkeypatch.delenv("READY")
    with pytest.raises(cm.InputError, match="its check raised KeyError"):
        function(1)


def test_what_must_be_kept_and_does_not_fit_stops_the_call():
    with cm.configure(max_size="100KB"), pytest.raises(cm.CacheError, match="not stored"):
        cm.cached(double, keep=True)(os.urandom(300_000))


def test_an_untracked_input_warns_until_it_is_declared():
    with pytest.warns(cm.CacheWarning, match="the clock"):
        cm.cached(lambda: time.time())()
    assert cm.cached(lambda: time.time(), ttl="1d")() > 0


def test_a_large_cheap_result_is_not_stored(cache):
    assert len(cm.cached(lambda n: np.empty(n, "u1"))(50_000_000)) == 50_000_000
    assert "cheaper-to-recompute" in kinds()
    assert cache.stats().items == 0


def test_policies(calls, cache_dir):
    function = cm.cached(double)
    with cm.configure(policy="off"):
        assert function(1) == function(1) == 2
    assert (calls(), cache_dir.exists()) == ({"double": 2}, False)
    with cm.configure(policy="refresh"):
        assert function(1) == function(1) == 2
    assert function(1) == 2
    assert calls() == {"double": 2}


def test_a_removed_or_damaged_item_is_computed_again(calls, cache, cache_dir):
    function = cm.cached(double, per_record=False)
    assert warmed(function, 1) == 2
    cache.remove([item.key for item in cache.items(Selection())])
    assert warmed(function, 1) == 2
    [file] = cache_dir.rglob("*.item")
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.warns(cm.CacheWarning, match="damaged"):
        assert [function(1) for _ in range(3)] == [2, 2, 2]
    assert calls() == {"double": 3}


def test_a_cache_that_cannot_be_written_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    with cm.configure(dir=tmp_path / "file"), pytest.warns(cm.CacheWarning) as warned:
        assert list(map(cm.cached(double), range(3))) == [0, 2, 4]
    assert len(warned) == 1


def test_history_has_one_run_for_a_processs_calls_and_few_writes(project, cache):
    project.write_job("""
        import time
        from cachemgr.manager import Manager
        record = Manager.record_runs
        Manager.record_runs = lambda *given: mark("write") or record(*given)

        @cm.cached
        def slow(n):
            time.sleep(0.01)

        for n in range(1000):
            slow(n % 3)
    """)

    assert project.run().calls["write"] < 100
    [run] = cache.runs()
    assert (run.kind, run.job, run.splits_exact, run.splits_computed) == ("calls", "job:slow", 997, 3)
    assert run.avoided_by_operation["slow"] >= 9.97
    assert json.loads(project.cachemgr("savings", "--json").stdout)["saved_seconds"] == pytest.approx(
        run.saved_seconds, abs=0.1
    )


@pytest.mark.parametrize("option", [{"retries": 3}, {"rate": "5/s"}, {"max_calls": 0}, {"batch": 8}])
def test_wrap_refuses_options_that_it_would_not_follow(option):
    with pytest.raises(cm.InputError, match=r"sorted cannot have options.*cm\.cached"):
        cm.wrap(cm.op(sorted, **option))


def test_a_call_that_timed_out_is_not_charged_to_a_later_one(project, log):
    other = project.write("other.txt", "old")
    go_on, done = threading.Event(), threading.Event()

    @cm.cached(timeout=0.05, ignore=["go_on", "done"])
    def late():
        go_on.wait(30)
        other.read_text()
        socket.getaddrinfo("127.0.0.1", 80)
        done.set()

    @cm.cached(ignore=["go_on", "done"])
    def later():
        log.note("later")
        go_on.set()
        return done.wait(5)

    with pytest.raises(TimeoutError):
        late()
    assert later()
    other.write_text("new!")

    assert later()
    assert log.take() == {"later": 1}


def test_a_loader_that_outlasts_a_timeout_still_counts_by_its_file(project):
    words = project.write("words.txt", "old")
    go_on = threading.Event()

    @functools.cache
    def load():
        go_on.wait(30)
        return words.read_text()

    read = cm.cached(lambda: load(), timeout=0.3, ignore=["go_on"])
    with pytest.raises(TimeoutError):
        read()
    go_on.set()
    while not load.cache_info().currsize:
        time.sleep(0.01)
    assert read() == "old"
    words.write_text("new!")

    assert read() == "new!"
