"""Overlapping jobs on one small cache, while processes are killed and items are damaged."""

import json
import os
import random
import signal
import time
from contextlib import suppress

from logs import item_files

HISTORIES = """
    import pathlib, sys, tempfile, warnings
    sys.path.insert(0, sys.argv[1])
    from pipelines import check_random_history

    warnings.simplefilter("ignore", cm.CacheWarning)
    folder = pathlib.Path(tempfile.mkdtemp(dir="."))
    for seed in map(int, sys.argv[2:]):
        check_random_history(seed, folder, runs=3)
        print("right", flush=True)
"""
PROCESSES, KILLS = 3, 6


def damage(rng, cache_dir):
    for path in item_files(cache_dir):
        with suppress(FileNotFoundError):
            if (draw := rng.random()) < 0.05:
                path.unlink()
            elif draw < 0.15:
                with open(path, "r+b") as file:
                    file.seek(rng.randrange(file.seek(0, os.SEEK_END) or 1))
                    file.truncate() if draw < 0.1 else file.write(b"?")


def test_every_result_is_right_and_the_cache_stays_sound(project, cache_dir, request):
    rng = random.Random(7)
    project.write_job(HISTORIES)

    def start():
        seeds = rng.choices(range(6), k=4)
        return project.start("job.py", request.config.rootpath / "tests", *seeds, max_size="300KB", workers=2)

    running, ended = [start() for _ in range(PROCESSES)], []
    for _ in range(KILLS):
        victim = running.pop(0)
        assert victim.stdout.readline() == "right\n", victim.communicate()[1]
        time.sleep(rng.random() / 5)
        damage(rng, cache_dir)
        os.killpg(victim.pid, signal.SIGKILL)
        ended.append(victim)
        running.append(start())

    for process in running + ended:
        errors = process.communicate()[1]
        assert process.returncode in (0, -signal.SIGKILL), errors
        assert "Traceback" not in errors
    assert [process.returncode for process in running] == [0] * PROCESSES
    # A killed worker passes for alive until init reaps it, and its young files for work in progress.
    for path in item_files(cache_dir):
        os.utime(path, (0, 0))
    project.cachemgr("verify", "--repair")
    verified = json.loads(project.cachemgr("verify", "--json").stdout)
    assert verified["damaged"] == []
    assert verified["items"] == len(item_files(cache_dir)) > 0
    assert sum(path.stat().st_size for path in item_files(cache_dir)) <= 300_000
