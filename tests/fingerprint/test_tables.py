"""Large tables, whose entries are digested in batches and compared by address."""

import collections
import dataclasses
import datetime
import enum
import random

import pytest
from blake3 import blake3

from cachemgr_client.fingerprint import digest_value, fingerprint

Pair = collections.namedtuple("Pair", "a b")
Colour = enum.Enum("Colour", "RED BLUE")


@dataclasses.dataclass
class Row:
    a: object
    b: object


@dataclasses.dataclass(slots=True)
class Slim:
    a: object


def test_plain_tables_keep_the_digests_that_stored_results_have():
    rng = random.Random(3)
    shared = [1, [2]]
    atoms = [None, True, 1, 1.0, -0.0, 2**70, "a", "\udc80", b"a", shared, tuple(range(300))]

    def value(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(atoms)
        parts = [value(depth - 1) for _ in range(rng.randrange(3))]
        return rng.choice([parts, tuple(parts), dict(enumerate(parts)), {len(parts), "a"}, frozenset("ab")])

    ring = [[0]]
    ring[0].append(ring)
    tables = [{n: value(4) for n in range(1500)}, [[n, ring[n % 2 - 1]] for n in range(1500)], [ring] * 1500]
    tables.append([[n, tables] if n == 1200 else [n] for n in range(1500)])

    assert blake3("".join(map(digest_value, tables)).encode()).hexdigest()[:16] == "88dca029e9a32548"


@pytest.mark.parametrize(
    ("entry", "edit"),
    [
        (lambda n: {"a": [n]}, "table[1400]['a'][0] = 1400.0"),
        (lambda n: {"a": n}, "table[1400]['b'] = table[1400].pop('a')"),
        (lambda n: ({n},), "table[1400][0].add(-1)"),
        (lambda n: Row(n, Colour.RED), "table[1400].b = Colour.BLUE"),
        (lambda n: Row(n, None), "table[1400].c = 1"),
        (lambda n: Slim(n), "table[1400].a = 0"),
        (lambda n: Slim(n), "del table[1400].a"),
        (lambda n: Pair(datetime.date.fromordinal(n + 1), []), "table[1400].b.append(1)"),
    ],
)
def test_a_change_deep_in_one_entry_is_noticed_and_counts(entry, edit):
    table = [entry(n) for n in range(1500)]
    taken = fingerprint(lambda: table)
    assert not taken.outdated()

    exec(edit, globals(), {"table": table})

    assert taken.changed_state() == "table"
    assert fingerprint(lambda: table).digest not in (taken.digest, None)


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        *(
            (dict.fromkeys, edit)
            for edit in (
                "table[7] = 0",
                "table[7.0] = table.pop(7)",
                "table.update({7: 1})",
                "table |= {7: 1}",
                "table.setdefault(-1)",
                "table.popitem()",
                "table.clear()",
            )
        ),
        (collections.Counter, "table.update([7])"),
        (collections.OrderedDict.fromkeys, "table.move_to_end(7)"),
        (list, "table[1] = True"),
        (list, "table.reverse()"),
        (set, "table ^= {7, -7}"),
    ],
)
def test_any_change_to_a_long_container_is_noticed(make, edit):
    table = make(range(51_000))
    taken = fingerprint(lambda: table)
    assert (taken.large, taken.outdated()) == (True, False)

    exec(edit, {"table": table})

    assert taken.outdated()
