"""Draw the README's chart from the medians that `peers.py --json` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

TITLES = {
    "log": "200 MB access log: parse, filter, count, top 10",
    "words": "100 MB of text: word count, top 10",
    "app": "200 MB application log: sum by tenant, top 10",
}
PEERS = ["dask.bag", "loop", "Pool", "DuckDB", "joblib per chunk, 1% appended", "joblib, unchanged"]
OURS = ["cold", "line inserted", "1% appended", "unchanged"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("medians", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    reruns = json.loads(options.medians.read_text())["reruns"]
    figure, plots = plt.subplots(1, len(reruns), figsize=(14, 3.8), sharey=True, layout="constrained")
    peers = [name for name in PEERS if all(name in seconds for seconds in reruns.values())]
    labels = [*peers, *(f"cachemgr, {name}" for name in OURS)]
    for plot, (job, seconds) in zip(plots, reruns.items(), strict=True):
        colours = ["#9aa5b1"] * len(peers) + ["#1f6feb"] * len(OURS)
        bars = plot.barh(labels, [seconds[name] for name in peers + OURS], color=colours)
        plot.bar_label(bars, fmt="%.2f", padding=3)
        plot.set_title(TITLES[job], fontsize=10, loc="left")
        plot.set_xlabel("seconds, whole process")
        plot.margins(x=0.1)
        plot.spines[["top", "right"]].set_visible(False)
    plots[0].invert_yaxis()
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
