"""The sum of a hash of each line: `costly_rows.py CONTENDER PATH ITERATIONS`."""

import hashlib
import os
import sys
from operator import add

contender, path, iterations = sys.argv[1], sys.argv[2], int(sys.argv[3])


def score(line):
    return int.from_bytes(hashlib.pbkdf2_hmac("sha256", line.encode(), b"salt", iterations)[:4])


def lines():
    with open(path, encoding="utf-8") as file:
        yield from (line.rstrip("\n") for line in file)


if __name__ == "__main__":
    if contender == "loop":
        print(sum(map(score, lines())))
    elif contender == "Pool":
        from multiprocessing import Pool

        with Pool(os.cpu_count()) as pool:
            print(sum(pool.imap(score, lines(), chunksize=200)))
    else:
        import cachemgr_client as cm

        step = cm.op(score, per_record=True) if contender == "per_record" else score
        print(cm.read_text(path).map(step).reduce(add))
