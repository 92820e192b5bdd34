import dataclasses
import datetime as dt
import enum
import importlib
import os
import random
import subprocess
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgpack
import numpy as np
import pytest

from cachemgr_client.codec import Unreadable, Unsendable
from cachemgr_client.codec.rows import RowCodec


@dataclasses.dataclass
class Review:
    stars: object


class Pair(NamedTuple):
    left: object
    right: object


class Colour(enum.IntEnum):
    RED = 1


class Name(str):
    pass


CODEC = RowCodec({kind.__name__: kind for kind in (Review, Pair, Colour, Name)})
UNPICKLED = [
    *(None, 0, 1, 1.0, True, 0.0, -0.0, 2**70, -(2**70), 1 + 0j, float("nan"), Decimal(1), Decimal("1.0")),
    *("a", "\ud800", b"a", bytearray(b"a"), Path("a"), PurePosixPath("a"), Colour.RED),
    *((), [], {}, set(), frozenset(), (1, 2), [1, 2], {1, 2}, Pair(1, 2), deque([1, 2]), range(1, 3)),
    *({"a": 1, "b": 2}, {"b": 2, "a": 1}, {1: 2}, {1.0: 2}, {(1,): 2}, {Colour.RED: 2}, {2**70: 2}),
    *(OrderedDict(a=1), Counter(a=1), defaultdict(int, a=1), defaultdict(list, a=1), {"stars": 1}),
    *(Review(1), Review(True), Review(b"a"), Review(bytearray(b"a")), Review([Review((1,))])),
    *(dt.date(2020, 1, 1), dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)),
    *(np.float64(1), np.int64(1), np.datetime64("2020"), np.array(1), np.array([1]), np.array([[1]])),
    *(np.zeros(40_000), np.zeros((200, 200), order="F"), np.zeros(1, [("a", "i4"), ("b", "f4", (2,))])),
]
PICKLED = [Name("a"), msgpack.ExtType(1, b""), msgpack.Timestamp(1), np.array([None]), KeyError("a")]
VALUES = UNPICKLED + PICKLED
NESTED = [shape for value in VALUES for shape in (value, [value, 7], {"k": (value,)})]


def again(value, codec=CODEC):
    return codec.decode(CODEC.encode(value)[0], allow_pickle=True)


def test_values_that_differ_at_all_have_keys_of_their_own():
    keys = CODEC.keys(NESTED)

    assert len(set(keys)) == len(NESTED)
    assert {len(key) for key in keys} == {16}


def test_a_key_does_not_depend_on_the_rest_of_the_batch():
    assert CODEC.keys(NESTED) == [CODEC.keys([value])[0] for value in NESTED]


def test_keys_and_rows_stay_as_they_are_stored():
    record = {"a": (1, 2.5), "b": [None, b"x", {3}], "c": dt.date(2020, 1, 2)}

    assert CODEC.keys([record])[0].hex() == "896c29446e565ea5599be157181faedc"
    assert (
        CODEC.encode(record)[0].hex()
        == "1083a16193c7000101cb4004000000000000a16293c0c4017892c7000203a16394d60564617465cd07e40102"
    )


