import dataclasses
import datetime as dt
import enum
import math
import os
import random
import subprocess
import sys
import uuid
from collections import Counter, OrderedDict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import attrs
import numpy as np
import pydantic
import pytest

from cachemgr_client.codec import Codec
from cachemgr_client.codec.keys import canonical_key, hashable, key_codes, key_hashes, may_hold_nan

Pair = namedtuple("Pair", "a b")
Word = enum.StrEnum("Word", {"A": "a"})
Level = enum.IntEnum("Level", {"ONE": 1})


class Text(str):
    pass


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


@dataclasses.dataclass(frozen=True)
class Frozen:
    held: object
    note: object = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True)
class Rounded:
    held: float

    def __eq__(self, other):
        return round(self.held) == round(other.held)

    def __hash__(self):
        return round(self.held)


class Account:
    def __init__(self, number):
        self.bank, self.number = "b", number

    def _identity(self):
        return self.bank.lower(), self.number

    def __eq__(self, other):
        return self._identity() == other._identity()

    def __hash__(self):
        return hash(self._identity())


@attrs.frozen
class Attributed:
    held: object
    note: object = attrs.field(default=None, eq=False)


class Model(pydantic.BaseModel, frozen=True):
    held: object


@dataclasses.dataclass
class Mutable:
    held: object
    note: object = dataclasses.field(default=None, compare=False)


NOON = dt.datetime(2024, 6, 1, 12, tzinfo=dt.UTC)
TWICE = dt.datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))
EQUALS = [
    [1, 1.0, True, Decimal("1.00"), Fraction(1), 1 + 0j, np.int8(1), np.float32(1), np.True_, Level.ONE],
    [0, -0.0, False, Decimal("-0"), np.longdouble(0)],
    [0.5, Decimal("0.5"), Fraction(1, 2), np.float16(0.5), np.complex64(0.5)],
    [Decimal("0.1"), Fraction(1, 10)],
    [2**63, 2.0**63, np.uint64(2**63), Decimal(2**63)],
    [10**30 + 1, Decimal(10**30 + 1), Fraction(10**30 + 1)],
    [10**500, Decimal("1e500")],
    [math.inf, Decimal("Infinity"), np.float32("inf")],
    ["a", Text("a"), Word.A, np.str_("a")],
    ["\ud800", Text("\ud800")],
    [b"a", memoryview(b"a"), np.bytes_(b"a")],
    [None],
    [NOON, NOON.astimezone(ZoneInfo("Asia/Tokyo"))],
    [TWICE, TWICE.replace(fold=1)],
    [dt.datetime(2024, 1, 1), np.datetime64("2024-01-01T00:00:00"), np.datetime64("2024-01-01", "ns")],
    [dt.time(12, tzinfo=dt.UTC), dt.time(13, tzinfo=dt.timezone(dt.timedelta(hours=1)))],
    [dt.timedelta(minutes=1), np.timedelta64(1, "m")],
    [Path("a/b"), PurePosixPath("a//b/")],
    [range(1, 2), range(1, 5, 9)],
]


def equal_keys(rng, depth):
    """Two keys that are equal, each built its own way."""
    if not depth or rng.random() < 0.3:
        return rng.choices(rng.choice(EQUALS), k=2)
    (a, b), (c, d) = equal_keys(rng, depth - 1), equal_keys(rng, depth - 1)
    choices = [((a, c), Pair(b, d)), ((a,), (b,)), (Frozen(a, 1), Frozen(b, 2))]
    choices += [
        (Account(a), Account(b)),
        (Attributed(a, 1), Attributed(b, 2)),
        (Model(held=a), Model(held=b)),
    ]
    return rng.choice([*choices, (frozenset([(0, a), (1, c)]), frozenset([(1, d), (0, b)]))])


@pytest.mark.parametrize("seed", range(5))
def test_equal_keys_hash_alike_in_any_list(seed):
    rng = random.Random(seed)
    lefts, rights = zip(*(equal_keys(rng, 3) for _ in range(400)), strict=True)

    hashes = key_hashes(list(lefts))

    assert hashes == [key_hashes([key] * 4)[0] for key in rights]
    assert all(0 <= each < 2**32 for each in hashes)
    assert key_codes(list(lefts)) == [key_codes([key] * 4)[0] for key in rights]


@pytest.mark.parametrize("make", [lambda n: n * 0x9E3779B97F4A7 % 2**63, "{:x}ab".format, lambda n: (n, -n)])
def test_codes_tell_apart_more_keys_than_32_bits_would(make):
    codes = key_codes([make(n * n) for n in range(300_000)])

    assert len(set(codes)) == len(codes)
    assert len({code >> 56 for code in codes}) == len({code & 255 for code in codes}) == 256


def test_a_class_with_its_own_equality_hashes_by_it():
    assert key_hashes([Caseless("A"), Rounded(1.1)]) == key_hashes([Caseless("a"), Rounded(0.9)])


def test_hashes_are_pinned():
    assert key_hashes(["a", 1, 0.5, None, ("a", 1), NOON]) == [
        3904355907,
        2844319735,
        2369388984,
        2566269134,
        359293655,
        351009023,
    ]


