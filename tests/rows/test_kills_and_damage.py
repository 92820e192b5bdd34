import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from cachemgr.embedded import open_embedded
from row_helpers import KEPT, held, rows

HERE = Path(__file__).parent


def campaign(cache_dir, *arguments):
    command = [sys.executable, HERE / "campaign.py", cache_dir, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(HERE.parent)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_kills_lose_no_kept_row_and_bring_back_no_forgotten_one(cache_dir):
    outcome = campaign(cache_dir, 1, 24)

    assert set(outcome["kills"]) == {"journalling", "sealing", "merging", "evicting", "indexing", "keeping"}
    assert (outcome["kept"] > 150, outcome["forgotten"] > 5, outcome["unavailable"]) == (True, True, 0)


def test_damage_on_top_of_kills_gives_no_wrong_answer_and_is_recovered_from(cache_dir):
    assert campaign(cache_dir, 2, 18, "damage")["kept"] > 100


@pytest.mark.parametrize("name", ["row-journal.sqlite", "row-journal.sqlite-wal"])
def test_damage_to_the_journal_loses_only_the_rows_that_it_touches(tmp_path, name):
    cache, numbers = open_embedded(tmp_path / "whole", 10**9), range(100)
    for number in numbers:
        cache.add_rows("t", KEPT, rows([number], 9000 if number % 25 == 0 else 200))
    if not name.endswith("-wal"):
        with closing(sqlite3.connect(tmp_path / "whole/cachemgr-v1" / name)) as journal:
            journal.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    # A copy of an open cache is what a kill leaves. These are headers of the file, of pages and of rows.
    for at in 0, 20, 4096, 4 * 4096, 5 * 4096 + 8, 6 * 4096 - 300, 30_000, 50_000:
        path = shutil.copytree(tmp_path / "whole", tmp_path / str(at)) / "cachemgr-v1" / name
        with open(path, "r+b") as file:
            file.seek(at)
            file.write(b"\xee" * 8)
        damaged = open_embedded(tmp_path / str(at), 10**9)

        damaged.add_rows("t", KEPT, rows([100]))
        found = held(damaged, range(101))
        damaged.seal_rows()

        assert len(found) > 85 and held(damaged, range(101)) == found
