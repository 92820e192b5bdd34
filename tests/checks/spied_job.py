"""A job of two stages whose calls to the cache are logged. `test_replay.py` runs it as a script.

Its arguments are an input and a side input. Only the first stage's split `a.txt` is followed, and the
second stage's one part.
"""

import fcntl
import os
import sys
import time

import cachemgr_client as cm
from cachemgr.manager import Manager
from cachemgr_client.graph import checks
from cachemgr_client.limits import Limits
from cachemgr_client.sources import Source
from cachemgr_client.sources.split import origin_of

LOG, GATE = 100, 101
FOLLOWED, OTHER = origin_of(b"a\n", ()), origin_of(b"b\n", ())
leases = {}


def log(event):
    os.write(LOG, f"{os.getpgrp()} {os.getpid()} {event}\n".encode())


def first(line):
    if line == "a":
        log("1 compute")
        fcntl.flock(GATE, fcntl.LOCK_SH)
    return "record"


def second(pair):
    log("2 compute")
    return pair


def subject(description):
    """The stage, and whether this is its whole result. No stage for what is not followed."""
    names = [operation.name for operation in description.operations]
    if names[0] != "read_text":
        return 2, False
    if description.origin == OTHER or len(names) < 3:
        return None, False
    return len(names) - 2, description.origin != FOLLOWED


def looked_up(hits, origins, operations):
    for origin, items in zip(origins, hits, strict=True):
        description = cm.Description(origin, operations)
        stage, whole = subject(description)
        stages = [subject(item.description)[0] for item in items]
        if whole and any(stages):
            yield f"{stages[0]} resume"
        elif stage and not whole:
            leases[description.key] = stage
            yield f"{stage} {'hit' if stage in stages else 'miss'}"


def published(stored, entries):
    for stage, whole in (subject(item.description) for item, _ in entries):
        yield stage and f"{stage} {'merge' if whole else 'publish'}"


def read(data, item):
    stage, _ = subject(item.description)
    yield stage and f"{stage} read"


def claimed(granted, keys, holder, seconds):
    for key, is_granted in zip(keys, granted, strict=True):
        yield key in leases and f"{leases[key]} {'claim' if is_granted else 'wait'}"


def released(_, keys, holder):
    return (f"{leases[key]} release" for key in keys if key in leases)


def woken(free, keys, seconds):
    return (f"{leases[key]} wake" for key in free if key in leases)


def spy(owner, name, events):
    """A lock spans the call and its entry, so the log has the order in which calls took effect."""
    original = getattr(owner, name)

    def spied(self, *arguments, **keywords):
        with open("turn", "a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            result = original(self, *arguments, **keywords)
            for event in filter(None, events(result, *arguments, **keywords)):
                log(event)
            fcntl.flock(turn, fcntl.LOCK_UN)
        return result

    setattr(owner, name, spied)


def check_rules(*arguments, original=checks.rule_faults):
    faults = list(original(*arguments))
    log(f"0 {'fail' if faults else 'pass'} rule check")
    return faults


def wait_in_turns(manager, keys, seconds):
    time.sleep(min(seconds, 0.02))
    return manager.look_once(keys, 0)


def main(path, side_input):
    os.dup2(os.open("events", os.O_WRONLY | os.O_APPEND | os.O_CREAT), LOG)
    os.dup2(os.open("gate", os.O_RDONLY | os.O_CREAT), GATE)
    Manager.look_once, Manager.wait = Manager.wait, wait_in_turns
    spies = {"lookup": looked_up, "publish": published, "read": read}
    for name, events in (spies | {"claim": claimed, "release": released, "look_once": woken}).items():
        spy(Manager, name, events)
    spy(Source, "resolve", lambda found, **_: [f"0 {'fail' if found[1] else 'pass'} file check"])
    checks.rule_faults = check_rules

    cm.configure(limits=Limits(always_pools=os.environ["CACHEMGR_WORKERS"] != "1"))
    job = (
        cm.read_text([path, "b.txt"])
        .map(cm.op(first, files=side_input, per_record=False))
        .count_by_value()
        .map(cm.op(second, per_record=False))
    )
    assert job.collect() == [("record", 2)]
    log("0 finish")


if __name__ == "__main__":
    main(*sys.argv[1:])
