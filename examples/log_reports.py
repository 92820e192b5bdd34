"""Three reports from one pass over a web server's logs: bytes by day, errors by path, and sessions.

    python examples/log_reports.py OUTPUT_FOLDER LOG...

The logs are in the combined format. `parse` runs once for each line, and tomorrow only on tomorrow's lines.
"""

import operator
import re
import sys
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import cachemgr_client as cm

REQUEST = re.compile(r'(\S+) \S+ \S+ \[(.*?)\] "\S+ (\S+) [^"]*" (\d{3}) (\d+|-)')
PAUSE_SECONDS = 30 * 60
"""A longer one ends a session."""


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
    (day, visitor), seconds = group
    pauses = sum(later - earlier > PAUSE_SECONDS for earlier, later in pairwise(sorted(seconds)))
    return {"day": day, "visitor": visitor, "sessions": 1 + pauses}


def reports(logs):
    requests = cm.read_text(logs).map(parse, on_error="skip")
    traffic = requests.map(operator.itemgetter("day", "bytes")).reduce_by_key(operator.add).sort_by()
    failed = requests.filter(lambda request: request["status"] >= 400)
    errors = (
        failed.map(operator.itemgetter("path")).count_by_value().sort_by(lambda pair: (-pair[1], pair[0]))
    )
    visits = requests.map(lambda request: ((request["day"], request["visitor"]), request["second"]))
    return {
        "bytes.csv": traffic.map(lambda pair: {"day": pair[0], "bytes": pair[1]}),
        "errors.csv": errors.map(lambda pair: {"path": pair[0], "errors": pair[1]}),
        "sessions.csv": visits.group_by_key().map(sessions),
    }


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    cm.run(*(rows.write_csv(folder / name, lazy=True) for name, rows in reports(sys.argv[2:]).items()))
    print(cm.last_report(), file=sys.stderr)
