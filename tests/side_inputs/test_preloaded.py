"""Files that were loaded before the step, into memory that the step uses."""

import linecache
import zipfile
from pathlib import Path

import pytest

from cachemgr_client.fingerprint import fingerprint
from observing import names, observe


@pytest.fixture(autouse=True)
def files(folder):
    Path("words").write_text("the\n")
    Path("other").write_text("and\n")


def test_what_a_library_keeps_counts_for_code_that_uses_the_library():
    def step():
        return linecache.getline("words", 1)

    linecache.clearcache()
    step()
    Path("other").read_text()

    assert names(observe(step, holders=fingerprint(step).holders)) == {"words"}
    assert names(observe(int, holders=fingerprint(lambda: Path("a")).holders)) == set()


def test_what_an_ignored_memo_keeps_counts_and_nothing_is_stored_once_it_is_outdated():
    memory = {}

    def step():
        return memory or memory.update(words=Path("words").read_text())

    step()
    keeps = {step.__code__: True}

    assert names(observe(step, holders=keeps)) == {"words"}
    Path("words").write_text("another\n")
    assert "words has changed since this process loaded it" in observe(step, holders=keeps).unstorable


def test_an_ignored_global_file_or_archive_counts(project):
    project.write_job("""
        import zipfile
        words, archive = open("words"), zipfile.ZipFile("a.zip")

        @cm.cached(ignore=["words", "archive"])
        def read():
            mark("read")
            return words.read() + archive.read("part").decode()

        show(read())
    """)
    runs = []

    for word, part in "ab", "ab", "cb", "cd":
        project.write("words", word)
        with zipfile.ZipFile(project.folder / "a.zip", "w") as archive:
            archive.writestr(zipfile.ZipInfo("part"), part)
        runs.append(project.run())

    assert [(run.result, run.calls["read"]) for run in runs] == [("ab", 1), ("ab", 0), ("cb", 1), ("cd", 1)]
