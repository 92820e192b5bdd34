"""What a child program reads counts. One that was not seen whole is untracked."""

import asyncio
import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from observing import is_current, names, observe


@pytest.fixture(autouse=True)
def files(folder):
    Path("d").mkdir()
    Path("d/x").write_text("1\n")
    script("tool", '#!/bin/bash\nsort d/x | tr 1 2; echo "$SYNTHETIC_MODE"')


def script(name, text):
    Path(name).write_text(text)
    os.chmod(name, 0o755)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options).stdout


def shell(command):
    return run(command, shell=True)


async def run_async():
    await (await asyncio.create_subprocess_exec("cat", "d/x", stdout=subprocess.DEVNULL)).wait()


READERS = {
    "run": lambda: run("cat", "d/x"),
    "in another folder, with no variables": lambda: run("wc", "x", cwd="d", env={}),
    "posix_spawn": lambda: run("/bin/cat", "d/x", close_fds=False),
    "system": lambda: os.system("grep -q '1' \"d/x\""),
    "a pipeline": lambda: shell("ls d/* | xargs cat | sed s/1/2/"),
    "a script": lambda: run("./tool"),
    "Python": lambda: run(sys.executable, "-I", "-c", "open('d/x').read()"),
    "asyncio": lambda: asyncio.run(run_async()),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_file_that_a_child_reads_counts(reader, monkeypatch):
    observed = observe(reader)

    monkeypatch.setenv("UNRELATED", "1")
    assert (is_current(observed), observed.untracked, observed.unstable) == (True, (), None)
    Path("d/x").write_text("2\n")
    assert not is_current(observed)


def test_the_program_and_the_variables_that_its_script_names_count(folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{folder}/d:{folder}:{os.environ['PATH']}")
    observed = observe(lambda: run("tool"))
    assert is_current(observed)

    with monkeypatch.context() as changed:
        changed.setenv("SYNTHETIC_MODE", "1")
        assert not is_current(observed)
    script("d/tool", "#!/bin/sh")
    assert not is_current(observed)


def test_a_file_that_a_child_wrote_must_be_there():
    observed = observe(lambda: shell("cat d/x > out"))
    assert is_current(observed)

    os.remove("out")

    assert not is_current(observed)


def test_a_child_sees_the_environment_that_it_was_given():
    given, seen = {"A": "1", "LD_PRELOAD": "libm.so.6"}, []

    observe(lambda: seen.extend(run("/usr/bin/env", env=env) for env in (given, {"A": "1"})))

    assert [sorted(text.split()) for text in seen] == [["A=1", "LD_PRELOAD=libm.so.6"], ["A=1"]]


@pytest.mark.parametrize(
    ("command", "what"),
    [
        ("date", "(date) that reads the clock"),
        ("shuf -i 1-9", "(shuf) that draws random numbers"),
        ("head -c1 /dev/urandom >/dev/null", "that reads /dev/urandom"),
        ("bash -c 'echo $RANDOM'", "(bash) that"),
        (f"{sys.executable} -Ic 'import time; time.time()'", "that reads the clock"),
        (f"{sys.executable} -Ic 'import os; os.urandom(1)'", "that draws random numbers"),
    ],
)
def test_a_child_whose_answer_varies_is_untracked(command, what):
    assert what in observe(lambda: shell(command)).untracked[0]


def test_a_static_program_is_untracked():
    subprocess.run(["cc", "-static", "-xc", "-ostatic", "-"], input=b"int main(){}", check=True)

    assert observe(lambda: run("./static")).untracked == ("a child process (static)",)
    assert observe(lambda: shell("true && ./static")).untracked == ("a child process (static)",)


def test_a_child_that_outlives_the_step_or_was_started_before_it_is_untracked():
    started = []

    def start():
        started.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
        ask()

    def ask():
        started[0].stdin.write(b"\n")
        return started[0].stdout.readline()

    found = observe(start), observe(ask, holders={ask.__code__: False})
    started[0].communicate()

    assert [each.untracked for each in found] == [
        ("a child process (cat) that is still running",),
        ("a pipe",),
    ]


def test_a_librarys_housekeeping_child_does_not_count():
    observed = observe(lambda: ctypes.util.find_library("m"))

    assert (names(observed), observed.untracked) == (set(), ())
