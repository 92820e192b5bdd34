"""Row tables on every index. `reopen` gives a second manager on the same cache."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import redis

from cachemgr.embedded import open_embedded
from cachemgr.errors import InputError
from cachemgr.item import SideInput
from cachemgr.items.removal import MAX_VARIANTS
from cachemgr.rows.row import Row, Terms
from cachemgr.shared import open_shared
from cachemgr.upkeep import Selection
from items import Clock, flip_last_byte, item_files, put
from row_helpers import KEPT, PLAIN, held, key, rows, value, values
from servers import Redis

LANG = SideInput("env", "LANG", "c")


@pytest.fixture(scope="module")
def real_redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), persistent=False) as server:
        yield redis.Redis.from_url(server.url)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["sqlite", "redis"])
def reopen(request, cache_dir, clock):
    if request.param == "sqlite":
        return lambda limit=10**8: open_embedded(cache_dir, limit, clock=clock)
    client = request.getfixturevalue("real_redis")
    client.flushall()
    return lambda limit=10**8: open_shared(client, cache_dir, limit, clock=clock)


@pytest.fixture
def cache(reopen):
    return reopen()


@pytest.fixture(params=["journal", "packs"])
def add(request, cache):
    def add(terms, some, table="t"):
        cache.add_rows(table, terms, some)
        if request.param == "packs":
            cache.seal_rows()

    return add


def lose_the_indexes(cache_dir, request):
    for path in cache_dir.glob("*/*index.sqlite*"):
        path.unlink()
    if request.node.callspec.params["reopen"] == "redis":
        request.getfixturevalue("real_redis").flushall()


def test_an_empty_cache_has_no_rows_and_stays_empty(cache, cache_dir):
    cache.touch_rows(["t"])
    cache.keep_rows("t")

    assert (cache.row_tables(["t"]), values(cache, [1]), cache.seal_rows()) == ([False], [[]], [])
    assert (cache.forget_rows("t", [key(1)]), cache.rows_departure("t")) == (0, None)
    assert list(cache_dir.glob("*/*")) == []


def test_a_row_comes_back_with_all_its_facts_and_only_from_its_table(cache, add, reopen, clock):
    terms = Terms(
        (LANG,), True, 60, clock.now + 99, "caf\udce9", "p", {"pickled": True, "n": [1, None]}, True
    )
    own = (SideInput("file", "a\udc80", "d"),)
    add(terms, [Row(key(1), b"", 0.25, own), Row(key(2), b"\x00", 0.001)])

    [first], missing, [second] = reopen().find_rows("t", [key(1), key(3), key(2)], 100)

    assert (first[:4], second[:4]) == ((b"", 0.25, own, clock.now), (b"\x00", 0.001, (), clock.now))
    assert first.terms is second.terms
    assert vars(first.terms) == vars(terms)
    assert not missing
    assert (cache.row_tables(["other", "t"]), values(cache, [1], "other")) == ([False, True], [[]])


def test_keys_that_share_a_hash_are_told_apart(cache, add):
    twin = (int.from_bytes(key(1)) + 2**47 - 115).to_bytes(16)
    add(PLAIN, rows([1]))

    assert not cache.find_rows("t", [twin], 100)[0]


def test_a_key_of_another_length_is_refused(cache):
    with pytest.raises(InputError, match="16 bytes"):
        cache.add_rows("t", PLAIN, [*rows([1]), Row(b"short", b"", 0.0)])
    assert cache.row_tables(["t"]) == [False]


@pytest.mark.parametrize("row", [Row(key(1), "text", 0.0), Row(key(1), b"", None)])
def test_a_row_that_no_pack_could_hold_does_not_reach_the_journal(cache, row):
    with pytest.raises(TypeError):
        cache.add_rows("t", PLAIN, [row])
    assert cache.seal_rows() == []


def test_threads_and_forks_add_and_find_at_once(cache_dir):
    code = f"""
