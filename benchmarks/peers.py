"""cachemgr beside its peers: whole processes, interleaved, with every result checked against the loop's."""

import argparse
import importlib.util
import json
import shutil
import sys
import tempfile
from pathlib import Path

import inputs
from processes import Figures, Timed, settle, timed

CONTENDERS = Path(__file__).parent / "contenders"
SIZES = {"log": 200 * 10**6, "words": 100 * 10**6, "app": 200 * 10**6}


class Race:
    """One job's figures. Its files are in `folder`."""

    def __init__(self, job: str, size: int, folder: Path) -> None:
        self.job, self.size, self.folder = job, size, folder
        self.figures = Figures()
        self._answers: dict[str, str] = {}

    def run(self, contender: str, path: Path, *, watch_memory: bool = False) -> Timed:
        script, cache = CONTENDERS / f"{contender}.py", self.folder / f"cache-{contender}"
        return timed(script, self.job, path, cache=cache, watch_memory=watch_memory)

    def time(self, name: str, contender: str, path: Path, state: str, *, watch_memory: bool = False) -> None:
        """`state` names the input's content, whose right answer the loop gives once."""
        finished = self.run(contender, path, watch_memory=watch_memory)
        if state not in self._answers:
            self._answers[state] = (finished if contender == "loop" else self.run("loop", path)).output
        if finished.output != self._answers[state]:
            raise SystemExit(f"{name} gave {finished.output} and the loop {self._answers[state]}")
        self.figures.add(name, finished.seconds)
        if watch_memory:
            self.figures.add(f"{name}, peak MB", finished.peak_bytes / 1e6)

    def empty_the_cache(self) -> None:
        shutil.rmtree(self.folder / "cache-ours", ignore_errors=True)


def reruns(race: Race, rounds: int, slow_peers: bool) -> None:
    base = inputs.write(race.folder / "base", race.job, race.size)
    tail = b"".join(inputs.blocks(race.job, race.size // 100, seed=2))
    path, copy = race.folder / "input", race.folder / "copy"
    race.run("joblib_whole", base)
    race.run("joblib_chunks", base)
    chunks = race.folder / "cache-joblib_chunks"
    primed = chunks.rename(race.folder / "primed")
    for _ in range(rounds):
        race.empty_the_cache()
        shutil.rmtree(chunks, ignore_errors=True)
        shutil.copytree(primed, chunks)
        shutil.copyfile(base, path)
        settle()
        race.time("loop", "loop", path, "base")
        race.time("Pool", "pool", path, "base")
        race.time("cold", "ours", path, "base")
        race.time("unchanged", "ours", path, "base")
        race.time("joblib, unchanged", "joblib_whole", base, "base")
        race.time("DuckDB", "sql", path, "base")
        if slow_peers:
            race.time("dask.bag", "bag", path, "base")
        if slow_peers and importlib.util.find_spec("pyspark") and shutil.which("java"):
            race.time("PySpark", "spark", path, "base")
        path.touch()
        race.time("touched", "ours", path, "base")
        shutil.copyfile(base, copy)
        settle()
        race.time("copied", "ours", copy, "base")
        with open(path, "ab") as file:
            file.write(tail)
        race.time("1% appended", "ours", path, "appended")
        race.time("joblib per chunk, 1% appended", "joblib_chunks", path, "appended")
        path.write_bytes(tail[: tail.index(b"\n") + 1] + path.read_bytes())
        settle()
        race.time("line inserted", "ours", path, "inserted")
    figures = race.figures
    figures.print(f"{race.job}, {race.size / 1e6:.0f} MB, seconds")
    figures.compare("cold", "Pool", most=1.15)
    if slow_peers:
        figures.compare("cold", "dask.bag", most=1)
    figures.compare("loop", "unchanged", least=25)
    figures.compare("joblib, unchanged", "unchanged", least=2.5)
    figures.compare("loop", "1% appended", least=7)
    figures.compare("1% appended", "DuckDB", most=1)
    figures.compare("joblib per chunk, 1% appended", "1% appended", least=2)
    figures.compare("loop", "line inserted", least=5)
    figures.compare("loop", "touched", least=6)
    figures.compare("loop", "copied", least=6)


def scale(race: Race, rounds: int, slow_peers: bool) -> None:
    paths = {f"{n}x": inputs.write(race.folder / f"{n}x", race.job, n * race.size) for n in (1, 10)}
    settle()
    for _ in range(rounds):
        for times, path in paths.items():
            race.empty_the_cache()
            race.time(f"{times} cold", "ours", path, times, watch_memory=True)
            race.time(f"{times} unchanged", "ours", path, times)
    race.figures.print(f"{race.job}, ten times the input, seconds")
    race.figures.compare("10x cold", "1x cold", most=11)
    race.figures.compare("10x cold, peak MB", "1x cold, peak MB", most=1.5)
    race.figures.compare("10x unchanged", "1x unchanged", most=1.5)


def files(race: Race, rounds: int, slow_peers: bool) -> None:
    count = 10_000 * race.size // SIZES[race.job]
    inputs.write_small_files(race.folder / "files", race.job, count, 10_000)
    pattern, added = race.folder / "files" / "*.txt", race.folder / "files" / "added.txt"
    settle()
    for _ in range(rounds):
        race.empty_the_cache()
        added.unlink(missing_ok=True)
        race.time("loop", "loop", pattern, "base")
        race.time("cold", "ours", pattern, "base")
        inputs.write(added, race.job, 10_000, seed=2)
        race.time("one file added", "ours", pattern, "added")
    race.figures.print(f"{race.job}, {count:,} files of 10 KB, seconds")
    race.figures.compare("cold", "loop", most=2)
    race.figures.compare("cold", "one file added", least=3)


def start_up(rounds: int) -> None:
    figures = Figures()
    for _ in range(rounds):
        figures.add("cachemgr --help", timed(Path(sys.executable).with_name("cachemgr"), "--help").seconds)
        figures.add("import dask.distributed", timed("-c", "import dask.distributed").seconds)
    figures.print("start-up, seconds")
    figures.compare("cachemgr --help", "import dask.distributed", most=0.4)


PARTS = {"reruns": reruns, "scale": scale, "files": files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "start-up"], default=[*PARTS, "start-up"])
    parser.add_argument("--jobs", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="of the input's size")
    parser.add_argument("--quick", action="store_true", help="a twentieth of the input, and one round")
    parser.add_argument("--no-slow-peers", action="store_true", help="leave out dask.bag and PySpark")
    parser.add_argument("--json", type=Path, help="write the medians to this file, for chart.py")
    options = parser.parse_args()
    rounds, medians = 1 if options.quick else options.rounds, {}
    for part in (part for part in options.parts if part in PARTS):
        for job in options.jobs:
            with tempfile.TemporaryDirectory(prefix="cachemgr-bench-") as folder:
                race = Race(job, int(SIZES[job] * (0.05 if options.quick else options.scale)), Path(folder))
                PARTS[part](race, rounds, not options.no_slow_peers)
                medians.setdefault(part, {})[job] = race.figures.medians()
    if "start-up" in options.parts:
        start_up(rounds)
    if options.json:
        options.json.write_text(json.dumps(medians, indent=2))


if __name__ == "__main__":
    main()
