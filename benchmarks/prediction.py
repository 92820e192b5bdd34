"""`plan()` against the run that follows: from a sample and with history, cold and half cached."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

import costed_jobs
import inputs
from cachemgr.embedded import open_embedded
from cachemgr.upkeep import Selection
from cachemgr_estimator import mape, signed_error

JOBS = ("cheap parse", "word count", "sums by key", "records out", "costly records", "group-by", "join")
TARGETS = {"sample": 12.0, "history": 8.5}
TRIAL_BYTES = defaultdict(lambda: 8 * 10**6, {"costly records": 200_000})


def sized_inputs(job, folder, seconds):
    """Two files that each take about so long here, and a split size that makes 24 splits of each."""
    kind, size = costed_jobs.JOBS[job][0], TRIAL_BYTES[job]
    # Twice, since the first trial is mostly start-up.
    for _ in range(2):
        trial = inputs.write(folder / "trial", kind, size)
        run = costed_jobs.run(job, [trial], folder / "off", policy="off", split_size=size // 24)
        size = int(size * seconds / run.seconds)
    return [inputs.write(folder / f"input-{seed}", kind, size, seed) for seed in (1, 2)], size // 24


def forget_items(cache):
    manager = open_embedded(str(cache), 2**40)
    manager.remove([item.key for item in manager.items(Selection())])


def forget_measurements(cache):
    for path in cache.rglob("memo.sqlite*"):
        path.unlink()


def measure(job, seconds, rounds):
    """Each round is a cold run, and one over that input and as much again. Yields (basis, case, run)."""
    with tempfile.TemporaryDirectory(prefix="cachemgr-bench-") as name:
        (paths, split_size), cache = sized_inputs(job, Path(name), seconds), Path(name, "cache")
        for before, basis in zip([None, *rounds], rounds, strict=False):
            forget_items(cache)
            if (before, basis) == ("sample", "history"):  # a step that then hit has only the sample's rates
                costed_jobs.run(job, paths[:1], cache, split_size=split_size)
                forget_items(cache)
            for case, files in (("cold", paths[:1]), ("half cached", paths)):
                if basis == "sample":
                    forget_measurements(cache)
                run = costed_jobs.run(job, files, cache, plan=basis == "sample", split_size=split_size)
                if run.plan.basis != basis or (case == "cold") != (run.report.splits_exact == 0):
                    raise SystemExit(f"{job}: the run was not {case} from {basis}: {run}")
                yield basis, case, run


def errors(runs):
    figures = [run.report.seconds for run in runs], [run.plan.predicted_seconds for run in runs]
    return mape(*figures), signed_error(*figures)


def row(title, runs):
    held = fmean(run.plan.low <= run.report.seconds <= run.plan.high for run in runs)
    error, signed = errors(runs)
    seconds = median(run.report.seconds for run in runs)
    return f"{title:36}{len(runs):5}{seconds:9.2f}{error:8.1f}%{signed:+8.1f}%{held:8.0%}", error, held


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two rounds of runs that take a second")
    parser.add_argument("--jobs", nargs="+", choices=costed_jobs.JOBS, default=JOBS)
    parser.add_argument("--seconds", type=float, default=4.5, help="what a run should take")
    parser.add_argument("--rounds", type=int, default=3, help="with a sample, and then with history")
    options = parser.parse_args()
    rounds = [basis for basis in TARGETS for _ in range(1 if options.quick else options.rounds)]
    by_basis, spreads = defaultdict(list), []
    print(f"{'':36}{'runs':>5}{'seconds':>9}{'MAPE':>9}{'signed':>9}{'in 80%':>8}")
    for job in options.jobs:
        measured = list(measure(job, 1.0 if options.quick else options.seconds, rounds))
        for basis in TARGETS:
            runs = [run for each, _, run in measured if each == basis]
            by_basis[basis] += runs
            print(row(f"{job}, from {basis}", runs)[0], flush=True)
        for case in ("cold", "half cached"):
            times = [run.report.seconds for _, each, run in measured if each == case]
            spreads.append(mape(times[1:], times[:-1]))
    every, spread = [run for runs in by_basis.values() for run in runs], fmean(spreads)
    print()
    for basis, target in TARGETS.items():
        text, error, _ = row(f"from {basis}", by_basis[basis])
        noise = "; the machine's own spread is larger than this target" if spread > target else ""
        print(f"{text}  at most {target}%: {'met' if error <= target else 'MISSED'}{noise}")
    text, _, held = row("all", every)
    print(f"{text}  70 to 90% in the interval: {'met' if 0.7 <= held <= 0.9 else 'MISSED'}")
    print(f"The machine's own spread: a run differs from the same run before it by {spread:.1f}% on average.")
    shortest = min(run.report.seconds for run in every)
    print(f"The shortest run took {shortest:.1f} s; the targets are for 3 s or more.")


if __name__ == "__main__":
    main()