import os, sys
sys.path[:0] = {sys.path!r}
from concurrent.futures import ThreadPoolExecutor
from cachemgr.embedded import open_embedded
from row_helpers import *
cache = open_embedded({str(cache_dir)!r}, 300_000)
cache.row_tables(["t"])

def work(first):
    for start in range(first, first + 400, 10):
        cache.add_rows("t", KEPT, rows(range(start, start + 10)))
        assert len(held(cache, range(first, start + 10))) == start + 10 - first

with ThreadPoolExecutor(3) as pool:
    threads = pool.map(work, [0, 400, 800])
    for first in (1200, 1600):
        if not os.fork():
            work(first)
            os._exit(0)
    assert [os.wait()[1], os.wait()[1], *threads] == [0, 0, None, None, None]
"""
    subprocess.run([sys.executable, "-c", code], check=True)

    assert len(held(open_embedded(cache_dir, 10**7), range(2000))) == 2000


def test_a_row_replaces_its_like_and_stands_beside_others(cache, add):
    add(PLAIN, [Row(key(1), b"first", 0), Row(key(1), b"second", 0)])
    assert values(cache, [1]) == [[b"second"]]
    add(PLAIN, [Row(key(1), b"own", 0, (LANG,))])
    add(replace(PLAIN, side_inputs=(LANG,)), [Row(key(1), b"shared", 0)])
    add(replace(PLAIN), [Row(key(1), b"third", 0)])

    assert values(cache, [1]) == [[b"third", b"shared", b"own"]]


def test_variants_are_bounded_but_for_kept_ones(cache, add):
    add(KEPT, [Row(key(1), b"paid", 0)])
    for number in range(80):
        add(Terms((SideInput("env", "N", str(number)),)), [Row(key(1), bytes([number]), 0)])

    assert values(cache, [1]) == [[*(bytes([79 - age]) for age in range(MAX_VARIANTS)), b"paid"]]
    cache.prune()
    assert cache.stats().items == MAX_VARIANTS + 1


def test_an_answer_ends_once_its_values_pass_the_bound(cache, add):
    add(PLAIN, rows(range(10), size=100))
    keys = [*map(key, range(-1, 10))]

    assert [len(cache.find_rows("t", keys, bound)) for bound in (0, 250, 300, 1000)] == [2, 4, 5, 11]


def unexpired(cache, numbers, now):
    found = zip(numbers, cache.find_rows("t", [*map(key, numbers)], 10**6), strict=True)
    return [number for number, some in found if some and some[0].terms.expiry(some[0].created) > now]


def test_rows_expire_one_by_one_and_their_pack_with_the_last(cache, clock, cache_dir):
    for number in range(2):
        cache.add_rows("t", Terms(ttl=10), rows([number]))
        clock.now += 4
    cache.add_rows("t", Terms(ttl=100, expires=clock.now + 1), rows([2]))
    assert (unexpired(cache, range(3), clock.now), cache.rows_departure("t")) == ([0, 1, 2], None)
    cache.seal_rows()

    clock.now += 2
    assert (unexpired(cache, range(3), clock.now), cache.rows_departure("t").reason) == ([1], "expired")
    clock.now += 4
    assert (unexpired(cache, range(3), clock.now), cache.row_tables(["t"])) == ([], [False])
    assert (cache.prune().expired, item_files(cache_dir), held(cache, range(3))) == (1, [], [])


def test_an_expired_row_comes_after_those_that_can_be_used(cache, add, clock):
    add(Terms(ttl=100), [Row(key(1), b"older", 0)])
    add(Terms(ttl=1), [Row(key(1), b"expired", 0)])
    clock.now += 1

    assert values(cache, [1]) == [[b"older", b"expired"]]


def test_rows_that_expire_in_the_journal_reach_no_pack(cache, clock):
    cache.add_rows("t", Terms(ttl=1), rows([1]))
    clock.now += 1

    assert (cache.seal_rows(), held(cache, [1]), cache.rows_departure("t").reason) == ([], [], "expired")


def test_large_values_replace_and_are_replaced_by_small_ones(cache, reopen):
    cache.add_rows("t", PLAIN, [*rows([1], 3_000_000), *rows([2]), *rows([3], 300_000)])
    assert values(reopen(), [1, 2, 3]) == [[value(1, 3_000_000)], [value(2)], [value(3, 300_000)]]

    cache.add_rows("t", PLAIN, [*rows([1]), *rows([2], 300_000)])
    cache.forget_rows("t", [key(3)])

    assert values(cache, [1, 2, 3]) == [[value(1)], [value(2, 300_000)], []]
    assert cache.stats().bytes < 400_000


def test_the_journal_seals_itself_and_each_pack_is_handed_out_once(reopen):
    worker, other, driver = reopen(10**6), reopen(10**6), reopen(10**6)
    other.add_rows("unrelated", PLAIN, rows([1]))
    for start in range(0, 3000, 100):
        worker.add_rows("t", PLAIN, rows(range(start, start + 100)))
    assert driver.find_rows("t", [key(0)], 100)[0][0].pack

    packs = driver.seal_rows("t")

    assert {row.pack for [row] in driver.find_rows("t", [*map(key, range(3000))], 10**6)} == {
        pack.key for pack in packs
    }
    assert (worker.seal_rows(), len(other.seal_rows())) == ([], 1)


def test_small_packs_are_merged_but_never_across_terms(cache):
    kinds = [PLAIN, replace(PLAIN, foreign=True), replace(PLAIN, notes={"pickled": True})]
    for number in range(120):
        cache.add_rows("t", kinds[number % 3], rows([number]))
        cache.seal_rows()

    found = cache.find_rows("t", [*map(key, range(120))], 10**6)
    assert [vars(row.terms) for [row] in found] == [vars(kind) for kind in kinds] * 40
    assert cache.stats().items <= 3 * 7


def test_storing_a_table_again_and_again_does_not_grow_it(cache):
    sizes = []
    for _ in range(5):
        cache.add_rows("t", KEPT, rows(range(1500), 200))
        sizes.append(cache.stats().bytes)

    assert sizes[-1] < 1.1 * sizes[0]
    assert len(held(cache, range(1500))) == 1500


def test_eviction_takes_unused_packs_says_so_and_spares_kept_ones(reopen, clock):
    cache = reopen(400_000)
    for table, terms in [("paid", KEPT), ("used", PLAIN), ("idle", PLAIN)]:
        cache.add_rows(table, terms, rows(range(500), 200))
        cache.seal_rows()
    cache.touch_rows(["used"])
    clock.now += 3600

    put(cache, "costly", bytes(130_000), seconds=100.0)

    assert [len(held(cache, range(500), table)) for table in ("paid", "used")] == [500, 500]
    assert len(held(cache, range(500), "idle")) < 250
    assert (cache.rows_departure("idle").reason, cache.rows_departure("used")) == ("evicted", None)


def test_pruning_to_nothing_spares_kept_rows_in_the_journal(cache, reopen):
    cache.add_rows("t", KEPT, rows([1]))
    cache.add_rows("t", PLAIN, rows([2]))

    reopen(1).prune()

    assert held(cache, [1, 2]) == [1]


def test_what_is_kept_afterwards_stays_kept_in_a_rebuilt_index(cache, reopen, cache_dir, clock, request):
    item = put(cache, "held", b"paid for")
    cache.add_rows("by pack", PLAIN, rows([1]))
    [pack] = cache.seal_rows()
    cache.add_rows("t", PLAIN, rows([1]))
    cache.seal_rows()
    cache.add_rows("t", PLAIN, rows([2]))
    cache.add_rows("other", PLAIN, rows([1]))
    clock.now += 5

    cache.keep([item.key, pack.key, "0" * 64])
    cache.keep_rows("t")
    lose_the_indexes(cache_dir, request)
    reopen(1).prune()

    assert cache.get([item.key]) == [replace(item, keep=True, created=clock.now - 5)]
    assert [held(cache, [1, 2], table) for table in ("t", "by pack", "other")] == [[1, 2], [1], []]
    assert cache.find_rows("t", [key(1)], 100)[0][0].terms.keep


def test_forgotten_rows_stay_away_until_they_are_added_again(cache, add, cache_dir, request):
    add(KEPT, rows(range(4)))
    add(PLAIN, rows([1]))
    copies = [
        (pack, cache.read(pack))
        for pack in cache.get([row.pack for row in cache.find_rows("t", [key(1)], 99)[0]])
    ]

    assert cache.forget_rows("t", [key(1), key(2), key(2), key(9)]) == 2
    assert held(cache, range(4)) == [0, 3]
    add(KEPT, rows([2]))
    cache.seal_rows()
    cache.publish(copies)
    lose_the_indexes(cache_dir, request)

    assert held(cache, range(4)) == [0, 2, 3]


def test_a_lost_row_index_can_be_rebuilt_a_pack_at_a_time(reopen, cache_dir):
    """A server does so, to answer each request in time."""
    cache = reopen(10**6)
    cache.add_rows("t", PLAIN, rows(range(3600)))
    packs = cache.seal_rows()
    for path in cache_dir.glob("*/row-index.sqlite*"):
        path.unlink()

    assert [cache.rows.index_for("t", 0) for _ in packs] == [False, False, True]
    assert len(held(cache, range(3600))) == 3600


def test_forgotten_rows_leave_the_disk(cache, cache_dir):
    cache.add_rows("t", KEPT, rows(range(4), 64))
    cache.seal_rows()

    cache.forget_rows("t", [key(1)])
    cache.seal_rows()

    stored = b"".join(file.read_bytes() for file in item_files(cache_dir))
    assert [value(number, 64) in stored for number in range(4)] == [True, False, True, True]


def test_listing_and_removing_cover_the_journal(cache, add):
    add(PLAIN, rows([1]))
    add(Terms(job="weekly", label="embed"), rows([2]))
    assert held(cache, [1, 2]) == [1, 2]

    assert cache.remove([item.key for item in cache.items(Selection(operation="parse"))]) == 1

    assert held(cache, [1, 2]) == [2]
    assert [(item.job, item.seconds) for item in cache.items(Selection())] == [("weekly", 0.001)]


@pytest.mark.parametrize("damage", [flip_last_byte, Path.unlink, lambda path: path.write_text("")])
def test_a_damaged_pack_is_reported_missed_and_explained(cache, cache_dir, damage):
    cache.add_rows("t", KEPT, rows([1]))
    cache.add_rows("t", PLAIN, rows(range(2, 5000)))
    pack = next(pack for pack in cache.seal_rows() if not pack.keep)
    damage(*item_files(cache_dir, pack.key))

    assert cache.verify().damaged == (pack.key,)
    assert held(cache, [4999, 1, 2]) == [1]
    assert (cache.rows_departure("t").reason, cache.verify().damaged) == ("damaged", ())


@pytest.mark.slow
def test_a_large_table_is_all_found_and_takes_under_100_bytes_a_row(cache_dir):
    code = f"""
import random, sys
sys.path[:0] = {sys.path!r}
from cachemgr.embedded import open_embedded
from row_helpers import *
cache = open_embedded({str(cache_dir)!r}, 10**9)
for start in range(0, 250_000, 200):
    some = rows(range(start, start + 200), 16)
    cache.add_rows("t", PLAIN, [row._replace(seconds=random.random()) for row in some])
cache.seal_rows()
"""
    subprocess.run([sys.executable, "-c", code], check=True)

    assert sum(path.stat().st_blocks * 512 for path in cache_dir.rglob("*")) < 100 * 250_000
    some = range(0, 250_000, 23)
    assert held(open_embedded(cache_dir, 10**9), some) == [*some]
