"""Replay a SWIM trace through the manager's own eviction, and through LRU.

    python benchmarks/eviction.py facebook-2010.tsv

The trace has sizes and input paths, but no runtimes and no operations, so costs come from a model:

- Jobs that read one path share their map step, and a path never changes.
- The item is that step's output for the job that misses: its shuffle bytes or, for a job without a
  shuffle, its output bytes, plus 1 KB. One larger than the cache is not stored.
- Computing it takes 10 s plus its input at 50 MB/s. Loading it runs at 500 MB/s. A hit saves the
  difference, and an item that saves nothing is not stored.

Nothing is timed. The caches hold 0.1%, 1% and 10% of what an unlimited one would.
"""

import argparse
import tempfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from cachemgr.description import Description
from cachemgr.embedded import open_embedded
from cachemgr.item import Item
from cachemgr.items.filing import Filer, stored_size
from cachemgr_estimator.eviction import EvictionPolicy
from cachemgr_estimator.units import format_size

SHARES = (0.001, 0.01, 0.1)


class Job(NamedTuple):
    submitted: float
    item: Item


def read_trace(path):
    jobs, highest = [], -1
    for line in path.read_text().splitlines():
        _, submitted, _, read, shuffled, written, name = line.split("\t")[:7]
        # The trace numbers a repeated path one too low.
        number = int(name.removeprefix("inputPath"))
        number, highest = (number, number) if number > highest else (number + 1, highest)
        size = (int(shuffled) or int(written)) + 1000
        saved = 10 + int(read) / 50e6 - size / 500e6
        jobs.append(Job(float(submitted), Item(Description(str(number), ()), size, "", saved)))
    return jobs


def replay_lru(jobs, capacity):
    """The seconds saved, and the bytes held at the end."""
    held, size, saved = OrderedDict(), 0, 0.0
    for _, item in jobs:
        if item.key in held:
            held.move_to_end(item.key)
            saved += held[item.key].seconds
        elif item.seconds > 0 and stored_size(item) <= capacity:
            held[item.key] = item
            size += stored_size(item)
            while size > capacity:
                size -= stored_size(held.popitem(last=False)[1])
    return saved, size


def replay_manager(jobs, capacity):
    """The real index and eviction. Only the items' files are left unwritten."""
    now, saved = 0.0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        manager = open_embedded(folder, capacity, clock=lambda: now)
        for now, item in jobs:
            if hits := manager.get([item.key]):
                manager.touch([item.key])
                saved += hits[0].seconds
            elif item.seconds > 0 and stored_size(item) <= capacity:
                stamped, record = Filer(EvictionPolicy(), clock=0.0).stamp(item, now)
                manager.admit([SimpleNamespace(item=stamped, record=record, file=item.key)])
        assert manager.stats().bytes <= capacity
    return saved


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", type=Path, help="a SWIM trace with input paths")
    parser.add_argument("--quick", action="store_true", help="only the first 3,000 jobs")
    options = parser.parse_args()
    jobs = read_trace(options.trace)[: 3000 if options.quick else None]
    most, total = replay_lru(jobs, float("inf"))
    rereads = 1 - len({item.key for _, item in jobs}) / len(jobs)
    print(f"{len(jobs):,} jobs, {rereads:.1%} reread a path")
    print(f"An unlimited cache holds {format_size(total)} and saves {most / 3600:,.0f} h\n")
    print(f"{'cache':>10} {'LRU saves':>10} {'ours':>10} {'ratio':>6}")
    ratios = []
    for share in SHARES:
        capacity = int(total * share)
        lru, ours = replay_lru(jobs, capacity)[0], replay_manager(jobs, capacity)
        ratios.append(ours / lru)
        print(f"{format_size(capacity):>10} {lru / 3600:8,.0f} h {ours / 3600:8,.0f} h {ratios[-1]:6.2f}")
    print(f"\nlowest ratio {min(ratios):.2f} (target: at least 1.00)")
    print(f"highest ratio {max(ratios):.2f} (target: at least 1.10)")


if __name__ == "__main__":
    main()
