import asyncio
import glob
import importlib
import importlib.util
import linecache
import locale
import logging
import os
import pickle
import py_compile
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from os import environ, getenv
from os.path import exists
from pathlib import Path

import pytest

from cachemgr.item import SideInput
from cachemgr_client.fingerprint import fingerprint
from cachemgr_client.side_inputs import SideInputState, unobserved
from cachemgr_client.side_inputs.findings import Observed
from cachemgr_client.side_inputs.observer import Observer
from cachemgr_client.side_inputs.recording import report
from observing import is_current, names, observe


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/rules/sub").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("MODEL", "small")
    monkeypatch.delenv("UNSET", raising=False)
    Path("stop.txt").write_text("the")


def read():
    return Path("stop.txt").read_text()


def read_if_there():
    try:
        return Path("new.txt").read_text()
    except FileNotFoundError:
        return ""


def in_pool():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(read).result()


CHANGES = {
    "edit": lambda: Path("stop.txt").write_text("and"),
    "grow": lambda: Path("stop.txt").write_text("the and"),
    "touch": lambda: os.utime("stop.txt", (1, 1)),
    "create": lambda: Path("new.txt").touch(),
    "add a rule": lambda: Path("rules/sub/a.txt").touch(),
    "link": lambda: os.symlink("nowhere", "new.txt"),
    "chmod": lambda: os.chmod("stop.txt", 0o755),
    "chdir": lambda: os.chdir("rules"),
    "set": lambda: os.environ.update(MODEL="large"),
    "define": lambda: os.environ.update(UNSET=""),
}


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (read, "edit"),
        (lambda: os.close(os.open(b"stop.txt", os.O_RDONLY)), "edit"),
        (lambda: shutil.copy("stop.txt", "copy.txt"), "edit"),
        (lambda: (linecache.clearcache(), linecache.getline("stop.txt", 1)), "edit"),
        (in_pool, "edit"),
        (lambda: os.close(os.open("../stop.txt", os.O_RDONLY, dir_fd=os.open("rules", os.O_RDONLY))), "edit"),
        (lambda: asyncio.run(asyncio.to_thread(read)), "edit"),
        (read_if_there, "create"),
        (lambda: exists("new.txt"), "create"),
        (lambda: os.path.isfile("new.txt"), "create"),
        (lambda: Path("new.txt").is_file(), "create"),
        (lambda: os.access("new.txt", os.R_OK), "create"),
        (lambda: os.access("stop.txt", os.X_OK), "chmod"),
        (lambda: os.path.lexists("new.txt"), "link"),
        (lambda: os.path.getsize("stop.txt"), "grow"),
        (lambda: os.stat("stop.txt").st_size, "grow"),
        (lambda: os.path.getmtime("stop.txt"), "touch"),
        (lambda: Path("stop.txt").stat().st_mtime, "touch"),
        (os.listdir, "create"),
        (lambda: list(os.walk("rules")), "add a rule"),
        (lambda: glob.glob("rules/**/*.txt", recursive=True), "add a rule"),
        (lambda: list(Path("rules").glob("*/a.txt")), "add a rule"),
        (lambda: Path("stop.txt").resolve().read_text(), "chdir"),
        (lambda: environ["MODEL"], "set"),
        (lambda: getenv("MODEL"), "set"),
        (lambda: os.environb[b"MODEL"], "set"),
        (lambda: os.path.expandvars("$MODEL"), "set"),
        (lambda: dict(os.environ), "set"),
        (lambda: "UNSET" in os.environ, "define"),
        (lambda: list(os.environ), "define"),
    ],
)
def test_a_change_to_what_was_read_is_noticed(function, change, monkeypatch):
    observed = observe(function)
    assert (is_current(observed), observed.unstable, observed.untracked) == (True, None, ())

    try:
        CHANGES[change]()
        assert not is_current(observed)
    finally:
        os.environ.pop("UNSET", None)


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (read, "touch"),
        (read, "create"),
        (lambda: Path("stop.txt").exists(), "grow"),
        (lambda: os.path.isfile("stop.txt"), "grow"),
        (lambda: Path("stop.txt").stat().st_size, "touch"),
        (lambda: getenv("UNSET"), "set"),
    ],
)
def test_a_change_to_what_was_not_read_is_not(function, change):
    observed = observe(function)

    CHANGES[change]()

    assert observed.side_inputs
    assert is_current(observed)


def test_an_edit_that_is_undone_matches_again_and_so_does_a_copy_of_the_project(tmp_path):
    observed = observe(read)
    CHANGES["edit"]()
    Path("stop.txt").write_text("the")

    os.chdir(shutil.copytree(".", tmp_path / "copy"))

    assert names(observed) == {"stop.txt"}
    assert is_current(observed)


def test_a_file_read_after_changing_directory_is_named_absolutely():
    Path("rules/stop.txt").write_text("other")
    home = os.getcwd()

    observed = observe(lambda: (os.chdir(f"{home}/rules"), read(), os.chdir(home)))

    assert names(observed) == {f"{home}/rules/stop.txt"}


def write_and_append():
    Path("out.tmp").write_text("a")
    Path("out.tmp").read_text()
    os.remove("out.tmp")
    with open("stop.txt", "a") as file:
        file.write("b")


def use_temporary_files():
    with (
        tempfile.NamedTemporaryFile() as named,
        tempfile.TemporaryFile(),
        tempfile.TemporaryDirectory() as top,
    ):
        Path(named.name).read_text()
        Path(top, "a").write_text("a")
        sqlite3.connect(Path(top, "db")).close()
        assert os.listdir(top)


