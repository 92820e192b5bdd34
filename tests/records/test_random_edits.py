"""Random edits to data, code and side files. A step may run only on records that it has never seen."""

import random
from collections import Counter
from pathlib import Path

import pytest

import cachemgr_client as cm
from pipelines import KINDS, PLAIN, edit, random_lines, step, write_files


def function_of(kind, n, side_files):
    """From `n` = 2 on, it reads one of the side files."""

    def salt(text):
        return Path(side_files[len(text) % len(side_files)]).read_text() if n >= 2 else str(n)

    return {
        "map": lambda text: (text + salt(text))[n:],
        "flat_map": lambda text: f"{text} {salt(text)}".split(None, n),
        "filter": lambda text: (len(text) + int(salt(text))) % (n + 3),
    }[kind]


def check_random_edits(seed, folder, log, runs=6):
    rng, seen = random.Random(seed), set()
    files = [random_lines(rng, rng.choice([0, 20, 80])) for _ in range(rng.randint(1, 3))]
    side_files = tuple(str(folder / f"side-{n}") for n in range(3))
    for path in side_files:
        Path(path).write_text("0")
    recipe = [(rng.choice(kinds), rng.randrange(4)) for kinds in (list(PLAIN), KINDS, KINDS, list(PLAIN))]
    for run in range(runs):
        dataset = cm.read_text(write_files(folder, files), split_size=rng.choice([300, 5000]))
        rows, unseen = [line for lines in files for line in lines], Counter()
        for position, (kind, n) in enumerate(recipe):
            if kind in PLAIN:
                # A step that stands twice in a recipe is two functions, so neither meets the other's rows.
                name = f"{kind} {n} {recipe[:position].count((kind, n))}"
                function = function_of(kind, n, side_files)
                dataset = getattr(dataset, kind)(cm.op(log.counting(name, function), per_record=True))
                calls = {(name, n, text) for text in rows}
                unseen[name], seen = len(calls - seen), seen | calls
                rows = PLAIN[kind](function, rows)
            else:
                build, plain = step(kind, n, log)
                dataset, rows = build(dataset), plain(rows)

        assert dataset.collect() == rows, recipe
        assert log.take() <= unseen, recipe

        if rng.randrange(3) == 0:
            Path(rng.choice(side_files)).write_text(str(run + 1))
            # Files that no record names may count for all of a step's rows.
            seen = {(name, n, text) for name, n, text in seen if n < 2}
        else:
            edit(rng, files, recipe)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow(after=5)
def test_every_run_equals_the_plain_loop_and_repeats_no_call(seed, tmp_path, log):
    with cm.configure(strict=True, workers=3 if seed % 4 == 0 else 1):
        check_random_edits(seed, tmp_path, log)
