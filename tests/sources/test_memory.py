"""`from_items` and `from_frame`."""

import datetime
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cachemgr_client as cm
from marks import mark


def seen(record):
    mark("seen")
    return record


def test_items_are_taken_as_they_are_when_the_dataset_is_made():
    items = [{"tags": ["a"]}, {"tags": []}]
    dataset = cm.from_items(item for item in items)
    items[0]["tags"].append("late")

    dataset.map(lambda item: item["tags"].append("step")).collect()

    assert dataset.collect() == [{"tags": ["a"]}, {"tags": []}]


def test_items_that_are_equal_but_not_the_same_do_not_share_a_result():
    for item in (1, 1.0, True, (1,), [1], {"a": 1, "b": 2}, {"b": 2, "a": 1}, np.int8(1), np.ones(1)):
        assert cm.from_items([item]).map(repr).collect() == [repr(item)]
    assert cm.from_items([]).map(repr).collect() == []


@pytest.mark.parametrize("make", [lambda n: {"n": n}, lambda n: n * n % 1009 % 3])
def test_an_insert_costs_about_one_split(make, calls):
    items = list(map(make, range(1000)))
    cm.from_items(items, split_records=40).map(seen).collect()
    calls()

    items.insert(300, "new")

    assert cm.from_items(items, split_records=40).map(seen).collect() == items
    assert 0 < calls()["seen"] <= 180


def test_large_items_make_several_splits():
    arrays = [np.full(1 << 20, n) for n in range(4)]
    assert cm.from_items(arrays).map_batches(lambda batch: [len(batch)]).reduce(max) <= 2


def test_items_that_cannot_be_copied_are_never_taken_from_the_cache():
    lock = threading.Lock()
    job = cm.from_items([{"lock": lock}]).map(lambda item: item["lock"].locked())
    assert job.collect() == [False]
    with lock:
        assert job.collect() == [True]


@pytest.mark.parametrize(
    "start",
    ["", "import threading; threading.Thread(target=time.sleep, args=(60,), daemon=True).start()"],
    ids=["fork", "spawn"],
)
def test_the_code_of_the_items_counts(project, start):
    project.write_job(f"""
        import dataclasses, time
        {start}
        RATE = 2

        @dataclasses.dataclass
        class Order:
            n: int

            def cost(self):
                mark("cost")
                time.sleep(0.01)
                return self.n * RATE

        job = cm.from_items(map(Order, range(60)), split_records=8).map(lambda order: order.cost())
        first = sum(job)
        RATE = 3
        show([first, sum(job)])
    """)
    assert project.run(workers=2, policy="always").result == [3540, 5310]
    assert project.run(policy="always").calls == {}

    project.edit("job.py", "self.n * RATE", "RATE")
    assert project.run(workers=1, policy="always").result == [120, 180]


def test_an_error_names_the_position():
    with pytest.raises(ZeroDivisionError, match="position 57"):
        cm.from_items(range(100), split_records=10).map(lambda n: 1 / (n - 57)).collect()


ROWS = [
    {"n": 2**60 + 1, "x": 0.5, "s": "a", "at": datetime.datetime(2024, 5, 1, 9), "tags": ["t"]},
    dict.fromkeys(["n", "x", "s", "at", "tags"]),
]


@pytest.mark.parametrize(
    "make",
    [
        pa.Table.from_pylist,
        pl.DataFrame,
        pl.LazyFrame,
        lambda rows: cm.from_items(rows).to_pandas(),
        lambda rows: cm.from_items(rows).to_pandas().set_index("n"),
        lambda rows: cm.from_items(rows).to_pandas().astype({"at": "datetime64[ns]", "s": "category"}),
        lambda rows: cm.from_items(rows).to_polars(),
        lambda rows: cm.from_items(rows).to_arrow(),
    ],
)
def test_a_frame_gives_plain_dicts(make):
    assert repr(cm.from_frame(make(ROWS)).collect()) == repr(ROWS)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: cm.from_items("text"), "not one str"),
        (lambda: cm.from_items(pd.DataFrame({"a": [1]})), "use from_frame"),
        (lambda: cm.from_items(pa.table({"a": [1]})), "use from_frame"),
        (lambda: cm.from_items([1], split_records=0), "split_records"),
        (lambda: cm.from_frame([{"a": 1}]), "use from_items"),
        (lambda: cm.from_frame(pd.DataFrame([[1, 2]], columns=["a", "a"])), "2 columns named 'a'"),
    ],
)
def test_what_is_not_records_is_refused(call, cause):
    with pytest.raises(cm.InputError, match=cause):
        call()
