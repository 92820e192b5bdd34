"""Several outputs, a group-by and joins, beside plain loops, dask.bag and PySpark.

Times are the processor time of whole processes and all that they start. Every answer is checked.
"""

import argparse
import json
import random
import re
import shutil
import tempfile
from pathlib import Path

import inputs
from processes import Figures, agree, processor_timed, settle, timed

CONTENDERS = Path(__file__).parent / "contenders"
DAY_BYTES = 2_400_000


class Race:
    def __init__(self, script: str, folder: Path) -> None:
        self.script, self.data, self.cache = CONTENDERS / script, folder / "data", folder / "cache"
        self.figures = Figures()

    def restart(self) -> None:
        for folder in (self.data, self.cache):
            shutil.rmtree(folder, ignore_errors=True)
        self.data.mkdir()

    def time(self, contenders: dict[str, str]) -> None:
        """By the names of their figures. All must give the first one's answer."""
        settle()
        answers = []
        for name, contender in contenders.items():
            seconds, finished = processor_timed(self.script, contender, self.data, cache=self.cache)
            answers.append(finished.output)
            agree(name, finished.output, answers[0])
            self.figures.add(name, seconds)
            self.figures.add(f"{name}, wall", finished.seconds)


def append_orders(folder: Path, numbers: range, customers: int, note: str = "") -> None:
    rng = random.Random(numbers.start)
    with open(folder / "orders.jsonl", "a", encoding="utf-8") as file:
        for n in numbers:
            order = {"order": n, "customer": rng.randrange(customers), "amount": rng.randrange(10_000)}
            file.write(json.dumps(order | {"item": f"{rng.getrandbits(32):x}{note}"}) + "\n")


def write_customers(folder: Path, count: int, note: str = "") -> None:
    with open(folder / "customers.jsonl", "w", encoding="utf-8") as file:
        for n in range(count):
            file.write(
                json.dumps({"customer": n, "country": f"country {n % 40}", "name": f"{n:x}{note}"}) + "\n"
            )


def logs(options: argparse.Namespace, folder: Path) -> None:
    race = Race("daily_logs.py", folder)
    whole = options.log.read_bytes() if options.log else b"".join(inputs.blocks("log", DAY_BYTES))
    lines = whole.splitlines(keepends=True)
    one_day = b"".join(lines[: int(len(lines) * options.scale)])

    def write_day(day: int) -> None:
        dated = re.sub(rb"\[\d\d/\w{3}/\d{4}:", b"[%02d/May/2024:" % day, one_day)
        (race.data / f"{day:02}.log").write_bytes(dated)

    for _ in range(options.rounds):
        race.restart()
        for day in range(1, 30):
            write_day(day)
        race.time({"loop, 29 days": "loop", "cold": "ours"})
        write_day(30)
        race.time({"loop, 30 days": "loop", "a new day": "ours"})
    race.figures.print(f"three reports from daily logs of {len(one_day) / 1e6:.1f} MB, processor seconds")
    race.figures.compare("cold", "loop, 29 days", most=2)
    race.figures.compare("a new day", "loop, 30 days", most=0.25)


def group(options: argparse.Namespace, folder: Path) -> None:
    race, count = Race("orders.py", folder), int(500_000 * options.scale)
    for _ in range(options.rounds):
        race.restart()
        append_orders(race.data, range(count), count // 10)
        race.time({"defaultdict": "grouped_in_a_dict", "group_by_key": "grouped_by_key"})
    race.figures.print(f"{count:,} dicts in {count // 10:,} groups, processor seconds")
    race.figures.compare("group_by_key", "defaultdict", most=3)


def join(options: argparse.Namespace, folder: Path) -> None:
    race, count = Race("orders.py", folder), int(2_000_000 * options.scale)
    peers = {} if options.no_slow_peers else {"dask.bag": "bag", "PySpark": "spark"}
    for _ in range(options.rounds):
        race.restart()
        write_customers(race.data, count // 10)
        append_orders(race.data, range(count), count // 10)
        race.time({"loop": "loop", **peers, "cold": "ours"})
        append_orders(race.data, range(count, count + count // 100), count // 10)
        race.time({"loop, 1% appended": "loop", "1% appended": "ours"})
    race.figures.print(f"{count:,} orders joined to {count // 10:,} customers, processor seconds")
    for peer in peers:
        race.figures.compare("cold", peer, most=1)
    race.figures.compare("loop, 1% appended", "1% appended", least=4)


def memory(options: argparse.Namespace, folder: Path) -> None:
    race, sizes = Race("orders.py", folder), [round(megabytes * options.scale) for megabytes in (100, 1000)]
    for megabytes in sizes * options.rounds:
        race.restart()
        count, note = megabytes * 2000, " and so on" * 43
        write_customers(race.data, count, note)
        append_orders(race.data, range(count), count, note)
        finished = timed(race.script, "ours", race.data, cache=race.cache, watch_memory=True)
        agree(f"the join of {megabytes} MB", finished.output, timed(race.script, "loop", race.data).output)
        race.figures.add(f"{megabytes} MB a side, peak MB", finished.peak_bytes / 1e6)
        race.figures.add(f"{megabytes} MB a side, wall seconds", finished.seconds)
    race.figures.print("a join of two large inputs")
    race.figures.compare(*(f"{megabytes} MB a side, peak MB" for megabytes in reversed(sizes)), most=1.5)


PARTS = {"logs": logs, "group": group, "join": join, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the inputs' sizes")
    parser.add_argument(
        "--log", type=Path, help="an access log to give each day's date; by default a seeded one"
    )
    parser.add_argument("--no-slow-peers", action="store_true", help="leave out dask.bag and PySpark")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="cachemgr-bench-") as folder:
            PARTS[part](options, Path(folder))


if __name__ == "__main__":
    main()
