"""Random pipelines with random edits, each step beside the plain Python that it must equal."""

import functools
import random
from collections import Counter

import cachemgr_client as cm
from call_log import CallLog

WORDS = ["a", "be", "cat", "door", "émigré", "fig", "gnu", "hat", "ink", "jam", "kit", "lamp"]


def random_lines(rng, count):
    return [
        " ".join(f"{rng.choice(WORDS)}{rng.randrange(9)}" for _ in range(rng.randrange(5)))
        for _ in range(count)
    ]


def plain_fold(pairs, function):
    table = {}
    for key, value in pairs:
        table[key] = function(table[key], value) if key in table else value
    return list(table.items())


def plain_groups(pairs):
    return plain_fold(((key, [value]) for key, value in pairs), lambda a, b: a + b)


def plain_distinct(records, key):
    return [record for _, record in plain_fold(((key(r), r) for r in records), lambda a, b: a)]


PLAIN = {
    "map": lambda function, rows: list(map(function, rows)),
    "flat_map": lambda function, rows: [part for row in rows for part in function(row)],
    "filter": lambda function, rows: list(filter(function, rows)),
}


def step(kind, n, log, sort=True):
    """Text to text: (what it does to a Dataset, what it does to a list).

    The order after a keyed step is unspecified, so both sides sort, unless `sort` is false.
    """

    def narrow(function):
        counted = log.counting(f"{kind} {n}", function)
        return (lambda dataset: getattr(dataset, kind)(counted)), functools.partial(PLAIN[kind], function)

    def keyed(build, plain):
        def as_text(dataset):
            return build(dataset).map(repr).sort_by() if sort else build(dataset).map(repr)

        return as_text, lambda rows: sorted(map(repr, plain(rows)))

    def pair(text):
        return [len(text) % (n + 2), text[: n + 1], (text[:1], None), float(len(text) % 3)][
            len(text) % 4
        ], text[-2:]

    def join(a, b):
        return (a + b)[-30:]

    def length(text):
        return len(text) % (n + 5)

    match kind:
        case "map":
            return narrow(lambda text: text[n:] + text[:n])
        case "flat_map":
            return narrow(functools.partial(str.split, sep=None, maxsplit=n + 1))
        case "filter":
            return narrow(length)
        case "map_batches":
            return (
                lambda dataset: dataset.map_batches(
                    lambda batch: (t.swapcase() for t in batch), size=7 * n + 1
                ),
                lambda rows: [text.swapcase() for text in rows],
            )
        case "count_by_value":
            return keyed(lambda dataset: dataset.count_by_value(), lambda rows: Counter(rows).items())
        case "reduce_by_key":
            return keyed(
                lambda ds: ds.map(pair).reduce_by_key(join), lambda rows: plain_fold(map(pair, rows), join)
            )
        case "group_by_key":
            return keyed(lambda ds: ds.map(pair).group_by_key(), lambda rows: plain_groups(map(pair, rows)))
        case "distinct":
            key = None if n == 0 else lambda text: text[: 2 * n]
            return (lambda dataset: dataset.distinct(key)), lambda rows: plain_distinct(rows, key or str)
        case "sort_by":
            order = {"key": None if n == 0 else length, "reverse": n % 2 == 1}
            return (lambda dataset: dataset.sort_by(**order)), lambda rows: sorted(rows, **order)
    return (lambda ds: ds.top(40 * n, key=len)), lambda rows: sorted(rows, key=len, reverse=True)[: 40 * n]


KINDS = ["map", "flat_map", "filter"] * 2 + [
    "map_batches", "count_by_value", "reduce_by_key", "group_by_key", "distinct", "sort_by", "top",
]  # fmt: skip
KEYED = {"count_by_value", "reduce_by_key", "group_by_key"}


def edit(rng, files, recipe):
    lines = rng.choice(files)
    at = rng.randrange(len(lines) + 1)
    match rng.randrange(8):
        case 0:
            lines += random_lines(rng, rng.randrange(1, 30))
        case 1:
            lines[at:at] = random_lines(rng, 2)
        case 2:
            del lines[at : at + rng.randrange(1, 40)]
        case 3:
            rng.shuffle(files)
        case 4 if recipe:
            at = rng.randrange(len(recipe))
            recipe[at] = (recipe[at][0], rng.randrange(4))
        case 5:
            recipe.insert(rng.randrange(len(recipe) + 1), (rng.choice(KINDS), rng.randrange(4)))
        case 6 if recipe:
            del recipe[rng.randrange(len(recipe))]


def write_files(folder, files):
    paths = [folder / f"{number}.txt" for number in range(len(files))]
    for path, lines in zip(paths, files, strict=True):
        path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return paths


def check_an_action(rng, dataset, rows, recipe):
    match rng.randrange(7):
        case 0:
            assert dataset.count() == len(rows), recipe
        case 1:
            assert dataset.take(25) == rows[:25], recipe
        case 2 if rows:
            assert dataset.reduce(lambda a, b: a + b) == "".join(rows), recipe
        case 3:
            assert list(dataset) == rows, recipe
        case _:
            assert dataset.collect() == rows, recipe


def check_the_unsorted_order(source, recipe, log):
    """Whatever the order after a keyed step is, it is that of one process with no cache."""
    for kind, n in recipe:
        source = step(kind, n, log, sort=False)[0](source)
    cached = source.collect()
    with cm.configure(policy="off", engine="local", workers=1):
        assert cached == source.collect(), recipe


def check_random_history(seed, folder, runs=6, **settings):
    rng, log = random.Random(seed), CallLog(str(folder / "calls.log"))
    files = [random_lines(rng, rng.choice([0, 40, 300])) for _ in range(rng.randint(1, 3))]
    recipe = [(rng.choice(KINDS), rng.randrange(4)) for _ in range(rng.randint(1, 4))]
    split_size = rng.choice([200, 700, 5000])
    for _ in range(runs):
        dataset = source = cm.read_text(write_files(folder, files), split_size=split_size)
        rows, plain_calls = [line for lines in files for line in lines], Counter()
        for kind, n in recipe:
            build, plain = step(kind, n, log)
            plain_calls[f"{kind} {n}"] += len(rows)
            dataset, rows = build(dataset), plain(rows)
        policy = rng.choice(["auto", "always", "always", "always", "refresh", "off"])
        with cm.configure(policy=policy, strict=True, **settings):
            log.take()
            check_an_action(rng, dataset, rows, recipe)
            assert log.take() <= plain_calls, recipe
            if policy == "always" and rng.randrange(3) == 0:
                assert dataset.collect() == rows, recipe
                log.take()
                assert (dataset.collect(), log.take()) == (rows, {}), recipe
            if any(kind in KEYED for kind, _ in recipe) and rng.randrange(2):
                check_the_unsorted_order(source, recipe, log)
        edit(rng, files, recipe)
