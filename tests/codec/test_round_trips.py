import dataclasses
import datetime as dt
import enum
import math
import random
import struct
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from cachemgr_client.codec import Codec

T = TypeVar("T")


class Point(NamedTuple):
    x: object
    y: object


@dataclasses.dataclass
class Row(Generic[T]):
    held: object
    doubled: int = 1

    def __post_init__(self):
        self.doubled *= 2


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    held: object


class Colour(enum.Enum):
    RED = object()
    GREEN = (1, 2)


class Level(enum.IntEnum):
    LOW = 1


class Mode(enum.Flag):
    READ = 1
    WRITE = 2


CODEC = Codec({kind.__name__: kind for kind in (Point, Row, Frozen, Colour, Level, Mode)})
PARIS = ZoneInfo("Europe/Paris")

LEAVES = [
    *(None, True, False, 0, 1, -1, 2**63, -(2**63) - 1, 2**64, -(10**50), 1.0, -0.0, math.nan, math.inf),
    *("", "a", "é\n", "\ud800", "\ud83d\ude00", b"", b"\0\xff", 1 - 0j, complex(-0.0, math.inf)),
    *(Decimal("1.10"), Decimal("-0E+3"), Decimal("NaN"), Fraction(-1, 3), range(10**30, 0, -7)),
    *(dt.date.min, dt.timedelta(-3, 5, 7), dt.time(1, 2, fold=1), dt.time(1, tzinfo=dt.UTC)),
    dt.datetime(2024, 10, 27, 2, 30, 0, 5, PARIS, fold=1),
    dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-5), "EST")),
    *(uuid.UUID(int=7), Path("a/b c"), Path("\udcff"), PureWindowsPath("C:/x")),
    *(Colour.RED, Colour.GREEN, Level.LOW, Mode.READ | Mode.WRITE, Mode(0)),
    *(np.float32(0.1), np.float64(-0.0), np.int8(-3), np.bool_(True), np.str_("ab"), np.bytes_(b"")),
    *(np.datetime64("2024-01-01"), np.datetime64(5, "ns"), np.timedelta64(3, "m")),
    *(np.longlong(1), np.str_("a\0"), np.bytes_(b"a\0")),
]
ARRAYS = [
    np.arange(6, dtype=">i2").reshape(2, 3),
    np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    np.array(3.5),
    np.empty((0, 4)),
    np.array(["a", "bcd"]),
    np.array(["2024-01-01", "NaT"], dtype="M8[s]"),
    np.array([(1, (2.0, 3.0))], dtype=[("a", "i4"), ("b", "f8", (2,))]),
]


