import random
import re

import pandas as pd
import pytest

import cachemgr_client as cm
from cachemgr_client.limits import Limits
from graphs.joins import HOWS, nested_join, nested_join_by_key
from tables import Table

SMALL_PARTITIONS = Limits(partition_weight=1500, bundle_bytes=500)


def random_side(rng, name, count):
    return [
        {"shop": rng.choice("abc"), "day": rng.randrange(30), name: n, "note": f"{name} {n}"}
        for n in range(count)
    ]


@pytest.fixture
def sides(project):
    rng = random.Random(0)
    return [
        Table(project.folder / f"{name}.jsonl", random_side(rng, name, count), split_size=1000)
        for name, count in [("sale", 120), ("stock", 80)]
    ]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("settings", [{}, {"limits": SMALL_PARTITIONS}], ids=["in memory", "in partitions"])
def test_a_join_equals_the_nested_loop_in_values_and_order(sides, how, settings):
    left, right = sides

    with cm.configure(**settings):
        rows = left.read().join(right.read(), on=["shop", "day"], how=how).collect()

    assert rows == nested_join(left.rows, right.rows, ["shop", "day"], how)


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
@pytest.mark.parametrize("on", ["day", ["shop", "day"]], ids=["one field", "two"])
def test_a_join_agrees_with_pandas(sides, how, on):
    left, right = sides
    merged = pd.DataFrame(left.rows).merge(pd.DataFrame(right.rows), how=how, on=on, suffixes=("", "_right"))

    ours = pd.DataFrame(left.read().join(right.read(), on=on, how=how).collect())

    frames = [frame.sort_values(["sale", "stock"], ignore_index=True) for frame in (ours, merged)]
    pd.testing.assert_frame_equal(*frames, check_dtype=False)


@pytest.mark.parametrize("how", HOWS)
def test_join_by_key_equals_the_nested_loop(how):
    left, right = [("a", 1), ("b", 2), ("a", 3), (None, 4)], [("c", 5), ("a", 6), ("a", 7), (None, 8)]

    pairs = cm.from_items(left).join_by_key(cm.from_items(right), how=how).collect()

    assert pairs == nested_join_by_key(left, right, how)


def test_right_on_names_the_right_sides_key():
    orders, customers = cm.from_items([{"order": 1, "buyer": 7}]), cm.from_items([{"id": 7, "city": "Oslo"}])

    (row,) = orders.join(customers, on="buyer", right_on="id").collect()

    assert (row["order"], row["buyer"], row["city"]) == (1, 7, "Oslo")


@pytest.mark.parametrize("settings", [{}, {"limits": SMALL_PARTITIONS}], ids=["in memory", "in partitions"])
def test_keys_meet_as_in_a_dict(settings):
    left = [(key, "left") for n in range(100) for key in (n, float(n), (n, 1))]
    right = [(key, "right") for n in range(100) for key in (float(n), (float(n), True))]

    with cm.configure(**settings):
        pairs = cm.from_items(left).join_by_key(cm.from_items(right)).collect()

    assert repr(pairs) == repr([(key, ("left", "right")) for key, _ in left])


@pytest.mark.parametrize("settings", [{}, {"limits": SMALL_PARTITIONS}], ids=["in memory", "in partitions"])
def test_a_hot_key_on_both_sides_gives_every_pair_in_order(settings):
    side = cm.from_items([("hot", n) for n in range(150)])

    with cm.configure(**settings):
        pairs = side.join_by_key(side).collect()

    assert pairs == [("hot", (a, b)) for a in range(150) for b in range(150)]


def test_a_many_to_many_join_streams(project):
    """Its 400 million pairs would fit neither the memory nor the time."""
    side = cm.from_items([("hot", n) for n in range(20_000)])

    assert side.join_by_key(side).take(2) == [("hot", (0, 0)), ("hot", (0, 1))]


def test_rows_that_share_a_match_do_not_share_its_values():
    def tagged(row):
        row["tags"].append(row["order"])
        return row

    orders = cm.from_items([{"id": 1, "order": n} for n in range(3)])

    rows = orders.join(cm.from_items([{"id": 1, "tags": []}]), on="id").map(tagged).collect()

    assert [row["tags"] for row in rows] == [[0], [1], [2]]


@pytest.mark.parametrize("how", HOWS)
def test_an_empty_side_matches_nothing(how):
    some, none = [("a", 1)], []

    for left, right in [(some, none), (none, some), (none, none)]:
        pairs = cm.from_items(left).join_by_key(cm.from_items(right), how=how).collect()
        assert pairs == nested_join_by_key(left, right, how)


def test_a_new_field_on_the_right_reaches_the_rows_that_match_nothing(orders, customers):
    job = orders.read().join(customers.read(), on="customer", how="left")
    customers.write(customers.rows[:1])
    job.collect()
    customers.write([customers.rows[0] | {"country": "Norway"}])

    assert job.collect() == nested_join(orders.rows, customers.rows, "customer", "left")


@pytest.mark.parametrize(
    ("side", "place"), [("left", "orders.jsonl, line 601"), ("right", "customers.jsonl, line 71")]
)
def test_a_missing_field_is_named_with_its_side_file_and_line(orders, customers, side, place):
    (orders if side == "left" else customers).append([{"other": 1}])

    with pytest.raises(cm.InputError, match="customer") as caught:
        orders.read().join(customers.read(), on="customer").collect()

    message = " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert place in message
    assert re.search(rf"\b{side}\b", message)


@pytest.mark.parametrize("how", ["inner", "left"])
def test_text_keys_and_number_keys_are_an_error_and_not_an_empty_result(project, how):
    path = project.write("orders.csv", "order,customer\n1,7\n2,8\n")
    pd.DataFrame({"customer": [7, 8], "city": ["Oslo", "Lima"]}).to_parquet(
        project.folder / "customers.parquet"
    )
    customers = cm.read_parquet(project.folder / "customers.parquet")

    for _ in range(2):
        with pytest.raises(cm.InputError, match=r"(?s)(str|text).*(int|number)"):
            cm.read_csv(path).join(customers, on="customer", how=how).collect()

    typed = cm.read_csv(path, types={"customer": int}).join(customers, on="customer", how=how)
    assert [row["city"] for row in typed] == ["Oslo", "Lima"]


def test_keys_of_one_type_that_do_not_meet_are_an_empty_result():
    assert cm.from_items([{"id": 1}]).join(cm.from_items([{"id": 2}]), on="id").collect() == []


@pytest.mark.parametrize(
    ("options", "named"),
    [({"on": "a", "how": "cross"}, "inner"), ({"on": ["a", "b"], "right_on": "a"}, "right_on")],
)
def test_a_join_that_makes_no_sense_is_refused(options, named):
    rows = cm.from_items([{"a": 1, "b": 2}])

    with pytest.raises(cm.InputError, match=named):
        rows.join(rows, **options).collect()
