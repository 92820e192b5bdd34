"""Functions for the scan, each marked with what can reach its result. As a script it prints the mistakes."""

import asyncio
import contextlib
import dataclasses
import datetime
import functools
import heapq
import json
import logging
import os
import random
import secrets
import sqlite3
import sys
import time
import uuid
import warnings
from collections import defaultdict
from datetime import date
from random import choice
from time import time as clock

from cachemgr_client.declared import op
from cachemgr_client.side_inputs.process import scan_code

CASES = []
log = logging.getLogger(__name__)


def finds(*expected):
    def add(*functions):
        CASES.extend((function, set(expected)) for function in functions)
        return functions[0]

    return add


nothing, the_time, a_timer = finds(), finds("the clock (time.time)"), finds("the clock (time.perf_counter)")
now, an_id = finds("the clock (datetime.now)"), finds("unseeded randomness (uuid.uuid4)")
today, draws = finds("the date"), finds("draws")


@now
def stamp():
    return datetime.datetime.now()


@now
def imports_inside():
    from datetime import datetime as moment

    return [moment.now() for _ in "ab"]


@now
def through_a_variable():
    kind = datetime.datetime
    return kind.now().hour


class Base:
    def age(self):
        return date.today()


class Ager(Base):
    def __call__(self):
        return self.age()


class Older(Base):
    def age(self):
        return super().age()

    def name(self):
        return "old"


@dataclasses.dataclass
class Event:
    name: str
    at: float = dataclasses.field(default_factory=time.time)


@dataclasses.dataclass(frozen=True, slots=True)
class Tagged:
    tag: object = dataclasses.field(default_factory=uuid.uuid4)


class Stamped:
    @property
    def at(self):
        return time.time()

    @classmethod
    def read(cls):
        return cls().at

    @staticmethod
    def fixed():
        return 1


loader, declared, HANDLERS = functools.cache(stamp), op(stamp, ttl="1d"), {"stamp": stamp, "one": int}
MANY = [*range(1000), stamp]


@functools.singledispatch
def shown(value):
    return str(value)


@shown.register
def _(value: int):
    return time.time()


now(functools.partial(stamp), op(stamp), lambda: stamp(), lambda: loader(), lambda: HANDLERS["stamp"]())
now(lambda read=stamp: read(), lambda xs: sorted(xs, key=lambda _: stamp()), lambda: MANY[-1]())
now(lambda: {"at": [stamp()]}, lambda: f"{stamp():%H}", lambda x: x.format(stamp()), lambda: (yield stamp()))
now(lambda xs: [x for x in xs if x < stamp()], lambda x: 1 if stamp() > x else 2, lambda x: x[stamp().hour])
now(lambda x: x.append(stamp()), lambda x: x > stamp() and 1, lambda *a, **k: stamp(*a, **k))
the_time(time.time, lambda: clock(), lambda: Event("a"), lambda: Event("a").at, lambda: Stamped.read(), shown)
the_time(lambda: Stamped(), lambda: defaultdict(time.time)["a"], lambda o: vars(Event(o)), Stamped)
an_id(lambda: Tagged().tag, lambda: uuid.uuid4().hex[:8], lambda row: row | {"id": uuid.uuid4()})
today(Ager(), lambda: Older().age(), lambda born: (date.today() - born).days, lambda: [Older()])
draws(lambda: random.random(), lambda: choice("ab"), random.choice, lambda xs: random.shuffle(xs) or xs)
finds("the clock (time.strftime)")(lambda: time.strftime("%Y"))
finds("the clock (time.localtime)")(lambda: time.localtime(), lambda: time.localtime(None))
finds("unseeded randomness (random.Random)")(lambda: random.Random().random())
finds("unseeded randomness (os.urandom)")(lambda: os.urandom(4))
finds("unseeded randomness (secrets.token_hex)")(lambda: secrets.token_hex())
finds("the clock (SQL's date('now'))")(lambda db: db.execute("select date('now', '-1 day')").fetchall())
finds("standard input")(lambda: input(), lambda: sys.stdin.read())
the_time(lambda: __import__("time").time(), lambda: getattr(time, "time")())  # noqa: B009
finds("sys.argv")(lambda: sys.argv[1])

nothing(os.path.getsize, lambda path: os.stat(path))
nothing(lambda: time.sleep(random.SystemRandom().uniform(0, 1)), lambda word: word == "now")
nothing(str.split, lambda: declared(), lambda x: x.now(), lambda x: datetime.datetime.fromisoformat(x))
nothing(lambda x: time.strftime("%Y", time.gmtime(x)), lambda x: random.Random(x).random())
nothing(lambda x: (random.seed(x), random.random()), lambda: Older().name(), lambda: Stamped.fixed())
nothing(lambda x: print(stamp(), x, file=sys.stderr) or x, lambda: time.sleep(random.random()))
nothing(lambda: sqlite3.connect("x").execute("select 'now', 'random()' -- now()").fetchall())


@the_time
def kept_in_a_list():
    rows = []
    result = {"rows": rows}
    alias = rows
    alias.append(time.time())
    return result


@the_time
def kept_through_an_unknown_path(rows):
    result = sorted(rows)
    result[0]["at"] = time.time()
    return rows


@the_time
def kept_by_a_library():
    heap = []
    heapq.heappush(heap, time.time())
    return heap


@the_time
def kept_by_an_operator():
    rows = other = []
    rows += [time.time()]
    return other


@the_time
def written_to_a_file(path):
    with open(path, "w") as file:
        print(time.time(), file=file)


