"""The three jobs' own functions, which every contender shares. Each is run as `NAME.py JOB PATH`."""

import heapq
import re
from collections import Counter, defaultdict

REQUEST = re.compile(
    r'(?P<host>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<path>\S+) [^"]*" '
    r'(?P<status>\d{3}) (?P<size>\d+|-) "(?P<referrer>[^"]*)" "(?P<agent>[^"]*)"'
)
CHUNK_BYTES = 8 * 1024**2


def parse(line):
    return REQUEST.match(line).groupdict()


def failed(request):
    return int(request["status"]) >= 400


def path_of(request):
    return request["path"]


def duration(line):
    _, _, _, tenant, spent, _ = line.split(" ", 5)
    return tenant, int(spent[:-2])


def rank(pair):
    return pair[1], pair[0]


def count(job, lines):
    if job == "log":
        return Counter(request["path"] for request in map(parse, lines) if failed(request))
    if job == "app":
        totals = defaultdict(int)
        for tenant, spent in map(duration, lines):
            totals[tenant] += spent
        return totals
    return Counter(word for line in lines for word in line.split())


def top(counts):
    return heapq.nlargest(10, counts.items(), key=rank)


def merged(parts):
    total = Counter()
    for part in parts:
        total.update(part)
    return total


def chunk(path, start):
    """The lines that start within `CHUNK_BYTES` from here."""
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        data = file.read(max(0, start + CHUNK_BYTES - file.tell()))
        return data if data.endswith(b"\n") or not data else data + file.readline()
