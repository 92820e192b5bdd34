import sys
from operator import add, itemgetter

import dask.bag

from work import CHUNK_BYTES, duration, failed, parse, path_of, rank

if __name__ == "__main__":
    job, path = sys.argv[1:]
    lines = dask.bag.read_text(path, blocksize=CHUNK_BYTES)
    if job == "app":
        totals = lines.map(duration).foldby(itemgetter(0), lambda total, pair: total + pair[1], 0, add, 0)
    elif job == "log":
        totals = lines.map(parse).filter(failed).map(path_of).frequencies()
    else:
        totals = lines.map(str.split).flatten().frequencies()
    print(totals.topk(10, key=rank).compute())
