"""A hit requires what the step wrote to be as it left it."""

import os
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

import cachemgr_client as cm
from observing import is_current, observe


def write(path="out"):
    Path(path).write_text("1")


def write_atomically():
    descriptor, name = tempfile.mkstemp(dir=".")
    os.close(descriptor)
    write(name)
    os.replace(name, "out")


def write_a_folder_atomically():
    name = tempfile.mkdtemp(dir=".")
    write(f"{name}/part")
    os.rename(name, "out")


def write_a_folder_afresh():
    shutil.rmtree("out", ignore_errors=True)
    os.makedirs("out/")
    write("out/part")


@pytest.mark.parametrize(
    ("function", "damage"),
    [
        (write, lambda: os.remove("out")),
        (write, lambda: Path("out").write_text("7")),
        (write_atomically, lambda: Path("out").write_text("7")),
        (write_a_folder_atomically, lambda: os.remove("out/part")),
        (write_a_folder_afresh, lambda: write("out/stray")),
        (lambda: shutil.rmtree("out", ignore_errors=True), lambda: os.mkdir("out")),
        (lambda: shutil.copy("old", "out"), lambda: os.remove("out")),
        (lambda: Path("out").touch(), lambda: os.remove("out")),
        (lambda: os.makedirs("out/day=1", exist_ok=True), lambda: os.rmdir("out/day=1")),
        (lambda: os.symlink("old", "out"), lambda: os.remove("out")),
        (lambda: os.remove("old"), lambda: write("old")),
    ],
)
def test_damage_to_what_was_written_is_noticed(folder, function, damage):
    write("old")
    observed = observe(function)
    assert is_current(observed) and not observed.unstable

    damage()

    assert not is_current(observed)


def test_a_call_whose_file_another_call_overwrote_runs_again(folder, capfd):
    @cm.cached
    def export(number):
        os.write(2, b"ran ")
        Path("partition").write_text(str(number))

    for number in 1, 77, 1, 1:
        export(number)

    assert (Path("partition").read_text(), capfd.readouterr().err) == ("1", "ran " * 3)


def test_a_kept_call_puts_its_file_back_and_is_not_paid_for_again(folder, log):
    @cm.cached(keep=True)
    def export(number):
        log.note(number)
        Path("partition").write_text(Path("prefix").read_text() + str(number))
        os.chmod("partition", 0o600)

    write("prefix")
    for number in 1, 77, 1, 77:
        export(number)
        assert Path("partition").read_text() == f"1{number}"
    os.remove("partition")
    export(1)

    assert (Path("partition").read_text(), os.stat("partition").st_mode & 0o777) == ("11", 0o600)
    assert log.take() == {"1": 1, "77": 1}
    Path("prefix").write_text("new ")
    export(77)
    assert Path("partition").read_text() == "new 77"


def test_a_copy_never_replaces_a_file_that_the_user_has_edited(folder):
    @cm.cached(keep=True)
    def draft():
        with suppress(FileExistsError), open("draft", "x") as file:
            file.write("generated")

    draft()
    Path("draft").write_text("edited")
    with warnings.catch_warnings(action="ignore"):
        draft()

    assert Path("draft").read_text() == "edited"


def test_a_kept_calls_file_is_not_copied_to_a_shared_folder(folder):
    @cm.cached(keep=True)
    def sign_in():
        Path("token").write_text("private" * 3)

    os.makedirs("shared/cachemgr-v1")
    os.chmod("shared/cachemgr-v1", 0o777)
    with cm.configure(dir="shared"):
        sign_in()

    assert not [p for p in Path("shared").rglob("*") if p.is_file() and b"private" * 3 in p.read_bytes()]
