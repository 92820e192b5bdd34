"""With nothing declared, a costly step runs only on the records that it has not seen."""

import os
import random
import signal
from pathlib import Path

import pytest

import cachemgr_client as cm
from projects import finish, read_marks
from tables import Table, reviews_rows, shout

SLOW_JOB = """
    import time

    def label(row):
        mark("label")
        time.sleep(0.005)
        return row["text"].upper()

    show(cm.read_jsonl("reviews.jsonl").map(label).collect())
"""


@pytest.fixture
def label(log):
    return log.costly("label", shout)


@pytest.fixture
def job(reviews, label, log):
    """It has run once."""
    job = reviews.read().map(label)
    assert (job.collect(), log.take()) == (list(map(shout, reviews.rows)), {"label": 300})
    return job


def test_appended_rows_are_the_only_calls(job, reviews, log):
    reviews.append(reviews_rows(310, start=300))

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {"label": 10}


def test_corrected_rows_are_the_only_calls(job, reviews, log):
    reviews.change(range(7, 300, 30), text="corrected")

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {"label": 10}


def test_the_same_rows_in_another_order_cost_nothing(job, reviews, log):
    reviews.write(random.Random(0).sample(reviews.rows, 300))

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {}


def test_the_same_rows_from_another_source_cost_nothing(job, reviews, label, log):
    assert cm.from_items(reviews.rows[50:]).map(label).collect() == list(map(shout, reviews.rows[50:]))
    assert log.take() == {}


def test_a_looser_filter_costs_the_rows_that_it_lets_through(reviews, label, log):
    reviews.read().filter(lambda row: row["stars"] > 0).map(label).collect()
    assert log.take() == {"label": 270}

    labels = reviews.read().filter(lambda row: row["stars"] >= 0).map(label).collect()

    assert labels == list(map(shout, reviews.rows))
    assert log.take() == {"label": 30}


def test_an_earlier_step_that_is_rewritten_with_the_same_output_costs_nothing(reviews, label, log):
    reviews.read().map(lambda row: {"text": row["text"]}).map(label).collect()
    log.take()

    labels = reviews.read().map(lambda row: {name: row[name] for name in ["text"]}).map(label).collect()

    assert labels == list(map(shout, reviews.rows))
    assert log.take() == {}


def test_a_changed_entry_of_an_earlier_steps_table_costs_the_rows_that_use_it(reviews, label, log):
    names = {sku: f"product {sku}" for sku in range(150)}

    def named(row):
        return {"text": f"{names[row['sku']]}: {row['text']}"}

    job = reviews.read().map(named).map(label)
    job.collect()
    log.take()
    names[17] = "renamed"

    assert job.collect() == [shout(named(row)) for row in reviews.rows]
    assert log.take() == {"label": 2}


@pytest.mark.parametrize("position", [20, 299])
def test_a_later_step_that_raised_and_is_mended_loses_no_row(reviews, label, log, position):
    labels, bad = reviews.read().map(label), shout(reviews.rows[position])
    with pytest.raises(ZeroDivisionError):
        labels.map(lambda text: 1 / (text != bad)).collect()

    assert labels.map(len).collect() == [len(row["text"]) for row in reviews.rows]
    assert log.take() == {"label": 300}


def test_a_killed_run_leaves_only_the_rest(project, reviews):
    project.write_job(SLOW_JOB)
    running = project.start()
    paid = read_marks(running, "label", 200)
    os.killpg(running.pid, signal.SIGKILL)
    paid += finish(running, status=None).calls["label"]

    rerun = project.run()

    assert rerun.result == list(map(shout, reviews.rows))
    # A worker may lose its last 50 ms, which is 10 rows.
    assert 300 - paid <= rerun.calls["label"] <= 300 - paid + 60


def test_an_edit_to_one_of_the_files_that_a_step_opens_costs_one_call(project, log):
    paths = [str(project.write(f"notes/{n}.txt", f"note {n}")) for n in range(200)]
    index = Table(project.folder / "index.jsonl", [{"file": path} for path in paths])
    job = index.read().map(log.costly("read", lambda row: Path(row["file"]).read_text()))
    job.collect()
    log.take()
    project.write("notes/150.txt", "edited")

    assert job.collect() == [Path(path).read_text() for path in paths]
    assert log.take() == {"read": 1}


def test_an_edit_to_the_step_runs_it_on_every_row_and_undoing_it_on_none(job, reviews, log):
    edited = reviews.read().map(log.costly("label", lambda row: row["text"].title()))
    assert edited.collect() == [row["text"].title() for row in reviews.rows]
    assert log.take() == {"label": 300}
    reviews.write(reviews.rows[::-1])

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {}


@pytest.mark.parametrize(
    ("kind", "function", "plain"),
    [
        ("filter", lambda row: row["stars"] > 4, lambda rows: [row for row in rows if row["stars"] > 4]),
        (
            "flat_map",
            lambda row: (row["id"] for _ in range(row["stars"] % 3)),
            lambda rows: [row["id"] for row in rows for _ in range(row["stars"] % 3)],
        ),
    ],
    ids=["filter", "flat_map"],
)
def test_a_filter_and_a_flat_map_are_stored_by_record_too(reviews, log, kind, function, plain):
    job = getattr(reviews.read(), kind)(log.costly("step", function))
    job.collect()
    log.take()
    reviews.write([*reviews_rows(310, start=300), *reviews.rows])

    assert job.collect() == plain(reviews.rows)
    assert log.take() == {"step": 10}


@pytest.mark.parametrize("workers", [1, 2])
def test_equal_records_are_computed_once(reviews, log, workers):
    square = log.costly("square", lambda sku: sku * sku, seconds=0.002)

    with cm.configure(workers=workers):
        squares = reviews.read().map(lambda row: row["sku"]).map(square).collect()

    assert squares == [row["sku"] ** 2 for row in reviews.rows]
    assert log.take() == {"square": 150}


def test_after_a_group_by_only_the_groups_that_changed_are_computed(reviews, log):
    groups = reviews.read().map(lambda row: (row["sku"], row["id"])).group_by_key()
    job = groups.map(log.costly("total", lambda group: (group[0], sum(group[1]))))
    job.collect()
    log.take()
    reviews.append(reviews_rows(303, start=300))

    assert job.collect() == [
        (sku, sum(row["id"] for row in reviews.rows if row["sku"] == sku)) for sku in range(150)
    ]
    assert log.take() == {"total": 3}


def test_after_a_join_only_the_pairs_that_changed_are_computed(project, reviews, log):
    products = Table(project.folder / "products.jsonl", [{"sku": n, "brand": "old"} for n in range(150)])
    job = reviews.read().join(products.read(), on="sku").map(log.costly("brand", lambda row: row["brand"]))
    job.collect()
    log.take()
    products.change([17], brand="new")

    assert job.collect() == ["new" if row["sku"] == 17 else "old" for row in reviews.rows]
    assert log.take() == {"brand": 2}
