"""Savings, `explain ID`, the metrics and the overview, on a history of 500,000 runs against one of 5,000.

    python benchmarks/long_history.py [--runs N] [--redis] [--keep DIR [--fill-only]]

Both histories are the same 42 jobs over the same 180 days. Filling the long one takes minutes and 1 GB of
disk, and needs no quiet machine: `--keep DIR` fills it once and uses it again. A new run is recorded before
each measurement, and must show in the answer. Memory is the peak of the command, or of the server.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median

import urllib3

from cachemgr.embedded import open_embedded
from cachemgr.run_record import FileOutcomes, Reason, RunRecord, StepRecord
from cachemgr.shared import open_shared
from cachemgr_estimator.units import format_size

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Redis, Server

SHORT, JOBS, SPAN = 5000, 42, 180 * 86_400
REASONS = ("input-changed", "code-changed", "evicted", "not-stored")
# A child's peak starts at its parent's, so the command is started from a process that has loaded nothing.
LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024, file=sys.stderr)
sys.exit(status != 0)
"""


def run_at(started, chance, job=None):
    number, computed, avoided = chance.randrange(JOBS), chance.randrange(4), chance.uniform(1, 600)
    outcomes = (("exact", 20), ("computed", computed))
    return RunRecord(
        f"{chance.getrandbits(64):016x}",
        job or f"job-{number}",
        started,
        seconds=chance.uniform(1, 60),
        writer=chance.choice(("ci", "ci", "laptop")),
        splits_exact=20,
        splits_computed=computed,
        outcomes=outcomes,
        reasons=(Reason(chance.choice(REASONS), "read_text", "a.log grew by 2.1 MB", computed),),
        phases={"scan": 0.1, "map": 5.0},
        avoided_seconds=avoided,
        overhead_seconds=chance.random(),
        avoided_by_operation={"read_text": 0.1 * avoided, f"parse_{number}": 0.9 * avoided},
        steps=(StepRecord("read_text", 10, 900), StepRecord(f"parse_{number}", 10, 900, 1.0, "map", (0,))),
        files=(FileOutcomes("logs/a.log", outcomes),),
    )


def fill(cache, folder, count):
    if (folder / "filled").exists():
        return
    chance, now, began = random.Random(count), time.time(), time.process_time()
    runs = (run_at(now - SPAN * (1 - number / count), chance) for number in range(count))
    while batch := list(islice(runs, 5000)):
        cache.record_runs(batch)
    cache.history.catalog.catch_up()
    print(f"Made, recorded and catalogued {count:,} runs in {time.process_time() - began:.0f} CPU-seconds")
    (folder / "filled").touch()


def command(server, remote, *arguments):
    """Its seconds, peak memory and output."""
    where = ["--remote", "--server", server.url] if remote else ["--dir", str(server.folder)]
    launch = [sys.executable, "-S", "-c", LAUNCHER, "-m", "cachemgr_client", *arguments, "--json", *where]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    return *map(float, done.stderr.split()), done.stdout


def request(server, path):
    began = time.perf_counter()
    reply = urllib3.request("GET", server.url + path, timeout=600)
    seconds = time.perf_counter() - began
    peak = Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, int(peak) * 1024, reply.data.decode()


def measure(sides, remote):
    """The sizes take turns, so that they share the machine's noise."""
    chance = random.Random()
    questions = {
        "savings": (7, lambda server, _: command(server, remote, "savings")),
        "explain ID": (7, lambda server, run: command(server, remote, "explain", run.id[:12])),
        "/v1/savings": (25, lambda server, _: request(server, "/v1/savings")),
        "/v1/savings, 7 days": (25, lambda server, _: request(server, "/v1/savings?since=7d")),
        "/metrics": (25, lambda server, _: request(server, "/metrics")),
        **{
            f"overview, {period}": (
                25,
                lambda server, _, period=period: request(server, f"/?period={period}"),
            )
            for period in ("24h", "30d", "all")
        },
    }
    print(f"{'':22}{'time':^20}{'ratio':>6}{'memory':^24}{'ratio':>6}   (target: at most 2)")
    for name, (rounds, ask) in questions.items():
        samples = [[], []]
        for _ in range(rounds):
            for taken, (cache, server) in zip(samples, sides, strict=True):
                # It replaces the last one, so only a current answer has its job.
                run = replace(run_at(time.time(), chance, os.urandom(6).hex()), id="0123456789abcdef")
                cache.record_runs([run])
                seconds, peak, answer = ask(server, run)
                assert run.job in answer, f"{name} does not show the new run"
                taken.append((seconds, peak))
        (short, small), (long, large) = (
            [median(each) for each in zip(*taken, strict=True)] for taken in samples
        )
        print(
            f"{name:22}{short * 1000:7.1f}{long * 1000:8.1f} ms  {long / short:6.2f}"
            f"{format_size(small):>11}{format_size(large):>11}  {large / small:6.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=500_000, help="the length of the long history")
    parser.add_argument("--redis", action="store_true", help="keep the histories in Redis")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the histories here for the next time")
    parser.add_argument("--fill-only", action="store_true", help="measure nothing")
    options = parser.parse_args()
    with ExitStack() as stack:
        root, sides = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for count in (SHORT, options.runs):
            folder = root / f"{'redis' if options.redis else 'sqlite'}-{count}"
            flags = {"redis": stack.enter_context(Redis(folder)).url} if options.redis else {}
            cache = open_shared(flags["redis"], folder, 10**9) if flags else open_embedded(folder, 10**9)
            fill(cache, folder, count)
            sides.append((cache, Server(folder, **flags)))
        if not options.fill_only:
            print(f"{SHORT:,} runs against {options.runs:,}, in {'Redis' if options.redis else 'SQLite'}")
            measure([(cache, stack.enter_context(server)) for cache, server in sides], options.redis)


if __name__ == "__main__":
    main()
