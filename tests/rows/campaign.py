"""Kills and damage during journalling, sealing, merging and eviction: `campaign.py DIR SEED ROUNDS [damage]`.

Each round forks writers that kill themselves at a seeded line of the manager's code, so that kills fall
between any two steps. A writer reports each change once its call has returned; those must hold for good.
"""

import json
import os
import random
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

from cachemgr.embedded import open_embedded
from cachemgr.errors import UnavailableError
from row_helpers import KEPT, PLAIN, held, key, rows

LIMIT = 500_000
SPAN = 1000
"""Each writer has numbers of its own."""
TARGETS = {
    "journalling": {"append", "add", "forget"},
    "sealing": {"seal", "write", "put", "_file", "finish"},
    "merging": {"_rewrite"},
    "evicting": {"evict", "drop", "follow"},
    "indexing": {"index", "change"},
    "keeping": {"keep", "keep_entries"},
}


def die_within(functions, lines, report):
    """At the so-manyth line that these functions of the manager run."""

    def on_line(frame, event, _):
        nonlocal lines
        if (lines := lines - 1) < 0:
            report("killed", [])
            os.kill(os.getpid(), signal.SIGKILL)
        return on_line

    def on_call(frame, *_):
        ours = frame.f_code.co_name in functions and frame.f_globals["__name__"].startswith("cachemgr.")
        return on_line if ours else None

    sys.settrace(on_call)


def write(folder, chance, first, report):
    cache, mine = open_embedded(folder, LIMIT), []
    for turn in range(12):
        numbers = [*range(first + 10 * turn, first + 10 * turn + chance.randint(1, 5))]
        cache.add_rows("paid", KEPT, rows(numbers))
        report("kept", numbers)
        mine += numbers
        cache.add_rows("cheap", PLAIN, rows(chance.sample(range(SPAN), 20), 1000))
        action = chance.choice(["seal", "seal", "seal", "again", "forget", "adopt"])
        if action == "seal":
            cache.seal_rows()
        elif action == "again":
            cache.add_rows("paid", KEPT, rows(mine))
        elif action == "forget":
            report("forgetting", gone := [mine.pop(chance.randrange(len(mine)))])
            cache.forget_rows("paid", [*map(key, gone)])
            report("forgotten", gone)
        else:
            cache.add_rows("adopted", PLAIN, rows(numbers))
            cache.keep_rows("adopted")
            report("adopted", held(cache, numbers, "adopted"))


def start_writer(folder, seed, first, target, notes):
    if process := os.fork():
        return process

    def report(what, numbers):
        os.write(notes, json.dumps([what, target, numbers]).encode() + b"\n")

    try:
        chance = random.Random(f"{seed} {first}")
        die_within(TARGETS[target], int(150 ** chance.random()), report)
        write(folder, chance, first, report)
    except UnavailableError:
        report("unavailable", [])
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def damage(path, chance):
    data, at = bytearray(path.read_bytes()), chance.random()
    kind = chance.choice(["delete", "cut", "flip", "flip", "zero"])
    if kind == "delete" or not data:
        return path.unlink()
    if kind == "cut":
        del data[int(at * len(data)) :]
    elif kind == "zero":
        start = int(at * len(data))
        data[start : start + 300] = bytes(len(data[start : start + 300]))
    else:
        for _ in range(1 + len(data) // 2000):
            data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    return path.write_bytes(data)


def in_child(action):
    """With no connection or memory of an earlier round."""
    if not (process := os.fork()):
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(process, 0)[1] == 0


def main(folder, seed, rounds, damaging):
    import cachemgr.rows.tables  # noqa: F401  (once, and not in each writer)

    chance, log = random.Random(seed), Path(folder + ".log")
    notes = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for round in range(rounds):
        targets = [[*TARGETS][(round + other) % len(TARGETS)] for other in range(2)]
        writers = [start_writer(folder, seed, (2 * round + n) * SPAN, targets[n], notes) for n in range(2)]
        assert {os.waitpid(writer, 0)[1] for writer in writers} <= {0, signal.SIGKILL}
        reports = [json.loads(line) for line in log.read_text().splitlines()]
        said = {what: set() for what in ("kept", "forgetting", "forgotten", "adopted")}
        for what, _, numbers in reports:
            said.get(what, set()).update(numbers)
        if damaging:
            for pattern in chance.sample(
                ["items/*/*", "row-index*", "row-journal*", "index*", "row-lock*"], 2
            ):
                if paths := sorted(Path(folder).glob(f"*/{pattern}")):
                    damage(chance.choice(paths), chance)
        elif chance.random() < 0.3:
            for path in Path(folder).glob(chance.choice(["*/index.*", "*/row-index.*", "*/*index.*"])):
                path.unlink()

        def check(said=said, tidy=round % 7 == 6):
            cache = open_embedded(folder, LIMIT)
            if tidy:
                cache.verify(repair=True)
                cache.prune()
            held(cache, range(SPAN), "cheap")
            found = set(held(cache, sorted(said["kept"]), "paid"))
            adopted = set(held(cache, sorted(said["kept"]), "adopted"))
            if not damaging:
                assert said["kept"] - said["forgetting"] <= found, "a kept row was lost"
                assert said["adopted"] <= adopted, "a row that was kept afterwards was lost"
                assert not found & said["forgotten"], "a forgotten row came back"

        in_child(check)

    def recovers():
        cache = open_embedded(folder, 10**8)
        cache.verify(repair=True)
        cache.add_rows("paid", KEPT, rows([-1]))
        cache.seal_rows()
        assert (held(cache, [-1], "paid"), cache.verify().damaged) == ([-1], ())

    in_child(recovers)
    kills = Counter(target for what, target, _ in reports if what == "killed")
    unavailable = sum(what == "unavailable" for what, _, _ in reports)
    print(json.dumps({"kills": kills, "unavailable": unavailable} | {what: len(said[what]) for what in said}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), "damage" in sys.argv[4:])
