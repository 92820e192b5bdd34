"""A seeded access log, a job over it, and the plain loop that the job must equal."""

import random
from collections import Counter

_STEPS = """
    def parse(line):
        mark("parse")
        path, status, _ = line.split()
        return {"path": path, "status": int(status)}

    def failed(request):
        mark("failed")
        return request["status"] >= 400

    def rank(pair):
        return pair[1], pair[0]

    errors = (
        cm.read_text("access.log", split_size=1000)
        .map(parse)
        .filter(failed)
        .map(lambda request: request["path"])
        .count_by_value()
        .top(10, key=rank)
    )
    show(errors.collect())
"""
# On a busy machine a mark can wait for its pipe, and a cheap step would then be stored record by record.
JOB = (
    "\n    from cachemgr_client.limits import Limits; cm.configure(limits=Limits(costly_seconds=1))" + _STEPS
)
SLOW_JOB = _STEPS.replace('mark("parse")', 'mark("parse"); __import__("time").sleep(0.001)')
LINES = 2000
"""About 50 splits."""


def log_lines(count=LINES, seed=0):
    rng = random.Random(seed)
    return "".join(
        f"/page/{rng.randrange(40)} {rng.choice([200, 200, 404, 500])} {rng.getrandbits(48):012x}\n"
        for _ in range(count)
    )


def top_errors(project, least=400, n=10):
    rows = [line.split() for line in (project.folder / "access.log").read_text().splitlines()]
    counts = Counter(path for path, status, _ in rows if int(status) >= least)
    return sorted(counts.items(), key=lambda pair: pair[::-1], reverse=True)[:n]


def with_log_job(project, code=JOB):
    project.write("access.log", log_lines())
    project.write_job(code)
    return project


def item_files(cache_dir):
    return sorted(cache_dir.rglob("*.item"))
