"""A step is spared observing only if nothing that it is given, holds or names can read a file."""

import operator
from pathlib import Path

import pytest

import cachemgr_client as cm


class Lazy:
    """It reads its file under names that a string has too."""

    def __init__(self, path):
        self.path = path

    def upper(self):
        return Path(self.path).read_text()

    def __add__(self, other):
        return self.upper()

    __str__ = upper


def read(path):
    return Lazy(path).upper()


def through_a_closure(reader):
    return lambda path: reader(path)


def through_an_import(path):
    import pathlib

    return "".join(map(pathlib.Path.read_text, [pathlib.Path(path)]))


READERS = (read,)
JOBS = {
    "open": lambda paths: paths.map(lambda path: next(open(path))),  # noqa: SIM115
    "a helper": lambda paths: paths.map(lambda path: read(path)),
    "a default": lambda paths: paths.map(lambda path, reader=read: reader(path)),
    "a closure": lambda paths: paths.map(through_a_closure(read)),
    "a tuple": lambda paths: paths.map(lambda path: READERS[0](path)),
    "an import": lambda paths: paths.map(through_an_import),
    "a generator": lambda paths: paths.map(lambda path: "".join(read(each) for each in [path])),
    "a record's method": lambda paths: paths.map(Lazy).map(lambda lazy: lazy.upper()),
    "str of a record": lambda paths: paths.map(Lazy).filter(lambda _: True).map(str),
    "a sum of records": lambda paths: (
        paths.union(paths)
        .map(lambda path: (0, Lazy(path)))
        .reduce_by_key(operator.add)
        .map(lambda pair: pair[1])
    ),
    "one side of a union": lambda paths: paths.filter(lambda _: False).union(paths.map(Lazy)).map(str),
    "items": lambda paths: cm.from_items([Lazy(path) for path in paths.collect()]).map(str),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("job", JOBS)
def test_a_read_is_seen_however_plain_the_step_looks(tmp_path, job):
    (tmp_path / "paths.txt").write_text(f"{tmp_path / 'word.txt'}\n")
    for word in ("old", "newer"):
        (tmp_path / "word.txt").write_text(word)

        assert JOBS[job](cm.read_text(tmp_path / "paths.txt")).collect() == [word]


def test_a_job_of_inert_steps_loads_no_observer_and_still_follows_edits(project):
    project.write("words.txt", "a b\nb c\n")
    project.write_job(r"""
        import re, sys

        WORD = re.compile(r"\w")
        words = cm.read_text("words.txt").flat_map(lambda line: WORD.findall(line)).map(str.upper)
        counts = sorted(words.count_by_value().collect())
        show((counts, "cachemgr_client.side_inputs.observer" in sys.modules))
    """)
    assert project.run().result == ([("A", 1), ("B", 2), ("C", 1)], False)

    project.edit("job.py", r"\w", "[ab]")
    assert project.run().result == ([("A", 1), ("B", 2)], False)
