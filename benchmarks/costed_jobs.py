"""Jobs with known kinds of cost, for the estimator's benchmarks. As a script it runs one, and prints JSON."""

import hashlib
import json
import os
import re
import resource
import sys
import time
from datetime import datetime
from itertools import pairwise
from statistics import median
from types import SimpleNamespace
from urllib.parse import urlsplit

import cachemgr_client as cm

REQUEST = re.compile(r'(\S+) \S+ \S+ \[(.*?)\] "(\S+) (\S+) \S+" (\d+) (\d+) "(.*?)" "(.*?)"')


def cheap_parse(line):
    client, moment, _, path, status, size, _, agent = REQUEST.match(line).groups()
    return {
        "client": client,
        "at": moment,
        "path": path,
        "status": int(status),
        "size": int(size),
        "agent": agent,
    }


def split_fields(line):
    fields = line.split()
    return {"path": fields[6], "status": int(fields[8]), "fields": fields}


def costly_parse(line):
    request = cheap_parse(line)
    request["at"] = datetime.strptime(request["at"], "%d/%b/%Y:%H:%M:%S %z").isoformat()
    request["referrer"] = urlsplit(line.split('"')[3] + request["client"]).netloc
    request["client"] = hashlib.pbkdf2_hmac("sha256", request["client"].encode(), b"salt", 120).hex()[:16]
    return request


def inflate(line):
    fields = line.split()
    return [
        {"path": fields[6], "status": int(fields[8]), "field": field, "line": line} for field in fields[:8]
    ]


def over(requests, least):
    failed = requests.filter(lambda request: request["status"] >= least)
    return failed.map(lambda request: request["path"]).count_by_value()


def pairs_of_words(line):
    return [(word, len(following)) for word, following in pairwise(line.split())]


def costly_record(line):
    """About a millisecond, so that it is stored record by record."""
    return hashlib.pbkdf2_hmac("sha256", line.encode(), b"salt", 4000).hex()[:2]


def sizes_by_client(lines):
    pairs = lines.map(cheap_parse).map(lambda request: (request["client"][:9], request["size"]))
    return pairs.group_by_key().map(lambda group: (group[0], median(group[1])))


def bytes_by_owner(lines):
    pages = cm.from_items(
        {"path": f"/section{n % 50}/page-{n}.html", "owner": n % 300} for n in range(20_000)
    )
    owned = lines.map(cheap_parse).join(pages, on="path")
    return owned.map(lambda request: (request["owner"], request["size"])).reduce_by_key(lambda a, b: a + b)


JOBS = {
    "cheap parse": ("log", lambda lines, least: over(lines.map(cheap_parse), least)),
    "plain split": ("log", lambda lines, least: over(lines.map(split_fields), least)),
    "costly parse": ("log", lambda lines, least: over(lines.map(costly_parse), least)),
    "inflating step": ("log", lambda lines, least: over(lines.flat_map(inflate), least)),
    "word count": (
        "words",
        lambda lines, _: lines.flat_map(str.split).count_by_value().top(20, key=lambda p: p[1]),
    ),
    "sums by key": (
        "words",
        lambda lines, _: lines.flat_map(pairs_of_words).reduce_by_key(lambda a, b: a + b),
    ),
    "records out": ("log", lambda lines, _: lines.map(costly_parse).filter(lambda r: r["status"] >= 400)),
    "costly records": ("log", lambda lines, _: lines.map(costly_record).count_by_value()),
    "group-by": ("log", lambda lines, _: sizes_by_client(lines)),
    "join": ("log", lambda lines, _: bytes_by_owner(lines)),
}
"""The kind of input, and the job given the input's lines and a threshold to edit."""


def run(job, paths, cache, *, policy="auto", least=400, plan=None, split_size="4MiB"):
    """In a fresh process. `plan` is None, or the `sample` of a plan that is made first."""
    from processes import timed

    request = json.dumps([job, list(map(str, paths)), policy, least, plan, split_size])
    return json.loads(timed(__file__, request, cache=cache).output, object_hook=_attributes)


def _attributes(fields):
    return SimpleNamespace(**fields)


def processor_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def main():
    job, paths, policy, least, sample, split_size = json.loads(sys.argv[1])
    cm.configure(job=job, policy=policy)
    dataset = JOBS[job][1](cm.read_text(paths, split_size=split_size), least)
    plan = None if sample is None else dataset.plan(sample=sample).to_dict()
    began, processor = time.perf_counter(), processor_seconds()
    result = dataset.collect()
    figures = {"seconds": time.perf_counter() - began, "processor_seconds": processor_seconds() - processor}
    answer = hashlib.sha256(repr(result).encode()).hexdigest()
    print(json.dumps(figures | {"answer": answer, "plan": plan, "report": cm.last_report().to_dict()}))


def series(folder, megabytes):
    """Cold, unchanged, an edit, an append and another edit: each one's name, input and threshold."""
    import inputs

    log = inputs.write(folder / "access.log", "log", int(megabytes * 10**6))
    for step, least in {
        "cold": 400,
        "unchanged": 400,
        "edit": 404,
        "append": 404,
        "second edit": 500,
    }.items():
        if step == "append":
            with open(log, "ab") as file:
                file.writelines(inputs.blocks("log", os.path.getsize(log) // 100, seed=2))
        yield step, log, least


if __name__ == "__main__":
    main()
