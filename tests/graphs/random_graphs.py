"""Random graphs with random edits, each node beside the plain Python that it must equal."""

import operator
import random
from collections import Counter

import cachemgr_client as cm
from call_log import CallLog
from graphs.joins import HOWS, nested_join, nested_join_by_key
from pipelines import PLAIN, plain_distinct, plain_fold, plain_groups
from tables import Table

KINDS = [*PLAIN, "union", "join", "join", "join_by_key", "group", "reduce", "distinct", "sort", "limit"]
MOST_ROWS = 400
"""Of a join's result, so that joins of joins stay small."""


def random_rows(rng, count):
    return [
        {"k": rng.choice([0, rng.randrange(40), rng.randrange(400)]), "v": rng.randrange(50)}
        for _ in range(count)
    ]


def random_node(rng, position):
    """Its kind, a number that varies its function, and the positions of its inputs."""
    return rng.choice(KINDS), rng.randrange(5), rng.randrange(position), rng.randrange(position)


def pair(row):
    return row["k"], row["v"]


def folded(row):
    """Every node yields dicts of `k` and `v`, so any may feed any other. `v` depends on the whole row."""
    return {"k": row["k"], "v": sum(repr([row[name] for name in sorted(row)]).encode()) % 50}


def unpaired(pair):
    return folded({"k": pair[0], "v": pair[1]})


def narrow_function(kind, n):
    def changed_in_place(row):
        row["v"] += n
        return row

    return {
        "map": changed_in_place,
        "flat_map": lambda row: [{"k": row["k"] + copy, "v": row["v"]} for copy in range((row["v"] + n) % 3)],
        "filter": lambda row: (row["k"] + row["v"]) % (n + 2),
    }[kind]


def node(kind, n, left, right, log, name):
    """`left`, `right` and the result are each a Dataset and its rows."""
    (a, a_rows), (b, b_rows), how = left, right, HOWS[n]
    a_pairs = list(map(pair, a_rows))
    match kind:
        case "map" | "flat_map" | "filter":
            function = narrow_function(kind, n)
            return getattr(a, kind)(log.counting(name, function)), PLAIN[kind](function, map(dict, a_rows))
        case "union":
            return a.union(b), a_rows + b_rows
        # A side with no rows has no fields to fill with None.
        case "join" if a_rows and b_rows:
            dataset, rows = (
                a.join(b, on="k", how=how).map(folded),
                map(folded, nested_join(a_rows, b_rows, "k", how)),
            )
        case "join" | "join_by_key":
            dataset = a.map(pair).join_by_key(b.map(pair), how=how).map(unpaired)
            rows = map(unpaired, nested_join_by_key(a_pairs, list(map(pair, b_rows)), how))
        case "group":
            groups = a.map(pair).group_by_key().map(unpaired)
            return groups.sort_by(pair), sorted(map(unpaired, plain_groups(a_pairs)), key=pair)
        case "reduce":
            sums = a.map(pair).reduce_by_key(operator.add).map(unpaired)
            return sums.sort_by(pair), sorted(map(unpaired, plain_fold(a_pairs, operator.add)), key=pair)
        case "distinct":
            return a.distinct(), plain_distinct(a_rows, pair)
        case "sort":
            order = {"key": operator.itemgetter("v"), "reverse": n % 2 == 1}
            return a.sort_by(**order), sorted(a_rows, **order)
        case "limit":
            return a.limit(15 * n), a_rows[: 15 * n]
    rows = list(rows)
    return (dataset, rows) if len(rows) <= MOST_ROWS else (dataset.limit(MOST_ROWS), rows[:MOST_ROWS])


def edit(rng, tables, recipe):
    table = rng.choice(tables)
    rows, at = table.rows, rng.randrange(len(table.rows) + 1)
    match rng.randrange(7):
        case 0:
            table.append(random_rows(rng, rng.randint(1, 10)))
        case 1:
            table.write(rows[:at] + random_rows(rng, 1) + rows[at + 1 :])
        case 2:
            table.write(rows[:at] + rows[at + rng.randint(1, 20) :])
        case 3:
            table.write(rng.sample(rows, len(rows)))
        case 4:
            at = rng.randrange(len(recipe))
            recipe[at] = random_node(rng, len(tables) + at)
        case 5:
            recipe.append(random_node(rng, len(tables) + len(recipe)))


def check_random_graph(seed, folder, runs=4, **settings):
    rng, log = random.Random(seed), CallLog(str(folder / "calls.log"))
    split_size = rng.choice([300, 5000])
    tables = [
        Table(folder / f"{n}.jsonl", random_rows(rng, rng.choice([0, 10, 60, 60])), split_size=split_size)
        for n in range(3)
    ]
    recipe = [random_node(rng, len(tables) + at) for at in range(rng.randint(3, 6))]
    for _ in range(runs):
        nodes, plain_calls = [(table.read(), table.rows) for table in tables], Counter()
        for kind, n, left, right in recipe:
            name = f"node {len(nodes)}"
            plain_calls[name] = len(nodes[left][1])
            nodes.append(node(kind, n, nodes[left], nodes[right], log, name))
        datasets, expected = zip(nodes[-1], *rng.sample(nodes, 2), strict=True)
        policy = rng.choice(["auto", "auto", "always", "always", "refresh", "off"])
        with cm.configure(policy=policy, strict=True, **settings):
            assert cm.run(*datasets) == expected, (policy, recipe)
            assert log.take() <= plain_calls, (policy, recipe)
            if policy == "always" and rng.randrange(2):
                assert (cm.run(*datasets), log.take()) == (expected, {}), recipe
        edit(rng, tables, recipe)