def log_and_warn():
    logger = logging.Logger("synthetic")
    logger.addHandler(logging.FileHandler("job.log"))
    linecache.clearcache()
    logger.warning("slow", stack_info=True)
    logger.handlers[0].close()
    warnings.formatwarning("careful", UserWarning, __file__, 1)


def use_the_system():
    time.sleep(time.perf_counter() * 0)
    os.write(2, b"")
    locale.getlocale()
    Path(os.devnull).read_text()
    exists("/proc/self/status")
    Path(pytest.__file__).read_text()
    sqlite3.connect(":memory:").close()


@pytest.mark.parametrize("function", [write_and_append, use_temporary_files, log_and_warn, use_the_system])
def test_scratch_files_logs_and_housekeeping_do_not_count(function):
    assert observe(function) == Observed()


def test_only_imports_of_the_users_modules_count_even_in_a_job_run_by_an_import(monkeypatch):
    Path("synthetic_rules.py").write_text("import os\nos.getenv('MODEL')\n")
    Path("synthetic_job.py").write_text("""
from cachemgr_client.side_inputs.observer import Observer
with Observer([]) as observer:
    import synthetic_rules, tabnanny
    open("stop.txt").close()
""")
    monkeypatch.syspath_prepend(os.getcwd())
    try:
        job = importlib.import_module("synthetic_job")
    finally:
        del sys.modules["synthetic_job"], sys.modules["synthetic_rules"]

    assert names(job.observer.finish()) == {"stop.txt", "synthetic_rules.py", "MODEL"}


def test_a_module_loaded_by_its_path_counts_by_its_source_and_what_it_reads():
    Path("plugin.py").write_text("import os\nos.getenv('MODEL')\n")
    py_compile.compile("plugin.py")
    spec = importlib.util.spec_from_file_location("plugin", "plugin.py")

    observed = observe(lambda: spec.loader.exec_module(importlib.util.module_from_spec(spec)))

    assert names(observed) == {os.path.abspath("plugin.py"), "MODEL"}


def test_an_exempt_file_counts_only_by_what_its_content_does_not_say():
    exempt = [os.path.abspath("stop.txt")]

    assert observe(lambda: (read(), exists("stop.txt")), exempt=exempt) == Observed()
    assert names(observe(lambda: os.path.getmtime("stop.txt"), exempt=exempt)) == {"stop.txt"}


def test_a_file_that_changes_during_the_task_is_unstable_even_if_restored():
    os.utime("stop.txt", (1, 1))

    observed = observe(lambda: (read(), CHANGES["edit"](), read(), Path("stop.txt").write_text("the")))

    assert observed.unstable == "stop.txt"


def test_a_pipe_is_left_for_the_operation_to_read():
    os.mkfifo("pipe")

    observed = observe(lambda: os.close(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)))

    assert observed == Observed(untracked=("a pipe",))


def test_only_what_happens_inside_counts_however_often_it_is_entered():
    observer = Observer([])
    with observer:
        getenv("MODEL")
    read()
    with observer:
        getenv("UNSET")
        with unobserved():
            read()

    assert names(observer.finish()) == {"MODEL", "UNSET"}


def test_an_inner_observers_findings_count_for_the_outer():
    outer, inner = Observer([]), Observer([], exempt=["stop.txt"])
    with outer:
        getenv("MODEL")
        with unobserved(), inner:
            read()
            getenv("UNSET")

    assert names(inner.finish()) == {"UNSET"}
    assert names(outer.finish()) == {"MODEL", "UNSET", "stop.txt"}


def test_a_nested_call_reports_what_its_reused_result_depended_on():
    sides = SideInputState(None).declared(["stop.txt"], [])

    def nested_calls():
        with unobserved():
            report(sides, ["a pipe"], expires=20.0)
        report((), expires=10.0, unstorable="a cached call raised")

    assert observe(nested_calls) == Observed(sides, ("a pipe",), None, 10.0, "a cached call raised")


def test_two_versions_of_one_file_in_a_task_are_unstable():
    assert observe(lambda: (read(), report([SideInput("file", "stop.txt", "older")]))).unstable == "stop.txt"


def test_another_threads_reads_do_not_count():
    go = threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), read()))
    other.start()

    assert observe(lambda: (go.set(), other.join())) == Observed()


def test_a_pool_started_in_one_task_is_observed_in_the_next():
    with ThreadPoolExecutor(1) as pool:
        observe(lambda: pool.submit(int).result())

        assert names(observe(lambda: pool.submit(read).result())) == {"stop.txt"}


def test_the_stand_ins_pass_for_the_originals_and_leave_with_the_observer():
    original = os.stat
    with pytest.raises(ZeroDivisionError), Observer([]):
        assert os.stat == original and os.stat in os.supports_fd
        assert (repr(os.stat), os.stat.__name__) == (repr(original), "stat")
        assert pickle.loads(pickle.dumps(os.stat)) is original
        with pytest.raises(TypeError, match="path should be"):
            os.stat(None)
        with pytest.raises(ValueError, match="null"):
            Path("a\0").read_text()
        raise ZeroDivisionError

    assert os.stat is original


def test_a_fingerprint_is_the_same_under_observation():
    def function(path):
        return os.stat(path), os.getcwd(), exists(path), os.environ.get("MODEL")

    before = fingerprint(function).digest
    with Observer([]), unobserved():
        during = fingerprint(function).digest

    assert during == before is not None
