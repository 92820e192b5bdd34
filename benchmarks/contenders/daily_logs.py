"""Bytes by day, errors by path, and sessions by visitor and day: `daily_logs.py CONTENDER FOLDER`."""

import hashlib
import re
import sys
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise
from operator import add
from pathlib import Path

REQUEST = re.compile(r'(\S+) \S+ \S+ \[(.*?)\] "\S+ (\S+) [^"]*" (\d{3}) (\d+|-)')


def parse(line):
    visitor, moment, path, status, size = REQUEST.match(line).groups()
    at = datetime.strptime(moment, "%d/%b/%Y:%H:%M:%S %z")
    return {
        "visitor": visitor,
        "day": at.date().isoformat(),
        "second": at.timestamp(),
        "path": path,
        "status": int(status),
        "bytes": 0 if size == "-" else int(size),
    }


def sessions(group):
    return group[0], 1 + sum(later - earlier > 1800 for earlier, later in pairwise(sorted(group[1])))


def loop(folder):
    traffic, errors, visits = Counter(), Counter(), defaultdict(list)
    for path in sorted(folder.iterdir()):
        with open(path, encoding="utf-8") as file:
            for request in map(parse, file):
                traffic[request["day"]] += request["bytes"]
                if request["status"] >= 400:
                    errors[request["path"]] += 1
                visits[request["visitor"], request["day"]].append(request["second"])
    return traffic.items(), errors.items(), map(sessions, visits.items())


def ours(folder):
    import cachemgr_client as cm

    requests = cm.read_text(folder).map(parse)
    return cm.run(
        requests.map(lambda r: (r["day"], r["bytes"])).reduce_by_key(add),
        requests.filter(lambda r: r["status"] >= 400).map(lambda r: r["path"]).count_by_value(),
        requests.map(lambda r: ((r["visitor"], r["day"]), r["second"])).group_by_key().map(sessions),
    )


reports = {"loop": loop, "ours": ours}[sys.argv[1]](Path(sys.argv[2]))
print(hashlib.sha256(repr(list(map(sorted, reports))).encode()).hexdigest())
