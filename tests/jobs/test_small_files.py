"""With a thousand files or more, the quick ones go through a stage together."""

import time
from collections import Counter

import pytest

import cachemgr_client as cm
from marks import mark

FILES = 1100


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    for number in range(FILES):
        (tmp_path / "files" / f"{number:04}.txt").write_text(f"{number % 97}\n{number}\n")
    with cm.configure(workers=1):
        yield tmp_path / "files"


def plain_counts(folder):
    return Counter(line for path in folder.iterdir() for line in path.read_text().split())


def test_the_order_is_that_of_a_run_that_stores_every_file(folder, tmp_path):
    counts = cm.read_text(folder).count_by_value()
    with cm.configure(policy="always", dir=tmp_path / "other"):
        one_by_one = counts.collect()

    assert counts.collect() == one_by_one
    assert dict(one_by_one) == plain_counts(folder)
    assert cm.last_report().splits_computed == FILES


def test_an_added_file_recomputes_only_its_neighbours(folder, calls):
    counts = cm.read_text(folder).map(lambda line: mark("line") or line).count_by_value()
    counts.collect()
    calls()
    (folder / "0500a.txt").write_text("new\n")

    assert dict(counts.collect()) == plain_counts(folder)
    assert 0 < calls()["line"] < FILES


@pytest.mark.slow
def test_slow_files_keep_items_of_their_own(folder, calls):
    def slow(batch):
        mark("file")
        time.sleep(0.0031)
        return batch

    total = cm.read_text(folder).map_batches(slow).count
    total()
    calls()
    (folder / "0500a.txt").write_text("new\n")

    assert total() == 2 * FILES + 1
    assert calls() == {"file": 1}


def test_an_exception_names_its_own_file_and_line(folder):
    (folder / "0700.txt").write_text("1\n2\nthree\n")

    with pytest.raises(ValueError, match="three") as caught:
        cm.read_text(folder).map(int).count()

    assert "0700.txt, line 3" in caught.value.__notes__[0]


@pytest.mark.parametrize("workers", [1, 2])
def test_state_that_changes_late_is_seen(folder, workers):
    seen = set()

    def first_of_late(line):
        return int(line) < 900 or not (line[:2] in seen or seen.add(line[:2]))

    with cm.configure(workers=workers), pytest.warns(cm.CacheWarning, match="seen"):
        count = cm.read_text(folder).filter(first_of_late).count()

    assert count == FILES + 900 + 11
