import os
import random
import struct
import subprocess
import sys
import tracemalloc
from zlib import crc32

import msgpack
import pytest
import zstandard

from cachemgr_client.codec import Codec, Unreadable, nodes

CODEC = Codec({})
PINNED_RECORDS = [("a", 1), ("b", 2**70), ("c", {"k": [1.5, None]}), ("d", {b"y", b"x"}), ("e", range(3))]
PINNED = bytes.fromhex(
    "434d52010162000000000000006200000000000000c0260577920292920095a161a162a163a164a165930195000001020394"
    "92009201c7090000000000000000004094089101920091a16b93049102920092cb3ff8000000000000c093059102920092c4"
    "0178c401799309a572616e676593039103920093000301000000000000000000620000000000000000000000"
)


def encode(*batches):
    writer = CODEC.writer()
    for batch in batches:
        writer.add(batch)
    return writer.finish().data


def read(data):
    return list(CODEC.batches(data, allow_pickle=False))


def made_up(stored, *, kind=1, size=None):
    """A blob of one section with a right checksum, as any writer to a shared cache could make."""
    size = len(stored) if size is None else size
    section = struct.pack("<BQQI", kind, len(stored), size, crc32(stored))
    return b"CMR\1" + section + stored + struct.pack("<BQQI", 0, 0, size, 0)


def test_the_bytes_of_version_1_are_pinned():
    assert encode(PINNED_RECORDS) == PINNED
    assert read(PINNED) == [PINNED_RECORDS]
    assert CODEC.record_hashes(PINNED_RECORDS) == [3847662356, 1145446076, 3365868823, 4006526490, 2933590377]


def test_bytes_and_hashes_owe_nothing_to_the_hash_seed_and_need_no_heavy_import():
    script = """
import sys
from cachemgr_client.codec import Codec
from cachemgr_client.codec.keys import key_hashes
words = frozenset(f"w{n}" for n in range(30))
batch = [words, frozenset({None, 1.5, "a", ("b", words), b"c"})]
writer = Codec({}).writer()
writer.add(batch)
print(writer.finish().data, Codec({}).record_hashes(batch), key_hashes(batch))
assert not {"numpy", "cloudpickle"} & sys.modules.keys()
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1


def test_a_blob_cut_anywhere_or_with_any_byte_changed_is_unreadable():
    data = encode(["a line"] * 100, [("b", 2)])
    for position in range(len(data)):
        changed = data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]
        for damaged in (data[:position], changed, data + data[position:]):
            with pytest.raises(Unreadable):
                read(damaged)


def test_a_later_version_is_refused_by_name():
    with pytest.raises(Unreadable, match="version 2"):
        read(b"CMR\2" + PINNED[4:])


@pytest.mark.parametrize(("declared", "message"), [(3 << 30, "limit of 2 GiB"), (100, "another size")])
def test_a_blob_that_inflates_past_the_limit_is_refused_before_it_does(declared, message):
    bomb = made_up(zstandard.compress(bytes(50_000_000), 1), kind=2, size=declared)

    tracemalloc.start()
    try:
        with pytest.raises(Unreadable, match=message):
            read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def one(*parts):
    return [nodes.FIELDS, [[nodes.ATOMS, [part]] for part in parts]]


def test_a_pickle_is_not_run_wherever_it_is_hidden(tmp_path):
    pickled = [nodes.PICKLED, f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()]
    for node in (pickled, [nodes.LISTS, [1], pickled], [nodes.SCALARS, pickled], [nodes.ARRAYS, pickled]):
        with pytest.raises(Unreadable, match="allow_pickle"):
            read(made_up(msgpack.packb(node)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "node",
    [
        [nodes.STANDARD, "eval", one("1")],
        [nodes.DATACLASSES, "subprocess.Popen", [nodes.DICTS, [0], [nodes.ATOMS, []], [nodes.ATOMS, []]]],
        [nodes.ARRAYS, one("|O", [1], False, bytes(8))],
        [nodes.STANDARD, "bytearray", one(10**11)],
        [nodes.STANDARD, "defaultdict", one("exit", {})],
        [nodes.STANDARD, "complex", [nodes.STANDARD, "range", one(0, 10**12, 1)]],
        [nodes.LISTS, [10**12], [nodes.ATOMS, []]],
    ],
)
def test_made_up_columns_choose_no_code_and_no_huge_allocation(node):
    with pytest.raises(Unreadable):
        read(made_up(msgpack.packb(node)))


def test_scrambled_bodies_give_records_or_unreadable():
    rng = random.Random(1)
    refused = 0
    for _ in range(2000):
        body = bytearray(PINNED[25:-21])
        body[rng.randrange(len(body))] = rng.randrange(256)
        try:
            assert type(read(made_up(bytes(body)))[0]) is list
        except Unreadable:
            refused += 1
    assert 1000 < refused < 2000
