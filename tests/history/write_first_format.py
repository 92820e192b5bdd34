"""How `history-v1.tar.gz` was made, with release 0.1 and Redis 7.0. The archive never changes.

python tests/history/write_first_format.py tests/history/history-v1.tar.gz
"""

import json
import random
import sys
import tarfile
import tempfile
from pathlib import Path

import redis

from cachemgr.embedded import open_embedded
from cachemgr.run_record import Reason, RunRecord
from cachemgr.shared import open_shared

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers import Redis


def runs():
    """More than a catalog reads at once, and across that boundary they all start together."""
    chance = random.Random(1)
    for number in range(1100):
        avoided = chance.randrange(3) * 20.0
        yield RunRecord(
            f"{number:04}-run",
            chance.choice(["nightly", "hourly", "caf\udce9"]),
            started=1_700_000_000 + min(number, 900) * 1000,
            seconds=2.0,
            kind="imported" if number % 50 == 0 else "dataset",
            writer=chance.choice(["ci", "laptop"]),
            splits_exact=3,
            splits_computed=number % 3,
            reasons=(Reason("input-changed", "read_text", "a.log grew", number % 3),),
            avoided_seconds=avoided,
            overhead_seconds=0.5,
            avoided_by_operation={"parse": avoided * 0.75, "count": avoided * 0.25},
        )


def main(archive):
    from cachemgr.savings import savings

    with tempfile.TemporaryDirectory() as name, Redis(Path(name), persistent=False) as server:
        folder, client = Path(name), redis.Redis.from_url(server.url)
        local = open_embedded(name, 10**9)
        for cache in (local, open_shared(client, name, 10**9)):
            cache.record_runs(list(runs()))
        client.save()
        (folder / "savings.json").write_text(json.dumps(savings(local.runs())))
        local._history._database._close()
        with tarfile.open(archive, "w:gz") as packed:
            for file in ("cachemgr-v1/history.sqlite", "dump.rdb", "savings.json"):
                packed.add(folder / file, file)


if __name__ == "__main__":
    main(sys.argv[1])
