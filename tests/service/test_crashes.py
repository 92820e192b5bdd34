"""After `kill -9` and a restart, every item that is listed can be read whole."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis
import urllib3

from cachemgr.errors import UnavailableError
from cachemgr.shared import open_shared
from cachemgr.upkeep import Selection
from items import entry, holds, item_blocks, item_files, put
from servers import Redis, Server, dead_server, silent_server

LIMIT = 4_000_000


def kill_amid_uploads(server, victim):
    """The uploads overflow the cache, so the kill falls amid evictions too."""
    busy = threading.Event()

    def upload(writer):
        with suppress(UnavailableError):
            for number in range(2000):
                data = os.urandom([2000, 1_200_000][number % 2])
                server.client().publish([entry(f"{writer} {number}", data, seconds=1.0)])
                if number == 5:
                    busy.set()

    with ThreadPoolExecutor(3) as pool:
        uploads = pool.map(upload, range(3))
        assert busy.wait(120)
        victim.kill()
        list(uploads)


def assert_healthy(cache):
    items = list(cache.items(Selection()))
    assert items
    assert [len(cache.read(item)) for item in items] == [item.size for item in items]
    assert cache.verify().damaged == ()
    put(cache, "afterwards", seconds=100.0)
    assert cache.stats().bytes <= LIMIT


def test_the_server_is_killed(tmp_path):
    with Server(tmp_path / "served", max_size=LIMIT) as server:
        kill_amid_uploads(server, server)

        assert_healthy(server.start().client())
        assert item_blocks(server.folder) == server.client().stats().bytes


def test_redis_is_killed_and_then_one_of_the_two_servers_that_share_it(tmp_path):
    with Redis(tmp_path / "redis") as index:
        flags = {"redis": index.url, "store": tmp_path / "store", "max_size": LIMIT}
        with Server(tmp_path / "first", **flags) as first, Server(tmp_path / "second", **flags) as second:
            assert second.client().read(put(first.client(), "shared", b"both", keep=True)) == b"both"
            assert [one.client().claim(["0" * 64], one.url, 600) for one in (first, second)] == [
                [True],
                [False],
            ]

            kill_amid_uploads(first, index)
            probes = [
                urllib3.request("GET", second.url + path, timeout=60) for path in ("/healthz", "/readyz")
            ]
            assert [probe.status for probe in probes] == [200, 503]
            index.start()
            assert_healthy(second.client())

            kill_amid_uploads(first, first)
            assert_healthy(second.client())
            assert holds(second.client(), "shared")


def test_redis_comes_back_from_an_old_snapshot_or_empty(tmp_path):
    with Redis(tmp_path / "redis", persistent=False) as index:
        cache = open_shared(index.url, tmp_path / "store", LIMIT)
        removed = put(cache, "removed since")
        put(cache, "replaced since", b"old")
        redis.Redis.from_url(index.url).save()
        cache.remove([removed.key])
        put(cache, "replaced since", b"new")
        put(cache, "added since", b"added")

        index.kill()
        index.start()
        assert sorted(map(cache.read, cache.items(Selection()))) == [b"added", b"new"]

        redis.Redis.from_url(index.url).flushall()
        assert sorted(map(cache.read, cache.items(Selection()))) == [b"added", b"new"]


@pytest.mark.parametrize("broken", [dead_server, silent_server])
def test_without_redis_an_upload_fails_and_leaves_no_file(tmp_path, monkeypatch, broken):
    monkeypatch.setattr("cachemgr.index.redis_script._TIMEOUT_SECONDS", 0.1)

    with broken() as url, pytest.raises(UnavailableError, match="cannot use Redis") as caught:
        open_shared(url.replace("http://", "redis://:secret@"), tmp_path, LIMIT).publish([entry("a")])

    assert "secret" not in str(caught.value)
    assert item_files(tmp_path) == []