@pytest.mark.parametrize(
    "make",
    [
        *(int, str, Frozen, lambda n: n << 20, lambda n: n << 70, lambda n: n / 7, lambda n: f"user{n:09}"),
        *(lambda n: (n, n), lambda n: divmod(n, 64), lambda n: uuid.UUID(int=n)),
        *(lambda n: NOON + dt.timedelta(n), lambda n: frozenset([n, -n])),
        *(Account, Attributed, Rounded, lambda n: Model(held=n), lambda n: Caseless(f"User{n}")),
    ],
)
def test_regular_keys_spread_evenly_over_the_top_bits(make):
    sizes = Counter(each >> 27 for each in key_hashes([make(n) for n in range(8192)]))

    assert len(sizes) == 32
    assert max(sizes.values()) < 1.3 * 8192 / 32


def test_all_nans_are_one_key():
    nans = [float("nan"), -math.nan, np.float32("nan"), np.float64("nan"), Decimal("NaN")]
    for keys in (nans, [("a", (nan,)) for nan in nans], [frozenset([nan]) for nan in nans]):
        assert all(may_hold_nan([key]) for key in keys)
        assert len(set(map(canonical_key, keys))) == 1
        assert len(set(key_hashes([*keys, canonical_key(keys[0])]))) == 1


def test_a_canonical_key_keeps_its_type_and_is_the_key_itself_without_nan():
    key = ("a", 1.5)

    assert canonical_key(key) is key
    assert canonical_key(Pair(float("nan"), 1)).a is math.nan


def test_text_and_whole_numbers_are_known_to_hold_no_nan():
    assert not may_hold_nan({"a": 0, 1: 0, None: 0, ("b", (2,)): 0})
    assert may_hold_nan(key for key in [("b", (2.0,))])


def test_a_key_that_stands_in_for_text_meets_that_text():
    assert key_hashes([Caseless("A")]) == key_hashes(["a"])


def test_no_hand_written_hash_brings_the_hash_seed_in():
    program = """
from cachemgr_client.codec.keys import key_hashes
def helper(text): return hash(text)
class Key:
    def __init__(self):
        self.text, self.tags, self.remembered = "a", frozenset("abcdef"), hash("a")
    def inner(self): return hash(self.text)
keys = []
for body in (
    "self.remembered", "hash(self.remembered)", "self.inner()", "helper(self.text)", "self.text.__hash__()",
    "hash(tuple(self.tags))", "hash(str(self.tags))", "hash(f'{self.tags}')", "hash((*self.tags,))",
    "hash('%s' % self.tags)", "hash(','.join(self.tags))", "hash(self.text) ^ hash(self.tags)",
    "id(self.text)",
):
    class Each(Key):
        def __eq__(self, other): return (self.text, self.tags) == (other.text, other.tags)
        __hash__ = eval("lambda self: " + body)
    keys.append(Each())
print(key_hashes(keys))
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }

    assert len(printed) == 1


def random_record(rng, depth):
    """From so few parts that many are equal."""
    if not depth:
        return rng.choice([1, 1.0, True, "a", None, b"a", bytearray(b"a"), {1}, frozenset([1.0])])
    held = [random_record(rng, rng.randrange(depth)) for _ in range(rng.randrange(3))]
    mapping = dict(zip(rng.sample(rng.choice([["a", "b"], [1, "a"], [1.0, Word.A]]), 2), held, strict=False))
    shapes = [held, tuple(held), deque(held), mapping, Mutable(held, rng.random()), Attributed(held)]
    return rng.choice([*shapes, Model(held=held), SimpleNamespace(held=held), Pair(held, 1), (held, 1)])


@pytest.mark.parametrize("seed", range(3))
def test_hashable_forms_are_equal_just_when_the_records_are(seed):
    rng = random.Random(seed)
    records = [random_record(rng, 2) for _ in range(400)]
    codec = Codec({kind.__name__: kind for kind in (Mutable, Attributed, Model, Word)})
    writer = codec.writer()
    writer.add(list(map(hashable, records)))

    [keys] = codec.batches(writer.finish().data, allow_pickle=True)

    firsts, hashes = {}, key_hashes(keys)
    for at, (record, key) in enumerate(zip(records, keys, strict=True)):
        first = firsts.setdefault(key, at)
        assert first == records.index(record)
        assert hashes[first] == hashes[at]
    assert 50 < len(firsts) < 350


def test_hashable_rows_meet_whatever_their_nans_and_their_order():
    one = {"a": [float("nan")], "b": {float("nan")}}
    other = OrderedDict(b={np.float32("nan")}, a=[Decimal("NaN")])
    key = ("a", 1.5)

    assert len({hashable(one), hashable(other)}) == 1
    assert hashable(key) is key


def test_a_record_with_no_usable_equality_is_refused_by_name():
    with pytest.raises(TypeError, match=r"ndarray is not hashable.*key function"):
        hashable({"vector": np.zeros(2)})