def shape(value):
    """All that must come back, in a form that `==` compares exactly."""
    kind = type(value)
    if kind is np.ndarray:
        return kind, value.dtype, value.shape, value.tobytes(), np.isfortran(value)
    if isinstance(value, str | bytes):
        return kind, len(value), repr(value)
    if kind is float:
        return kind, struct.pack("d", value)
    if isinstance(value, dict):
        return kind, getattr(value, "default_factory", None), [shape(pair) for pair in value.items()]
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(shape(member)) for member in value)
    if isinstance(value, list | tuple | deque):
        return kind, getattr(value, "maxlen", None), [shape(element) for element in value]
    if dataclasses.is_dataclass(value):
        return kind, [shape(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return kind, bytes(value) if kind is memoryview else repr(value)


def random_key(rng, depth):
    if depth <= 0 or rng.random() < 0.6:
        return rng.choice([leaf for leaf in LEAVES if type(leaf).__module__ != "numpy"])
    a, b = random_key(rng, depth - 1), random_key(rng, depth - 1)
    return rng.choice([(), (a,), (a, b), frozenset([a, b]), Point(a, b), Frozen(a)])


def random_value(rng, depth):
    if depth <= 0 or rng.random() < 0.2:
        return rng.choice([*LEAVES, *ARRAYS, bytearray(b"ab"), memoryview(b"cd")])
    values = [random_value(rng, depth - 1) for _ in range(rng.randrange(6))]
    keys = [random_key(rng, 2) for _ in values]
    mapping = dict(zip(keys, values, strict=True))
    return rng.choice(
        [
            *(values, tuple(values), set(keys), deque(values, rng.choice([None, 9])), Row(values)),
            *(mapping, OrderedDict(mapping), Counter(mapping), defaultdict(list, mapping)),
            *([(value, 1) for value in values], [{"a": value, "b": 1} for value in values]),
            *([Point(value, None) for value in values], [Frozen(value) for value in values]),
        ]
    )


def encode(*batches):
    writer = CODEC.writer()
    for batch in batches:
        writer.add(batch)
    return writer.finish()


def again(batch):
    [batch] = CODEC.batches(encode(batch).data, allow_pickle=False)
    return batch


@pytest.mark.parametrize("seed", range(20))
def test_random_batches_come_back_exactly_without_pickle(seed):
    rng = random.Random(seed)
    batches = [[random_value(rng, rng.randrange(4)) for _ in range(rng.randrange(12))] for _ in range(10)]

    blob = encode(*batches)

    assert shape(list(CODEC.batches(blob.data, allow_pickle=False))) == shape(batches)
    assert (blob.records, blob.pickled, blob.unstorable) == (sum(map(len, batches)), False, None)


@pytest.mark.parametrize("seed", range(5))
def test_a_records_hash_survives_a_round_trip_and_ignores_its_batch(seed):
    rng = random.Random(seed)
    batch = [random_value(rng, rng.randrange(3)) for _ in range(100)]

    hashes = CODEC.record_hashes(batch)

    assert hashes == [CODEC.record_hashes([record])[0] for record in again(batch)]
    assert all(0 <= each < 2**32 for each in hashes)


@pytest.mark.parametrize("make", [str, lambda n: {n}, Row, Frozen, Decimal, lambda n: np.full(2, n)])
def test_different_records_hash_differently(make):
    assert len(set(CODEC.record_hashes([make(n) for n in range(200)]))) == 200


def test_every_leaf_comes_back_in_a_column_of_its_own_type():
    for leaf in LEAVES + ARRAYS:
        assert shape(again([leaf] * 5)) == shape([leaf] * 5)


def test_dicts_keep_their_own_key_order_and_key_types():
    for odd in ({"b": 1, "a": 2}, {np.str_("a"): 1, "b": 2}):
        batch = [{"a": 1, "b": 2}] * 5 + [odd]
        assert shape(again(batch)) == shape(batch)


def test_pairs_read_the_same_however_they_were_added():
    writer = CODEC.writer()
    writer.add_columns(["a", ("b",)], [1, [2]])
    writer.add([("c", 3)])
    writer.add_columns([], [])
    data = writer.finish().data

    assert list(CODEC.batches(data, allow_pickle=False)) == [[("a", 1), (("b",), [2])], [("c", 3)], []]
    assert list(CODEC.columns(data, allow_pickle=False)) == [
        (["a", ("b",)], [1, [2]]),
        (["c"], [3]),
        ([], []),
    ]


def test_records_changed_after_they_were_added_are_stored_as_they_were():
    record = {"words": ["a"], "array": np.zeros(100_000)}
    writer = CODEC.writer()
    writer.add([record])
    record["words"].append("b")
    record["array"][:] = 1

    [[stored]] = CODEC.batches(writer.finish().data, allow_pickle=False)

    assert stored["words"] == ["a"]
    assert not stored["array"].any()


def test_records_that_shared_a_list_come_back_independent():
    first, second = again([[0]] * 2)
    first.append(1)
    assert second == [0]


@pytest.mark.parametrize("size", [10, 200_000])
def test_arrays_come_back_writable_and_independent(size):
    grid = np.arange(size * 2).reshape(2, size)
    arrays = [grid, grid.T, grid[:, ::2], grid.astype("M8[s]"), np.broadcast_to(7, size)]
    data = encode(arrays).data

    for _ in range(2):
        [loaded] = CODEC.batches(data, allow_pickle=False)
        for before, after in zip(arrays, loaded, strict=True):
            assert np.array_equal(before, after)
            after[...] = 0


def test_a_blob_says_whether_it_names_a_class():
    assert encode([Point(1, 2)]).classes
    assert not encode([(1, 2)]).classes


def test_text_is_compressed_and_noise_is_not():
    text, noise = encode(["the same line"] * 1000), encode([random.Random(1).randbytes(2_000_000)])

    assert len(text.data) < text.size / 10
    assert noise.size < len(noise.data) < noise.size + 100


@pytest.mark.parametrize("odd", [(1,), 2**70, "\ud800", bytearray(b"a")])
@pytest.mark.parametrize("name", ["b", "another", np.str_("b")])
def test_a_long_table_comes_back_whatever_turns_up_late_in_it(name, odd):
    batch = [{"a": n, "b": str(n)} for n in range(700)]
    batch[600] = {"a": 0, name: odd}

    assert shape(again(batch)) == shape(batch)