def test_keys_and_digests_are_the_same_under_every_hash_seed():
    program = """
import dataclasses
from cachemgr_client.codec.rows import RowCodec
@dataclasses.dataclass
class Tagged:
    tags: set
class Other:
    def __init__(self): self.tags = set("abcdef")
records = [set("abcdef"), {frozenset("abc"), ("d", 1), "e", None}, Tagged(set("abcdef")), Other()]
print([key.hex() for key in RowCodec({}).keys(records)], RowCodec({}).digest(records))
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }

    assert len(printed) == 1


@pytest.mark.parametrize("width", [2, 1100])
def test_sharing_does_not_change_a_key(width):
    shared, apart = [[0] * width] * width, [[0] * width for _ in range(width)]

    assert CODEC.keys([shared]) == CODEC.keys([apart])


def test_cyclic_and_endlessly_shared_records_have_keys_and_come_back():
    cyclic, shared = [], (0,) * 1000
    cyclic.append(cyclic)
    for _ in range(40):
        shared = (shared, shared)

    assert None not in CODEC.keys([cyclic, shared])
    assert (loaded := again(cyclic))[0] is loaded
    assert len(CODEC.encode(shared)[0]) < 20_000


def test_a_record_whose_state_is_hidden_has_no_key():
    records = [1, (n for n in "ab"), Review(n for n in "ab")]

    assert [key is None for key in CODEC.keys(records)] == [False, True, True]
    assert CODEC.digest(records) is None
    assert RowCodec({}, lambda kind: None).keys([Review(1)]) == [None]


def test_a_digest_tells_lists_apart_as_their_keys_do():
    plain = [{"n": n, "pair": (n, "x")} for n in range(2100)]
    lists = [[], [[]], [1, 2], [2, 1], [[1, 2]], plain, plain[:-1], *([*plain[:20], v] for v in VALUES)]

    assert len({CODEC.digest(records) for records in lists}) == len(lists)
    assert CODEC.digest(plain) == CODEC.digest(again(plain))


def test_values_come_back_and_only_unknown_types_are_pickled():
    assert CODEC.keys([again(value) for value in NESTED]) == CODEC.keys(NESTED)
    assert [repr(again(value)) for value in VALUES] == list(map(repr, VALUES))
    assert [CODEC.encode(value)[1] for value in VALUES] == [False] * len(UNPICKLED) + [True] * len(PICKLED)
    assert len(CODEC.encode(None)[0]) == 2


def test_an_object_held_twice_comes_back_as_one_without_pickle():
    tags, review = ["a"], Review(1)
    data, _ = CODEC.encode({"all": tags, "pair": Pair(review, tags), "best": review, "other": ["a"]})

    first, second = (CODEC.decode(data, allow_pickle=False) for _ in range(2))

    assert first["all"] is first["pair"].right
    assert first["best"] is first["pair"].left
    assert first["all"] is not first["other"]
    assert first["all"] is not second["all"]


def test_a_pickle_is_read_only_where_that_is_allowed():
    with pytest.raises(Unreadable, match="allow_pickle"):
        CODEC.decode(CODEC.encode([Name("a")])[0], allow_pickle=False)


@pytest.mark.parametrize("value", [lambda: 1, object(), threading.Lock()], ids=["lambda", "object", "lock"])
def test_what_cannot_be_stored_is_refused(value):
    with pytest.raises(Unsendable):
        CODEC.encode({"held": value})


@pytest.mark.parametrize("named", [True, False], ids=["named by the job", "imported"])
@pytest.mark.parametrize("decorator", ["@dataclasses.dataclass", ""], ids=["dataclass", "plain"])
def test_editing_a_class_changes_keys_and_makes_rows_unreadable(tmp_path, monkeypatch, decorator, named):
    def load(score):
        source = f"import dataclasses\n{decorator}\nclass Item:\n    def score(self): return {score}\n"
        (tmp_path / "scored_items.py").write_text(source)
        monkeypatch.delitem(sys.modules, "scored_items", raising=False)
        kind = importlib.import_module("scored_items").Item
        return RowCodec({"Item": kind} if named else {}), [kind()]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    codec, record = load(1)
    keys, (data, _) = codec.keys([record]), codec.encode(record)

    codec, record = load(1)
    assert codec.keys([record]) == keys
    assert codec.decode(data, allow_pickle=True)[0].score() == 1

    codec, record = load(2)
    assert codec.keys([record]) != keys
    with pytest.raises(Unreadable, match="Item, a class that has changed"):
        codec.decode(data, allow_pickle=True)


def test_damaged_rows_are_unreadable_or_data():
    chance = random.Random(1)
    rows = [CODEC.encode(value)[0] for value in UNPICKLED[:-3]]
    refused = 0
    for _ in range(3000):
        data = bytearray(chance.choice(rows))
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            CODEC.decode(bytes(data), allow_pickle=False)
        except Unreadable:
            refused += 1

    assert refused > 1000
    for data in (b"", b"\x20\xc0", rows[0] + b"\0"):
        with pytest.raises(Unreadable):
            CODEC.decode(data, allow_pickle=True)
