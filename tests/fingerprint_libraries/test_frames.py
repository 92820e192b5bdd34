import datetime
import pickle

import pandas as pd
import pydantic

from cachemgr_client.codec.keys import key_hashes
from cachemgr_client.fingerprint import digest_value, fingerprint
from cachemgr_client.fingerprint.shipping import receive, ship


def frame():
    return pd.DataFrame(
        {
            "n": [1, 2],
            "text": ["a", None],
            "maybe": pd.array([0, None], dtype="Int64"),
            "kind": pd.Categorical(["x", "y"]),
            "at": pd.date_range("2020", periods=2, tz="UTC"),
            "any": [[1], {"a"}],
        }
    )


def test_times_hash_as_the_standard_ones_that_they_equal():
    noon, minute = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC), datetime.timedelta(minutes=1)

    assert key_hashes([pd.Timestamp(noon), pd.Timedelta(minute)]) == key_hashes([noon, minute])


def test_every_part_of_a_frame_counts():
    base = frame()
    variants = [
        base,
        base.assign(n=[1.0, 2.0]),
        base.assign(text=["a", "None"]),
        base.assign(maybe=pd.array([0, 0], dtype="Int64")),
        base.assign(kind=base["kind"].cat.as_ordered()),
        base.assign(at=base["at"].dt.tz_convert("Europe/Paris")),
        base.assign(any=[(1,), {"a"}]),
        base.rename(columns={"n": "m"}),
        base.rename_axis("row"),
        base.set_index(["n", "kind"]),
        base[::-1],
        base["n"],
    ]

    assert len(set(map(digest_value, variants))) == len(variants)


def test_how_a_frame_was_built_does_not_count():
    by_columns = pd.DataFrame({"a": [1, 2]})
    by_columns["b"] = [3, 4]

    assert digest_value(by_columns) == digest_value(pd.DataFrame([[1, 3], [2, 4]], columns=["a", "b"]))
    assert digest_value(pickle.loads(pickle.dumps(frame()))) == digest_value(frame())


def test_reading_a_captured_frame_is_no_change_and_writing_is():
    table = frame()
    taken = fingerprint(lambda row: table.loc[row])

    table.groupby("n").size()
    assert taken.changed_state() is None

    table.loc[1, "n"] = 5
    assert taken.changed_state() == "table"


def test_a_write_to_a_column_of_text_is_noticed():
    table = frame()
    taken = fingerprint(lambda: table)

    table.loc[0, "text"] = "b"
    assert taken.changed_state() == "table"

    table.loc[0, "text"] = "a"
    assert fingerprint(lambda: table).digest == taken.digest


def validator(limit):
    class Row(pydantic.BaseModel):
        n: int = pydantic.Field(lt=limit)

        @pydantic.field_validator("n")
        @classmethod
        def double(cls, n):
            return n * 2

    return lambda n: Row(n=n).n


def test_a_model_counts_by_its_fields_and_ships():
    function = validator(5)
    taken = fingerprint(function)
    received = receive(ship(function))

    assert function(2) == received(2) == 4
    assert taken.changed_state() is None
    assert fingerprint(validator(5)).digest == fingerprint(received).digest == taken.digest
    assert fingerprint(validator(6)).digest not in (taken.digest, None)
