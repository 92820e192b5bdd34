import dataclasses
import os
import subprocess
import sys
import threading
from collections import Counter, defaultdict

import cloudpickle
import msgpack
import numpy as np
import pytest

from cachemgr_client.codec import Codec, Unreadable, Unsendable
from cachemgr_client.codec.keys import key_hashes


class Plain:
    def __init__(self, held):
        self.held = held


class Name(str):
    pass


@dataclasses.dataclass
class Tags(list):
    owner: str


class Picky:
    def __init__(self, first, second):
        pass

    def __reduce__(self):
        return Picky, (1,)


class BadRowError(ValueError):
    def __init__(self, row):
        super().__init__(f"bad row {row}")
        self.row = row


class NoTableError(FileNotFoundError):
    def __init__(self, table):
        super().__init__(2, "no such table", table)


CODEC = Codec({kind.__name__: kind for kind in (Plain, Name, Tags, Picky, BadRowError, NoTableError)})


def encode(batch, codec=CODEC):
    writer = codec.writer()
    writer.add(batch)
    return writer.finish()


def again(value):
    [[value]] = CODEC.batches(encode([value]).data, allow_pickle=True)
    return value


@pytest.mark.parametrize(
    "value",
    [Name("a"), msgpack.ExtType(0, b"\1"), np.array([None]), np.ma.array([1])],
    ids=lambda value: type(value).__name__,
)
def test_other_types_are_pickled_and_read_only_where_that_is_allowed(value):
    blob = encode([value])

    assert (blob.pickled, blob.unstorable) == (True, None)
    assert (type(again(value)), again(value)) == (type(value), value)
    with pytest.raises(Unreadable, match="allow_pickle"):
        list(CODEC.batches(blob.data, allow_pickle=False))


def test_state_that_a_plain_encoding_would_lose_is_kept():
    counter, tags = Counter("aa"), Tags("me")
    counter.source = "file"
    tags.append("x")

    assert encode([counter]).pickled
    assert (list(again(tags)), again(tags).owner) == (["x"], "me")


def test_an_exception_with_its_own_constructor_keeps_its_message_and_attributes():
    row, table = again(BadRowError(7)), again(NoTableError("users"))

    assert (type(row), str(row), row.row) == (BadRowError, "bad row 7", 7)
    assert (type(table), table.errno, table.filename) == (NoTableError, 2, "users")


def test_a_lambda_passes_between_tasks_but_is_not_storable():
    record = defaultdict(lambda: 5)

    assert again(record)["new"] == 5
    assert "a lambda" in encode([record]).unstorable


def test_a_local_class_that_the_job_does_not_name_is_not_storable():
    class Local:
        pass

    assert "Local" in encode([Local()]).unstorable
    assert encode([Local()], Codec({"Local": Local})).unstorable is None


def test_what_cannot_be_pickled_or_unpickled_is_unsendable():
    with open(__file__) as file:
        for value in ((n for n in "ab"), threading.Lock(), file, Picky(1, 2)):
            with pytest.raises(Unsendable, match=type(value).__name__):
                encode([("key", value)])


def test_a_class_that_the_job_no_longer_names_is_unreadable():
    with pytest.raises(Unreadable, match="Plain"):
        list(Codec({}).batches(encode([Plain(1)]).data, allow_pickle=True))


def test_cyclic_records_come_back_cyclic():
    root = {"children": []}
    root["children"] += [{"parent": root} for _ in range(3000)]

    loaded = again(root)

    assert loaded["children"][-1]["parent"] is loaded
    assert len(CODEC.record_hashes([root])) == 1


def test_a_record_shared_along_countless_paths_is_not_expanded():
    record = []
    for _ in range(60):
        record = [record, record]

    assert encode([record]).size < 10_000


def test_deep_records_come_back_or_are_refused_clearly():
    def nested(depth):
        record = []
        for _ in range(depth):
            record = [record]
        return record

    assert again(nested(200)) == nested(200)
    with pytest.raises(Unsendable, match="nested too deeply"):
        encode([nested(50_000)])


def test_a_slotted_class_sent_to_a_worker_writes_what_the_original_reads():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Slotted:
        a: int

    worker = """
import pickle, sys
from cachemgr_client.codec import Codec
kind = pickle.load(sys.stdin.buffer)
writer = Codec({"S": kind}).writer()
writer.add([kind(1)])
sys.stdout.buffer.write(writer.finish().data)
"""
    data = subprocess.check_output([sys.executable, "-c", worker], input=cloudpickle.dumps(Slotted))

    assert list(Codec({"S": Slotted}).batches(data, allow_pickle=False)) == [[Slotted(1)]]


def test_a_dataclass_sent_to_a_worker_hashes_as_the_original():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Key:
        a: int

    worker = """
import pickle, sys
from cachemgr_client.codec import Codec
from cachemgr_client.codec.keys import key_hashes
keys = pickle.load(sys.stdin.buffer)
print(key_hashes(keys), Codec({}).record_hashes(keys))
"""
    keys = [Key(1), Key(2)]

    printed = subprocess.check_output([sys.executable, "-c", worker], input=cloudpickle.dumps(keys))

    assert printed.decode().strip() == f"{key_hashes(keys)} {CODEC.record_hashes(keys)}"


def test_a_script_that_is_run_and_then_imported_gets_its_own_classes(tmp_path):
    (tmp_path / "job.py").write_text("""
import dataclasses, pathlib
from cachemgr_client.codec import Codec
class Plain: pass
@dataclasses.dataclass
class Data:
    held: object
codec, path = Codec({"Plain": Plain, "Data": Data}), pathlib.Path("blob")
if __name__ == "__main__":
    writer = codec.writer()
    writer.add([Data(Plain())])
    blob = writer.finish()
    assert blob.unstorable is None
    path.write_bytes(blob.data)
else:
    [[record]] = codec.batches(path.read_bytes(), allow_pickle=True)
    print(type(record) is Data, type(record.held) is Plain)
""")
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True)

    printed = subprocess.check_output(
        [sys.executable, "-c", "import job"], cwd=tmp_path, env=os.environ | {"PYTHONSAFEPATH": ""}
    )

    assert printed.split() == [b"True", b"True"]
