"""`rows-v1.tar.gz` never changes, and every later release must open it whole.

`write` made it. A new version of a format adds an archive of its own.
"""

import tarfile
from pathlib import Path

import pytest

from cachemgr.embedded import open_embedded
from cachemgr.item import SideInput
from cachemgr.outbox import Outbox
from cachemgr.rows.row import Row, Terms
from cachemgr.run_record import RunRecord
from items import Clock, holds, put
from row_helpers import KEPT, held, key, rows

SERVER = "http://localhost:8750"
OWN = (SideInput("file", "a.txt", "digest"),)
TERMS = Terms((SideInput("env", "LANG", "c"),), False, 60.0, 2e6, "job", "step", {"pickled": True}, True)
LARGE = bytes(300_000)


def write(folder):
    cache, outbox = open_embedded(folder, 10**8, clock=Clock()), Outbox(folder, SERVER)
    cache.add_rows("t", KEPT, rows(range(150)))
    cache.add_rows("other", TERMS, [Row(key(0), b"packed", 1.5, OWN), Row(key(1), LARGE, 1.5, OWN)])
    cache.forget_rows("t", [key(0)])
    cache.seal_rows()
    cache.add_rows("t", KEPT, rows(range(150, 160)))
    cache.add_rows("other", TERMS, [Row(key(2), b"journalled", 1.5, OWN)])
    cache.forget_rows("t", [key(1)])
    outbox.add_items([put(cache, "paid", keep=True).key])
    outbox.add_tables(["t"])
    outbox.add_runs([RunRecord("id", "job", 1.0, 2.0)])


@pytest.fixture(params=["indexes kept", "indexes lost"])
def cache(request, cache_dir):
    with tarfile.open(Path(__file__).with_name("rows-v1.tar.gz")) as archive:
        archive.extractall(cache_dir, filter="data")
    for path in cache_dir.glob("*/*index.sqlite*") if request.param == "indexes lost" else ():
        path.unlink()
    return open_embedded(cache_dir, 10**8, clock=Clock())


def test_packs_and_the_journal_give_their_rows(cache):
    found = [row for [row] in cache.find_rows("other", [*map(key, range(3))], 10**6)]

    assert held(cache, range(160)) == [*range(2, 160)]
    assert [row[:4] for row in found] == [
        (value, 1.5, OWN, 1e6) for value in (b"packed", LARGE, b"journalled")
    ]
    assert [vars(row.terms) for row in found] == [vars(TERMS)] * 3
    assert cache.verify().damaged == ()


def test_the_outbox_is_delivered(cache, cache_dir, tmp_path):
    other = open_embedded(tmp_path / "other", 10**8)

    Outbox(cache_dir, SERVER).deliver(cache, other, bool)

    assert (holds(other, "paid"), held(other, range(160)), len(other.runs())) == (True, [*range(2, 160)], 1)
