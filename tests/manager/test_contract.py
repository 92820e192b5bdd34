"""One suite for every index. `reopen` gives a second manager on the same cache, as in another process."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import fakeredis
import pytest
import redis

from cachemgr.description import Operation
from cachemgr.embedded import open_embedded
from cachemgr.errors import DamagedItemError, InputError, MissingItemError
from cachemgr.item import Departure, SideInput
from cachemgr.items.removal import MAX_VARIANTS
from cachemgr.run_record import Reason, RunRecord
from cachemgr.shared import open_shared
from cachemgr.upkeep import Selection
from items import COUNT, PARSE, SELECT, Clock, entry, flip_last_byte, holds, item_blocks, item_files, put
from servers import Redis

LIMIT = 100_000


@pytest.fixture(scope="module")
def real_redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), persistent=False) as server:
        yield server


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["sqlite", "fakeredis", "redis"])
def reopen(request, cache_dir, clock):
    if request.param == "sqlite":
        return lambda limit=LIMIT: open_embedded(cache_dir, limit, clock=clock)
    if request.param == "fakeredis":
        client = fakeredis.FakeRedis(server=fakeredis.FakeServer())
    else:
        client = redis.Redis.from_url(request.getfixturevalue("real_redis").url)
        client.flushall()
    return lambda limit=LIMIT: open_shared(client, cache_dir, limit, clock=clock)


@pytest.fixture
def cache(reopen):
    return reopen()


def test_an_item_comes_back_with_all_its_facts(cache, reopen, clock):
    facts = {"seconds": 1.5, "job": "caf\udce9", "labels": ("p",), "hosts": ("h",), "notes": {"n": [1, None]}}
    item = put(cache, "o\udc80", b"\x00\xff", writer="ci", keep=True, expires=clock.now + 5, **facts)

    [[found]] = reopen().lookup(["o\udc80"], [PARSE])

    assert found == replace(item, created=clock.now)
    assert cache.read(found) == b"\x00\xff"


@pytest.mark.parametrize("padding", [0, 40])
def test_matches_are_prefixes_longest_first(cache, padding):
    for operations in [(PARSE,), (PARSE, COUNT), (COUNT,), (PARSE, SELECT), (Operation("parse", "v2"),)]:
        put(cache, "a", operations=operations)
    wanted = [PARSE, COUNT, *[SELECT] * (1 + padding)]

    found = cache.lookup(["a", "b", "a"], wanted)

    prefixes = [(PARSE, COUNT), (PARSE,)]
    assert [[item.description.operations for item in items] for items in found] == [prefixes, [], prefixes]


def test_batches_larger_than_one_query_stay_in_order(reopen):
    cache, origins = reopen(10**7), [str(number) for number in range(1100)]
    assert all(cache.publish([entry(origin) for origin in origins]))

    assert [items[0].description.origin for items in cache.lookup(origins, [PARSE])] == origins
    keys = [item.key for item in cache.items(Selection())]
    assert keys == sorted(set(keys))
    assert cache.remove(keys) == 1100
    assert (cache.stats().items, cache.stats().bytes) == (0, 0)


def test_publishing_again_replaces_the_item_and_its_file(cache, cache_dir):
    old, new = put(cache, "a", b"old"), put(cache, "a", b"newer")

    assert (cache.stats().items, cache.stats().bytes) == (1, item_blocks(cache_dir)) == (1, 4096)
    assert cache.read(new) == b"newer"
    with pytest.raises(MissingItemError):
        cache.read(old)


def test_bytes_that_lack_their_digest_are_not_stored(cache, cache_dir):
    with pytest.raises(InputError, match="digest"):
        cache.publish([entry("good"), (entry("bad", b"12345")[0], b"54321")])
    assert item_files(cache_dir) == []


def test_only_the_newest_variants_are_kept(reopen, clock):
    cache = reopen(10**6)
    for number in range(MAX_VARIANTS + 3):
        clock.now += 1
        put(cache, "a", side_inputs=(SideInput("env", "LANG", str(number)),))

    [items] = cache.lookup(["a"], [PARSE])

    assert [int(item.side_inputs[0].digest) for item in items] == list(range(MAX_VARIANTS + 2, 2, -1))


def test_an_expired_item_goes_and_is_explained_until_it_is_stored_again(cache, clock, cache_dir):
    item = put(cache, "a", expires=clock.now + 10, seconds=2.0)
    put(cache, "unasked", expires=clock.now + 10)
    clock.now += 9
    assert holds(cache, "a")
    clock.now += 1

    assert not holds(cache, "a")
    assert cache.prune().expired == 1
    assert item_files(cache_dir) == []
    assert cache.departures([item.key]) == {item.key: Departure("expired", 2.0)}
    put(cache, "a")
    assert cache.departures([item.key]) == {}


def test_a_selection_needs_every_condition(cache, clock):
    first = put(cache, "a", job="nightly", writer="ci", labels=("tidy",))
    clock.now += 10
    put(cache, "b", operations=(COUNT,), job="nightly", writer="laptop")

    def origins(**conditions):
        return sorted(item.description.origin for item in cache.items(Selection(**conditions)))

    assert origins(job="nightly") == ["a", "b"]
    assert origins(job="nightly", writer="laptop") == origins(operation="count") == ["b"]
    assert origins(operation="tidy") == origins(created_before=clock.now - 1) == ["a"]
    assert origins(key=first.key) == origins(key=first.key[:9]) == ["a"]
    assert origins(job="other") == []


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "grown": lambda path: path.write_bytes(path.read_bytes() + b"!"),
    "flipped": flip_last_byte,
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_item_is_reported_never_read_and_then_gone(cache, cache_dir, damage):
    item, sound = put(cache, "a"), put(cache, "b")
    DAMAGE[damage](*item_files(cache_dir, item.key))

    assert cache.verify().damaged == (item.key,)
    with pytest.raises(DamagedItemError):
        cache.read(item)

    assert cache.departures([item.key])[item.key].reason == "damaged"
    assert [found.key for found in cache.items(Selection())] == [sound.key]


def test_five_times_the_limit_leaves_the_costly_small_items(reopen, cache_dir):
    caches = [reopen(), reopen()]
    for number in range(10):
        put(caches[0], f"costly {number}", bytes(500), seconds=60.0)
    for number in range(100):
        caches[number % 2].publish([entry(f"bulky {number}", bytes(5000), seconds=0.1)])
        assert caches[0].stats().bytes <= LIMIT

    assert all(holds(caches[1], f"costly {number}") for number in range(10))
    assert LIMIT * 0.9 < item_blocks(cache_dir) <= LIMIT


def test_kept_items_are_never_evicted(cache, reopen):
    put(cache, "kept", bytes(40_000), keep=True)
    evicted = put(cache, "plain", bytes(40_000), seconds=1.0)
    put(cache, "costly", bytes(40_000), seconds=100.0)

    assert cache.departures([evicted.key]) == {evicted.key: Departure("evicted", 1.0)}
    assert reopen(1).prune().evicted == 1
    assert [item.description.origin for item in cache.items(Selection())] == ["kept"]


def test_what_a_job_is_about_to_read_is_shielded_for_a_while(cache, clock):
    cache.touch([put(cache, "wanted", bytes(60_000), seconds=0.01).key])

    assert cache.publish([entry("costly", bytes(60_000), seconds=100.0)]) == [False]
    assert holds(cache, "wanted")
    clock.now += 3600
    assert cache.publish([entry("costly", bytes(60_000), seconds=100.0)]) == [True]


def test_of_equal_items_the_used_one_stays_and_the_oldest_goes(cache, clock):
    for origin in "abc":
        clock.now += 1
        item = put(cache, origin, bytes(30_000), seconds=1.0)
        cache.touch([item.key] if origin == "a" else [])
    clock.now += 3600

    put(cache, "d", bytes(30_000), seconds=1.0)

    assert [holds(cache, origin) for origin in "abcd"] == [True, False, True, True]


def test_an_item_larger_than_the_cache_displaces_nothing(cache, cache_dir):
    put(cache, "small")

    assert cache.publish([entry("huge", bytes(LIMIT), seconds=1e6), entry("next")]) == [False, True]
    assert len(item_files(cache_dir)) == 2


def test_concurrent_writers_keep_the_limit_and_the_accounts(reopen, cache_dir):
    def write(seed):
        cache, chance = reopen(), random.Random(seed)
        for _ in range(25):
            data = bytes(chance.randrange(20_000))
            cache.publish([entry(str(chance.randrange(30)), data, seconds=chance.random())])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))

    assert reopen().stats().bytes == item_blocks(cache_dir) <= LIMIT
    assert reopen().verify().damaged == ()


def test_a_lease_has_one_holder_until_it_is_released(cache, reopen):
    other = reopen()
    assert cache.claim(["a"], "first", 5) == [True]
    assert other.claim(["a", "b"], "second", 5) == [False, True]
    assert cache.claim(["a"], "first", 5) == [True]
    other.release(["a"], "second")
    assert other.renew(["a", "unclaimed"], "second", 5) == [False, False]
    assert other.wait(["a", "b"], 0.01) == []

    cache.release(["a"], "first")

    assert other.wait(["a", "b"], 60) == ["a"]


def test_a_lease_passes_on_unless_it_is_renewed(cache, clock):
    cache.claim(["living", "dead"], "first", 5)
    clock.now += 4
    assert cache.renew(["living"], "first", 5) == [True]
    clock.now += 4

    assert cache.claim(["living", "dead"], "second", 5) == [False, True]
    assert cache.renew(["dead"], "first", 5) == [False]


def test_history_is_filtered_newest_first_and_replaced_by_id(cache, reopen):
    reasons = (Reason("first-run", "parse", "new", 2),)
    runs = [
        RunRecord(str(n), "ab"[n % 2], float(n), 1.0, writer="xy"[n // 4], reasons=reasons) for n in range(6)
    ]
    assert cache.record_runs(runs) == 6
    assert cache.record_runs([replace(runs[0], job="b")]) == 0

    def ids(**conditions):
        return "".join(run.id for run in reopen().runs(**conditions))

    assert cache.runs(limit=1) == [runs[5]]
    assert (ids(), ids(job="a"), ids(job="b"), ids(writer="y")) == ("543210", "42", "5310", "54")
    assert (ids(job="b", writer="x", limit=2), ids(since=3.0), ids(limit=0), ids(job="")) == (
        "31",
        "543",
        "",
        "",
    )
