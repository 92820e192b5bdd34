"""The service over a real Redis: lookup time, memory during a large transfer, and errors under load.

    python benchmarks/service.py [--quick]

It needs redis-server, the `dev` extra, about 2 GB of memory and 1 GB of disk. The bare read is one
HMGET of the same entries through redis-py, undecoded. Lookups are timed from the client: request,
server, Redis, reply and decoding into items.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
import redis
import urllib3
from blake3 import blake3

from cachemgr.description import Description, Operation, prefix_digests
from cachemgr.digests import digest_bytes
from cachemgr.errors import CacheError
from cachemgr.index import origin_id
from cachemgr.index.redis_index import RedisIndex
from cachemgr.index.redis_script import NAMESPACE, Script
from cachemgr.item import Item
from cachemgr.items.filing import Filer, StoredItems
from cachemgr.records import pack
from cachemgr.store.disk import DiskStore
from cachemgr.wire import FACTS_LENGTH, item_facts
from cachemgr_estimator.eviction import EvictionPolicy
from cachemgr_estimator.units import format_size

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Redis, Server

OPERATIONS = tuple(Operation(name, digest_bytes(name.encode())) for name in ("read", "parse", "count"))
SHELF = f"{NAMESPACE}prefix:{prefix_digests(OPERATIONS)[-1]}"
ORIGINS = 1000
CLIENTS = 32


def origin(number):
    return digest_bytes(b"%d" % number)


def filled(stack, folder, count):
    """A server whose index has this many items. Their files, which no lookup reads, are left out."""
    url = stack.enter_context(Redis(folder, persistent=False)).url
    client, filer = redis.Redis.from_url(url), Filer(EvictionPolicy(), clock=0.0)
    index = RedisIndex(Script(client), StoredItems(DiskStore(str(folder))))
    facts = {
        "job": "benchmark",
        "labels": ("read", "parse", "count"),
        "hosts": ("host",),
        "notes": {"pace": 1.0},
    }
    with ThreadPoolExecutor(1) as adder:
        adding = adder.submit(index.usage)
        for start in range(0, count, 1000):
            items = (
                Item(Description(origin(n), OPERATIONS), 100, origin(n), 1.0, **facts)
                for n in range(start, start + 1000)
            )
            stamped = (filer.stamp(item, time.time()) for item in items)
            filings = [filer.filing(item, f"{item.key}.{'0' * 32}", record) for item, record in stamped]
            adding.result()
            adding = adder.submit(index.add, filings)
    remote = stack.enter_context(Server(folder, redis=url)).client()
    assert remote.stats().items == count
    return remote, client


def timed(action, *arguments):
    began = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - began, result


def lookups(folder, sizes, rounds):
    """Sizes and kinds take turns, so that they share the machine's noise."""
    chance = random.Random(1)
    times = {size: [] for size in sizes}
    with ExitStack() as stack:
        caches = {size: filled(stack, folder / str(size), size) for size in sizes}
        for _ in range(rounds):
            for size, (remote, client) in caches.items():
                origins = list(map(origin, chance.sample(range(size), ORIGINS)))
                fields = list(map(origin_id, origins))
                ours, found = timed(remote.lookup, origins, OPERATIONS)
                bare, entries = timed(client.hmget, SHELF, fields)
                assert all(found) and all(entries)
                times[size].append((ours, bare))
                del found, entries
    medians = {size: [median(column) for column in zip(*rows, strict=True)] for size, rows in times.items()}
    for size, (ours, bare) in medians.items():
        print(
            f"{ORIGINS:,}-origin lookup among {size:,} items: {ours * 1000:.1f} ms, bare Redis read "
            f"{bare * 1000:.1f} ms, ratio {ours / bare:.1f} (target: at most 5)"
        )
    growth = medians[sizes[1]][0] / medians[sizes[0]][0]
    print(f"{sizes[1]:,} items against {sizes[0]:,}: ratio {growth:.2f} (target: at most 1.5)")


def transfer(server, megabytes):
    """The server's peak resident memory while an item goes in and out."""
    block, hasher = os.urandom(10**6), blake3()
    for _ in range(megabytes):
        hasher.update(block)
    item = Item(Description(f"{megabytes} MB", OPERATIONS), megabytes * len(block), hasher.hexdigest())
    facts, url = pack(item_facts(item)), f"{server.url}/v1/items/{item.key}"

    def in_and_out():
        headers = {FACTS_LENGTH: str(len(facts)), "Content-Length": str(len(facts) + item.size)}
        stored = urllib3.request("PUT", url, body=[facts, *[block] * megabytes], headers=headers, timeout=60)
        assert stored.json() == {"stored": True}
        received = blake3()
        for chunk in urllib3.request("GET", url, preload_content=False, timeout=60).stream(2**20):
            received.update(chunk)
        assert received.hexdigest() == item.digest

    process, peak = psutil.Process(server.process.pid), 0
    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(in_and_out)
        while not moving.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        moving.result()
    server.client().remove([item.key])
    return peak


def load(server, seconds):
    """Each client does what a job does, on origins that the others want too."""
    deadline = time.monotonic() + seconds

    def client(number):
        remote, chance, rounds, errors = server.client(), random.Random(number), 0, []
        while time.monotonic() < deadline:
            rounds += 1
            origins = [origin(chance.randrange(5000)) for _ in range(20)]
            data = origins[0].encode() * 1000
            item = Item(Description(origins[0], OPERATIONS), len(data), digest_bytes(data), 1.0)
            try:
                if hits := remote.lookup(origins, OPERATIONS)[0]:
                    assert remote.read(hits[0]) == data
                elif remote.claim([item.key], str(number), 5) == [True]:
                    if not remote.lookup(origins[:1], OPERATIONS)[0]:
                        assert remote.publish([(item, data)]) == [True]
                    remote.release([item.key], str(number))
                else:
                    remote.wait([item.key], 1)
            except CacheError as error:
                errors.append(error)
        return rounds, errors

    with ThreadPoolExecutor(CLIENTS) as pool:
        results = list(pool.map(client, range(CLIENTS)))
    errors = [error for _, errors in results for error in errors]
    print(
        f"{CLIENTS} clients for {seconds} s: {sum(rounds for rounds, _ in results):,} rounds, "
        f"{len(errors)} errors (target: 0)",
        *errors[:3],
        sep="\n",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="30,000 items, 100 MB and 5 s of load")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lookups(folder, (10_000, 30_000 if quick else 1_000_000), 30 if quick else 60)
        with Redis(folder / "redis") as index, Server(folder / "served", redis=index.url) as server:
            megabytes = 100 if quick else 1000
            small, large = transfer(server, 10), transfer(server, megabytes)
            print(
                f"Server's peak memory: {format_size(small)} for a 10 MB item, {format_size(large)} for "
                f"{megabytes:,} MB, ratio {large / small:.2f} (target: flat)"
            )
            load(server, 5 if quick else 60)


if __name__ == "__main__":
    main()
