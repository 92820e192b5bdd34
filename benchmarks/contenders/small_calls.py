"""A trivial function on many numbers, under each cache: `small_calls.py CACHE COUNT RUN`.

It prints the seconds, the sum and the calls that were made. Each contender first handles ten other numbers,
so that its imports and the opening of its cache are not timed.
"""

import json
import os
import sys
import time

contender, count, run = sys.argv[1], int(sys.argv[2]), sys.argv[3]
folder, calls = os.environ["CACHEMGR_DIR"], [0]


def square(n: int) -> int:
    calls[0] += 1
    return n * n


def looping(function):
    return lambda numbers: sum(map(function, numbers))


def with_joblib():
    import joblib

    return looping(joblib.Memory(folder, verbose=0).cache(square))


def with_diskcache():
    import diskcache

    return looping(diskcache.Cache(folder).memoize()(square))


def with_cocoindex():
    os.environ |= {"COCOINDEX_DISABLE_USAGE_TRACKING": "1", "COCOINDEX_DB": folder}
    import cocoindex as coco

    remembered = coco.fn(memo=True)(square)

    @coco.fn
    def main(start: int, stop: int) -> int:
        return sum(map(remembered, range(start, stop)))

    return lambda numbers: coco.App(
        f"from{numbers.start}", main, numbers.start, numbers.stop
    ).update_blocking()


def with_cached():
    import cachemgr_client as cm

    return looping(cm.cached(square, ignore=["calls"]))


def in_a_job(policy):
    import cachemgr_client as cm

    cm.configure(workers=1, policy=policy)
    step = cm.op(square, ignore=["calls"], per_record=policy != "off")
    # The earlier step differs between runs, so no split is reused and every row is looked up.
    return lambda numbers: sum(cm.from_items(numbers).filter(lambda _: run).map(step).collect())


total = {
    "joblib": with_joblib,
    "diskcache": with_diskcache,
    "CocoIndex": with_cocoindex,
    "cached": with_cached,
    "row": lambda: in_a_job("auto"),
    "job with no cache": lambda: in_a_job("off"),
}[contender]()
total(range(-10, 0))
calls[0], began = 0, time.perf_counter()
answer = total(range(count))
print(json.dumps([time.perf_counter() - began, answer, calls[0]]))
