"""What storing a step record by record costs and saves, beside joblib.Memory, diskcache and CocoIndex.

CocoIndex needs an interpreter that has it: `--cocoindex VENV/bin/python`. Every answer is checked.
"""

import argparse
import hashlib
import json
import random
import shutil
import sys
import tempfile
import timeit
from pathlib import Path

from processes import Figures, agree, judge, settle, timed

CONTENDERS = Path(__file__).parent / "contenders"


def disk_bytes(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def write_rows(path: Path, count: int, changed: int = 0) -> Path:
    edited = set(random.Random(0).sample(range(count), changed))
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(
            f"row {n} of the table, {'edited' if n in edited else 'as it was'}\n" for n in range(count)
        )
    settle()
    return path


def overhead(options: argparse.Namespace, folder: Path) -> None:
    """Each contender misses on every number in one process, and then hits in another."""
    figures, count, cache = Figures(), options.calls, folder / "cache"
    peers = ["joblib", "diskcache", *(["CocoIndex"] if options.cocoindex else [])]

    def microseconds(contender: str, run: str, calls: int) -> float:
        python = options.cocoindex if contender == "CocoIndex" else sys.executable
        finished = timed(CONTENDERS / "small_calls.py", contender, count, run, cache=cache, python=python)
        seconds, *outcome = json.loads(finished.output)
        agree(f"{contender}'s {run}", outcome, [sum(n * n for n in range(count)), calls])
        return seconds / count * 1e6

    for _ in range(options.rounds):
        for contender in [*peers, "cached", "row"]:
            shutil.rmtree(cache, ignore_errors=True)
            figures.add(f"{contender} miss", microseconds(contender, "miss", count))
            figures.add(f"{contender}, bytes on disk", disk_bytes(cache) / count)
            figures.add(f"{contender} hit", microseconds(contender, "hit", 0))
        figures.add("the job with no cache", microseconds("job with no cache", "miss", count))
    figures.print(f"{count:,} small results, microseconds for each; a row's include the rest of its job")
    for outcome in ("hit", "miss"):
        for peer in peers:
            figures.compare(f"row {outcome}", f"{peer} {outcome}", most=1)
        figures.compare(f"cached {outcome}", f"joblib {outcome}", most=0.5)
    for contender in ("row", "cached"):
        judge(f"{contender}, bytes on disk", figures.medians()[f"{contender}, bytes on disk"], most=100)


def costly(options: argparse.Namespace, folder: Path) -> None:
    trial = min(
        timeit.repeat(lambda: hashlib.pbkdf2_hmac("sha256", b"row", b"salt", 10_000), number=1, repeat=20)
    )
    figures, path, cache = Figures(), folder / "rows.txt", folder / "cache"

    def run(name: str, contender: str) -> str:
        finished = timed(CONTENDERS / "costly_rows.py", contender, path, round(10 / trial), cache=cache)
        figures.add(name, finished.seconds)
        return finished.output

    for _ in range(options.rounds):
        shutil.rmtree(cache, ignore_errors=True)
        write_rows(path, options.rows)
        agree("the cold run", run("cold", "ours"), run("Pool", "Pool"))
        write_rows(path, options.rows, changed=options.rows // 1000)
        agree("the rerun", run("0.1% changed", "ours"), run("loop", "loop"))
    figures.print(f"{options.rows:,} rows of a 1 ms step, with nothing declared, seconds")
    figures.compare("loop", "0.1% changed", least=50)
    figures.compare("cold", "Pool", most=1.1)


def scale(options: argparse.Namespace, folder: Path) -> None:
    """The step is as cheap as can be, and `per_record=True`, so the time is that of the rows."""
    figures, path, cache = Figures(), folder / "rows.txt", folder / "cache"
    arguments = path, 1
    for _ in range(options.rounds):
        for times in (1, 10):
            shutil.rmtree(cache, ignore_errors=True)
            count = times * options.rows
            for run, changed in (("cold", 0), ("0.1% changed", count // 1000)):
                write_rows(path, count, changed)
                finished = timed(
                    CONTENDERS / "costly_rows.py", "per_record", *arguments, cache=cache, watch_memory=True
                )
                agree(run, finished.output, timed(CONTENDERS / "costly_rows.py", "Pool", *arguments).output)
                figures.add(f"{times}x {run}, µs a row", finished.seconds / count * 1e6)
                figures.add(f"{times}x {run}, peak MB", finished.peak_bytes / 1e6)
            figures.add(f"{times}x, bytes on disk a row", disk_bytes(cache) / count)
    figures.print(f"{options.rows:,} rows, and ten times as many")
    for run in ("cold", "0.1% changed"):
        for measure in ("µs a row", "peak MB"):
            figures.compare(f"10x {run}, {measure}", f"1x {run}, {measure}", most=1.5)


PARTS = {"overhead": overhead, "costly": costly, "scale": scale}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--calls", type=int, default=20_000, help="for overhead")
    parser.add_argument("--rows", type=int, default=10**6, help="for costly and scale")
    parser.add_argument("--cocoindex", metavar="PYTHON", help="without it, CocoIndex is left out")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="cachemgr-bench-") as folder:
            PARTS[part](options, Path(folder))


if __name__ == "__main__":
    main()
