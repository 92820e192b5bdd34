import json
import os
import subprocess
import sys
from pathlib import Path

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
