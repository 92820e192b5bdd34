"""What each split asks of the driver, of Redis and of the store, and so what 10 TB would.

A count of line lengths runs on Dask, with a server and Redis, at two numbers of splits. The splits are tiny,
but each takes as long as a full one, so that it is a task of its own. It needs redis-server.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import redis
from distributed import LocalCluster

import inputs
from processes import judge, timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from servers import Redis, Server

SPLIT_BYTES = 2000
SPLITS_IN_10_TB = 10**13 / 4 / 1024**2
DRIVER = f"""
import json, sys, time, distributed, cachemgr_client as cm

def lengths(lines):
    time.sleep(0.06)
    return map(len, lines)

path, engine, server = sys.argv[1:]
cm.configure(engine=engine, server=server)
total = sum(n for _, n in cm.read_text(path, split_size={SPLIT_BYTES}).map_batches(lengths).count_by_value())
report = cm.last_report()
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([total, report.splits_exact + report.splits_computed, time.process_time(), peak]))
"""


def measure(splits: int, folder: Path) -> dict[str, float]:
    path = inputs.write(folder / "input", "words", splits * SPLIT_BYTES)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Redis(folder / "redis", persistent=False) as index,
        Server(folder / "server", redis=index.url, store=folder / "store") as server,
        LocalCluster(n_workers=2, threads_per_worker=4, **loopback) as cluster,
    ):
        time.sleep(2)
        figures, began = {}, time.process_time()
        for run in ("cold", "unchanged"):
            finished = timed(
                "-c", DRIVER, path, cluster.scheduler_address, server.url, cache=folder / "cache"
            )
            total, figures["splits"], seconds, peak = json.loads(finished.output)
            if total != path.read_bytes().count(b"\n"):
                raise SystemExit(f"the {run} run counted {total} lines")
            figures |= {f"driver CPU seconds, {run}": seconds, f"driver peak bytes, {run}": peak}
        return figures | {
            "scheduler CPU seconds": time.process_time() - began,
            "items on the server": server.client().stats().items,
            "Redis bytes": redis.Redis.from_url(index.url).info("memory")["used_memory"],
            "store bytes": server.client().stats().bytes,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the splits")
    parser.add_argument("--splits", type=int, nargs=2, default=[500, 4000], metavar=("FEW", "MANY"))
    options, results = parser.parse_args(), []
    for splits in (50, 400) if options.quick else options.splits:
        with tempfile.TemporaryDirectory(prefix="cachemgr-bench-") as folder:
            results.append(measure(splits, Path(folder)))
    few, many = results
    print(f"{'':32}{'few':>12}{'many':>12}{'per split':>12}{'10 TB':>12}")
    slopes = {name: (many[name] - few[name]) / (many["splits"] - few["splits"]) for name in few}
    for name, slope in slopes.items():
        print(f"{name:32}{few[name]:12.4g}{many[name]:12.4g}{slope:12.3g}{slope * SPLITS_IN_10_TB:12.3g}")
    judge("the driver's milliseconds for each split", 1000 * slopes["driver CPU seconds, cold"], most=1.5)
    judge("the scheduler's milliseconds for each split", 1000 * slopes["scheduler CPU seconds"], most=1.5)


if __name__ == "__main__":
    main()