@the_time
def dumped(path):
    with open(path, "w") as file:
        json.dump({"at": time.time()}, file)
    return path


@the_time
def counts_until_a_deadline():
    count, end = 0, time.time() + 1
    while time.time() < end:
        count += 1
    return count


@the_time
def stops_early(rows):
    done = []
    for row in rows:
        if time.time() > row:
            break
        done.append(1)
    return done


@the_time
def expires(limit):
    if time.time() > limit:
        raise ValueError
    return 1


@the_time
def set_by_a_closure():
    at = None

    def note():
        nonlocal at
        at = time.time()

    note()
    return at


@the_time
def in_a_handler(x):
    at = 0
    try:
        at = time.time()
        x()
    except ValueError:
        return at
    return 0


@the_time
def by_a_match(x):
    match {"at": time.time(), "x": x}:
        case {"at": at}:
            return at


@the_time
def in_a_local_class():
    class Clock:
        def read(self):
            return time.time()

    return Clock().read()


@the_time
def seeded_by_the_clock():
    random.seed(time.time())
    return random.random()


@the_time
def recurses(n):
    return [recurses(n - 1)] if n else time.time()


def ticks():
    yield from (time.time() for _ in "ab")


async def read_later():
    await asyncio.sleep(0)
    return time.time()


@the_time
async def awaits():
    return await read_later()


the_time(lambda: next(ticks()), lambda: [*ticks()], lambda: asyncio.run(read_later()))


def run_timed(function, *args):
    began = time.perf_counter()
    return function(*args), time.perf_counter() - began


a_timer(lambda x: run_timed(len, x), lambda x: run_timed(len, x)[1])
nothing(lambda x: run_timed(len, x)[0])


@nothing
def unpacks(x):
    result, seconds = run_timed(len, x)
    log.info(f"{seconds:.2f} s, at {datetime.datetime.now():%H:%M}")
    return result


@nothing
def logs_if_slow(x):
    began = time.time()
    result = sum(x)
    if time.time() - began > 1:
        warnings.warn(f"slow: {len(x)} rows", stacklevel=1)
    return result


@nothing
def shows_progress(rows):
    total, last = 0, time.monotonic()
    for number, row in enumerate(rows):
        if time.monotonic() - last > 5:
            print(f"{number / len(rows):.0%}", flush=True)
            last = time.monotonic()
        total += row
    return total


@nothing
def reuses_a_name(x):
    start = time.time()
    logging.getLogger("a").debug("%s", round(start, 2))
    start = x
    return start


@nothing
def spins(x):
    end = time.perf_counter() + 0.01
    while time.perf_counter() < end:
        pass
    return x


@nothing
def retries(call):
    for attempt in range(5):
        try:
            return call()
        except OSError:
            time.sleep(min(30, 2**attempt) * random.uniform(0.5, 1.5))


@nothing
async def retries_later(call):
    began = time.time()
    async with call() as session:
        async for _ in session:
            await asyncio.sleep(random.random())
    print(await read_later() - began)
    return await call()


@nothing
def appends_to_a_log(x, logger):
    with open("run.log", "a") as file:
        file.write(f"{datetime.datetime.now().isoformat()} {uuid.uuid4()}\n")
        json.dump({"at": time.time()}, file)
    logger.info("at %s", time.time())
    os.write(2, str(time.time()).encode())
    return x


@nothing
def gathers_timings(rows):
    timings, results = defaultdict(list), []
    for row in rows:
        began = time.time()
        results.append(row * 2)
        timings["double"].append(time.time() - began)
    for name, seconds in timings.items():
        print(name, sum(seconds) / len(seconds))
    return results


def say(message):
    print(f"[{time.strftime('%X')}] {message}")


def padded(value):
    return f"{value:>9}"


@nothing
def shares_a_helper(x):
    say(padded(time.time()))
    return padded(x)


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        began = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            say(f"{function.__name__} took {time.perf_counter() - began}")

    return wrapper


nothing(timed(padded))
now(timed(stamp))


@contextlib.contextmanager
def section(name):
    began = time.time()
    yield name
    log.info("%s: %s", name, time.time() - began)


class Timer:
    def __enter__(self):
        self.began = time.perf_counter()
        return self

    def __exit__(self, *error):
        self.seconds = time.perf_counter() - self.began


@nothing
def uses_timers(x):
    with section("a") as name, Timer() as timer:
        result = [name, x]
    print(timer.seconds)
    return result


@a_timer
def returns_its_timer():
    with Timer() as timer:
        pass
    return timer.seconds


class Throttled:
    def __init__(self, factor):
        self.factor, self.last = factor, 0.0

    def wait(self):
        gap = time.monotonic() - self.last
        if gap >= 1:
            return
        time.sleep(1 - gap)
        self.last = time.monotonic()

    def __call__(self, x):
        self.wait()
        return x * self.factor


nothing(Throttled(2), lambda x: Throttled(2)(x))


class Point:
    def __hash__(self):
        return hash(("x", self.x))


nothing(lambda: {Point()})


def found_in(function):
    facts = scan_code(function, accepted=False)
    return {*facts.untracked, *facts.settings_used, *["draws"] * facts.draws}


if __name__ == "__main__":
    for function, expected in CASES:
        if (found := found_in(function)) != expected:
            line = getattr(getattr(function, "__code__", None), "co_firstlineno", "")
            print(f"{function} {line}: {sorted(found)}, not {sorted(expected)}")
    print(len(CASES), "scanned")
