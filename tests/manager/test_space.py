"""The size limit and `stats` against what the disk holds, and a Redis that is out of memory."""

import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
import redis

from cachemgr.embedded import open_embedded
from cachemgr.errors import UnavailableError
from cachemgr.item import SideInput
from cachemgr.shared import open_shared
from cachemgr.upkeep import Selection
from items import entry, item_blocks, put
from row_helpers import PLAIN, held, rows
from servers import Redis

LIMIT = 8_000_000
FILLINGS = {
    "items": "cache.publish([entry(f'{turn} {n}', seconds=1.0, notes={'a': 'b' * 400}) for n in range(100)])",
    "rows": "cache.add_rows('t', PLAIN, rows(range(turn * 6000, turn * 6000 + 6000), 16))",
}


@pytest.mark.parametrize("filling", FILLINGS)
def test_the_limit_and_stats_are_of_the_disk(cache_dir, filling):
    code = f"""
import sys; sys.path[:0] = {sys.path!r}
from items import *; from row_helpers import *; from cachemgr.embedded import open_embedded
cache = open_embedded({str(cache_dir)!r}, {LIMIT})
for turn in range(30):
    {FILLINGS[filling]}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    on_disk = sum(path.stat().st_blocks * 512 for path in cache_dir.rglob("*"))
    cache = open_embedded(cache_dir, LIMIT)

    stats = cache.stats()

    assert 0.85 * LIMIT < stats.bytes <= LIMIT
    assert 0 < on_disk - stats.bytes < 1_500_000
    assert sum(cache.space_by_job().values()) + stats.bookkeeping == stats.bytes
    smaller = open_embedded(cache_dir, LIMIT // 2)
    smaller.prune()
    assert 0.3 * LIMIT < smaller.stats().bytes <= LIMIT // 2


def test_the_logs_of_open_databases_count(cache_dir):
    cache = open_embedded(cache_dir, LIMIT)
    cache.add_rows("t", PLAIN, rows([-1]))
    with closing(sqlite3.connect(next(cache_dir.glob("*/row-journal.sqlite")))) as reader:
        reader.executescript("BEGIN; SELECT * FROM batches")  # so that the log cannot be emptied
        for number in range(600):
            cache.add_rows("t", PLAIN, rows([number]))

        counted, on_disk = cache.stats().bytes, sum(path.stat().st_size for path in cache_dir.rglob("*"))

    assert 0 < on_disk - counted < 1_200_000 < on_disk / 2


def test_an_index_of_the_first_format_is_recounted_in_blocks(cache_dir):
    with tarfile.open(Path(__file__).parents[1] / "compatibility/cache-v1.tar.gz") as archive:
        archive.extractall(cache_dir, filter="data")
    with closing(sqlite3.connect(next(cache_dir.glob("*/index.sqlite")))) as index:
        [(items, counted)] = index.execute("SELECT items, bytes FROM usage")
    cache = open_embedded(cache_dir, 10**9)

    assert (cache.stats().items, cache.stats().bytes) == (items, item_blocks(cache_dir))
    assert counted < cache.stats().bytes
    cache.remove([item.key for item in cache.items(Selection())])
    assert cache.stats().bytes == 0


def test_a_redis_that_restarts_over_its_memory_is_still_read_and_emptied(tmp_path):
    with Redis(tmp_path / "redis", persistent=False) as index:
        cache = open_shared(index.url, tmp_path / "store", 10**7)
        variants = [put(cache, "a", side_inputs=(SideInput("env", "LANG", lang),)) for lang in "xy"]
        cache.add_rows("t", PLAIN, rows([1]))
        cache.seal_rows()
        redis.Redis.from_url(index.url).save()
        kept = put(cache, "since the snapshot", b"paid", keep=True)
        index.kill()
        index.start()
        redis.Redis.from_url(index.url).config_set("maxmemory", 1)

        assert (cache.stats().items, cache.read(kept), held(cache, [1])) == (4, b"paid", [1])
        cache.touch([variants[0].key])
        with pytest.raises(UnavailableError, match="maxmemory"):
            cache.publish([entry("more")])
        assert (cache.remove([variants[0].key]), cache.verify().damaged) == (1, ())
        assert open_shared(index.url, tmp_path / "store", 1).prune().evicted == 2
        assert [item.key for item in cache.items(Selection())] == [kept.key]
