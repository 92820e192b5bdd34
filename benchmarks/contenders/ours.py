import sys
from operator import add

import cachemgr_client as cm
from work import duration, failed, parse, path_of, rank

job, path = sys.argv[1:]
lines = cm.read_text(path)
if job == "app":
    totals = lines.map(duration).reduce_by_key(add)
else:
    keys = lines.map(parse).filter(failed).map(path_of) if job == "log" else lines.flat_map(str.split)
    totals = keys.count_by_value()
print(totals.top(10, key=rank).collect())
