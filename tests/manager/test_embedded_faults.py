import errno
import os
import subprocess
import sys

import pytest

from cachemgr.embedded import FOLDER, open_embedded, open_memo
from cachemgr.errors import UnavailableError
from cachemgr.run_record import RunRecord
from cachemgr.store.disk import DiskStore
from cachemgr.upkeep import Selection
from items import PARSE, entry, holds, item_blocks, item_files, put


@pytest.fixture
def cache(cache_dir):
    return open_embedded(cache_dir, 10**7)


def in_new_process(cache_dir, code):
    prelude = "from items import *; from cachemgr.embedded import open_embedded\n"
    prelude += f"cache = open_embedded({str(cache_dir)!r}, 10**7)\n"
    env = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(__file__))}
    done = subprocess.run([sys.executable, "-c", prelude + code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_looking_at_an_empty_cache_creates_nothing(cache, cache_dir):
    assert cache.lookup(["a"], [PARSE]) == [[]]
    assert (cache.stats().items, cache.prune().freed_bytes, cache.verify().items, cache.runs()) == (
        0,
        0,
        0,
        [],
    )
    assert not cache_dir.exists()


@pytest.mark.parametrize("fault", ["deleted", "garbage", "emptied", "halved"])
def test_a_lost_index_is_rebuilt_and_history_survives(cache, cache_dir, fault):
    in_new_process(
        cache_dir,
        "from cachemgr.run_record import RunRecord\n"
        "cache.publish([entry(str(n), job='nightly') for n in range(50)])\n"
        "cache.record_runs([RunRecord('id', 'nightly', 1.0, 2.0)])",
    )
    for file in (cache_dir / FOLDER).glob("index.sqlite*"):
        data = file.read_bytes()
        if fault == "deleted":
            file.unlink()
        else:
            file.write_bytes(
                {"garbage": b"garbage" * 999, "emptied": b"", "halved": data[: len(data) // 2]}[fault]
            )

    assert [cache.read(item) for item in cache.items(Selection(job="nightly"))] == [b"bytes"] * 50
    assert cache.stats().bytes == item_blocks(cache_dir)
    assert cache.runs() == [RunRecord("id", "nightly", 1.0, 2.0)]


def test_a_rebuilt_index_prefers_the_later_of_two_files_with_one_key(cache, cache_dir):
    """A writer that is killed just after replacing an item leaves both."""
    items = [put(cache, str(number), b"old") for number in range(16)]
    replaced = {file: file.read_bytes() for file in item_files(cache_dir)}
    cache.keep([item.key for item in items[:8]])
    cache.publish([entry(str(number), b"new") for number in range(8, 16)])
    for file, data in replaced.items():
        file.write_bytes(data)
    (cache_dir / FOLDER / "index.sqlite").unlink()

    found = [item for [item] in cache.lookup([*map(str, range(16))], [PARSE])]

    assert [(item.keep, cache.read(item)) for item in found] == [(True, b"old")] * 8 + [(False, b"new")] * 8


def test_an_index_deleted_under_an_open_cache_is_rebuilt(cache, cache_dir):
    put(cache, "before")
    (cache_dir / FOLDER / "index.sqlite").unlink()
    put(cache, "after")

    assert in_new_process(cache_dir, "print(holds(cache, 'before'), holds(cache, 'after'))") == "True True"


def test_damaged_history_is_set_aside_and_a_damaged_memo_forgets(cache, cache_dir):
    (cache_dir / FOLDER).mkdir(parents=True)
    for name in ("history", "memo"):
        (cache_dir / FOLDER / f"{name}.sqlite").write_bytes(b"garbage" * 999)

    assert cache.record_runs([RunRecord("id", "job", 1.0, 2.0)]) == 1
    assert open_memo(cache_dir).get(["key"]) == [None]
    assert (cache_dir / FOLDER / "history.sqlite.damaged").read_bytes() == b"garbage" * 999


def test_a_full_disk_stores_nothing_and_loses_nothing(cache, cache_dir):
    """A limit on file size makes writes fail midway, as a full disk does, for root too."""
    put(cache, "before")
    code = """
import resource
from cachemgr.errors import UnavailableError
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
try:
    cache.publish([entry("small"), entry("large", bytes(1_000_000))])
except UnavailableError as error:
    print(holds(cache, "before"), error)
"""
    assert in_new_process(cache_dir, code).startswith("True cannot use the cache in")
    assert len(item_files(cache_dir)) == cache.stats().items == 1


def test_a_read_only_cache_is_still_read(cache, cache_dir, monkeypatch):
    """Permissions do not bind root, so the refusals of a read-only mount are supplied here."""

    def read_only_open(path, mode, **options):
        if mode != "rb":
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open(path, mode, **options)

    in_new_process(cache_dir, "put(cache, 'before')")
    before = {file: file.read_bytes() for file in cache_dir.rglob("*") if file.is_file()}
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    monkeypatch.setattr("cachemgr.store.disk.open", read_only_open, raising=False)

    with pytest.raises(UnavailableError, match="Read-only"):
        cache.publish([entry("after")])
    with pytest.raises(UnavailableError, match="readonly"):
        cache.claim(["key"], "holder", 5)
    assert cache.read(*cache.lookup(["before"], [PARSE])[0]) == b"bytes"
    assert {file: file.read_bytes() for file in before} == before


def test_a_file_in_place_of_the_directory_makes_the_cache_unavailable(cache, cache_dir):
    cache_dir.write_text("mine")

    assert not holds(cache, "a")
    with pytest.raises(UnavailableError):
        cache.publish([entry("a")])
    assert cache_dir.read_text() == "mine"


def test_prune_removes_a_dead_writers_files_and_not_a_living_ones(cache, cache_dir):
    in_new_process(cache_dir, "cache.receive(entry('dead')[0]).write(b'by')")
    item, data = entry("living")
    incoming = cache.receive(item)
    incoming.write(data)
    incoming.finish()

    assert cache.prune().orphans == 1
    assert [file.name for file in item_files(cache_dir)] == [incoming.file]


def test_an_item_replaced_by_its_equal_just_before_it_is_opened_is_read(cache, monkeypatch):
    item = put(cache, "a")

    def replace_then_open(store, file, record):
        monkeypatch.setattr(DiskStore, "open", real_open)
        put(cache, "a")
        return real_open(store, file, record)

    real_open = DiskStore.open
    monkeypatch.setattr(DiskStore, "open", replace_then_open)

    assert cache.read(item) == b"bytes"


def test_a_folder_that_others_can_write_holds_only_foreign_items(cache, cache_dir):
    put(cache, "a")
    assert not cache.lookup(["a"], [PARSE])[0][0].foreign
    (cache_dir / FOLDER).chmod(0o777)

    assert open_embedded(cache_dir, 10**7).lookup(["a"], [PARSE])[0][0].foreign
