"""Time whole processes, and set the ratios of their medians beside their targets."""

import ctypes
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

_SAMPLE_SECONDS = 0.1
_SETTLED_SECONDS = 2.1
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: str
    peak_bytes: int
    """Resident memory, summed over the process and its children. 0 unless it was watched."""


def timed(
    *arguments: object, cache: Path | None = None, watch_memory: bool = False, python: str = sys.executable
) -> Timed:
    """Run Python with these arguments, and with no setting of cachemgr but its directory."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CACHEMGR_")}
    variables |= {"CACHEMGR_DIR": str(cache)} if cache else {}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        command = [python, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=variables)
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(_SAMPLE_SECONDS)
        process.wait()
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{errors.read()}")
        return Timed(seconds, output.read(), peak)


def processor_timed(*arguments: object, cache: Path | None = None) -> tuple[float, Timed]:
    """With the processor time of all that it started. For Linux, in a process that has no other children."""
    # A JVM or a worker that outlives its parent is handed to this process, and so is counted.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = timed(*arguments, cache=cache)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, finished


def settle() -> None:
    """No write-back runs beside a timing, and a file is old enough for its scan to be remembered."""
    os.sync()
    time.sleep(_SETTLED_SECONDS)


def agree(name: str, answer: object, expected: object) -> None:
    if answer != expected:
        raise SystemExit(f"{name} gave {answer}, and not {expected}")


class Figures:
    """Repeated measurements, by name."""

    def __init__(self) -> None:
        self._samples: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: float) -> None:
        self._samples[name].append(value)

    def medians(self) -> dict[str, float]:
        return {name: median(values) for name, values in self._samples.items()}

    def print(self, title: str) -> None:
        print(f"\n{title}: median (least to most)")
        for name, values in self._samples.items():
            print(f"  {name:44}{median(values):9.3f}  ({min(values):.3f} to {max(values):.3f})")

    def compare(
        self, above: str, below: str, *, least: float | None = None, most: float | None = None
    ) -> None:
        medians = self.medians()
        judge(f"{above} / {below}", medians[above] / medians[below], least=least, most=most)


def judge(name: str, figure: float, *, least: float | None = None, most: float | None = None) -> None:
    met = (least is None or figure >= least) and (most is None or figure <= most)
    target = f"at most {most}" if least is None else f"at least {least}"
    print(f"  {name:66}{figure:7.2f}  {target}: {'met' if met else 'MISSED'}", flush=True)
