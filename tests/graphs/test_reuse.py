"""What each kind of change costs in a graph. The steps are cheap unless a test says otherwise."""

from collections import defaultdict

import pytest

import cachemgr_client as cm
from graphs.joins import nested_join
from tables import Table

A_FEW_SPLITS = 120
"""In rows of `orders`, which has 600."""


@pytest.fixture(autouse=True)
def storing_every_step():
    with cm.configure(policy="always"):
        yield


def counted(log, name, function=lambda record: record):
    """Never stored by record, so it shows which splits ran."""
    return cm.op(log.counting(name, function), name=name, per_record=False)


def three_outputs(orders, log, least=50):
    shared = orders.read().map(counted(log, "shared"))
    return (
        shared.map(counted(log, "totals", lambda row: row["total"])),
        shared.filter(counted(log, "large", lambda row: row["total"] >= least)),
        shared.map(counted(log, "customers", lambda row: row["customer"])).distinct(),
    )


def three_answers(rows, least=50):
    return [row["total"] for row in rows], [row for row in rows if row["total"] >= least], list(range(60))


@pytest.mark.parametrize("policy", ["auto", "always", "refresh", "off"])
def test_a_step_that_three_outputs_share_runs_once_for_each_record(orders, log, policy):
    with cm.configure(policy=policy):
        assert cm.run(*three_outputs(orders, log)) == three_answers(orders.rows)

    assert log.take() == {"shared": 600, "totals": 600, "large": 600, "customers": 600}


def test_an_edit_to_one_outputs_last_step_runs_only_that_step(orders, log):
    cm.run(*three_outputs(orders, log))
    log.take()

    assert cm.run(*three_outputs(orders, log, least=90)) == three_answers(orders.rows, least=90)
    assert log.take() == {"large": 600}


def test_an_output_hits_whichever_others_it_was_run_with(orders, log):
    outputs = three_outputs(orders, log)
    cm.run(*outputs)
    log.take()

    assert tuple(output.collect() for output in outputs) == three_answers(orders.rows)
    assert log.take() == {}


@pytest.mark.parametrize("new_first", [False, True])
def test_a_union_computes_only_its_new_branch(orders, customers, log, new_first):
    step = counted(log, "step", len)
    orders.read().map(step).collect()
    log.take()
    a, b = (customers, orders) if new_first else (orders, customers)

    assert a.read().union(b.read()).map(step).collect() == list(map(len, a.rows + b.rows))
    assert log.take() == {"step": 70}


@pytest.fixture
def joined(orders, customers, log):
    """It has run once."""
    left, right = orders.read().map(counted(log, "left")), customers.read().map(counted(log, "right"))
    job = left.join(right, on="customer").map(counted(log, "after")).map(log.costly("costly", repr))
    job.collect()
    assert log.take() == {"left": 600, "right": 70, "after": 600, "costly": 600}
    return job


def joined_answer(orders, customers):
    return list(map(repr, nested_join(orders.rows, customers.rows, "customer")))


def test_a_join_whose_left_side_grows_computes_its_new_splits(joined, orders, customers, log):
    orders.append({"order": n, "customer": n % 70, "total": 1} for n in range(600, 610))

    assert joined.collect() == joined_answer(orders, customers)

    calls = log.take()
    assert (calls["right"], calls["costly"]) == (0, 10)
    assert 10 <= calls["left"] == calls["after"] < A_FEW_SPLITS


def test_a_changed_right_row_redoes_the_left_splits_that_hold_its_key(joined, orders, customers, log):
    customers.change([33], city="moved")

    assert joined.collect() == joined_answer(orders, customers)

    calls = log.take()
    assert (calls["left"], calls["costly"]) == (0, 10)
    assert 10 <= calls["after"] < A_FEW_SPLITS


def test_a_right_row_that_nothing_matches_runs_nothing_after_the_join(joined, orders, customers, log):
    customers.write([{"customer": 999, "city": "nowhere"}, *customers.rows])

    assert joined.collect() == joined_answer(orders, customers)
    assert log.take() == {"right": 71}


def visits(day, keys_of_day=None):
    return [[f"visitor {n % 50} on day {keys_of_day or day}", 1000 * day + n] for n in range(100)]


def write_day(project, day, rows):
    return Table(project.folder / "days" / f"{day:02}.jsonl", rows).rows


def plain_totals(pairs):
    totals = defaultdict(int)
    for key, value in pairs:
        totals[key] += value
    return dict(totals)


def total(group):
    return group[0], sum(group[1])


@pytest.fixture
def pairs(project):
    return [pair for day in range(1, 9) for pair in write_day(project, day, visits(day))]


def days(project, log):
    return cm.read_jsonl(project.folder / "days").map(counted(log, "parse", tuple))


def test_a_new_file_with_new_keys_costs_a_group_by_that_file_and_its_groups(project, pairs, log):
    job = days(project, log).group_by_key().map(counted(log, "total", total))
    job.collect()
    log.take()
    pairs += write_day(project, 9, visits(9))

    assert sorted(job.collect()) == sorted(plain_totals(pairs).items())
    assert log.take() == {"parse": 100, "total": 50}


def test_a_new_file_with_new_keys_costs_distinct_that_file_and_its_firsts(project, pairs, log):
    job = days(project, log).distinct(lambda pair: pair[0]).map(counted(log, "first", list))
    job.collect()
    log.take()
    pairs += write_day(project, 9, visits(9))

    assert job.collect() == [pair for pair in pairs if pair[1] % 1000 < 50]
    assert log.take() == {"parse": 100, "first": 50}


def test_after_a_file_with_old_keys_a_costly_step_sees_only_the_groups_that_changed(project, pairs, log):
    job = days(project, log).group_by_key().map(log.costly("total", total))
    job.collect()
    log.take()
    pairs += write_day(project, 9, visits(9, keys_of_day=2)[:7] + visits(9, keys_of_day=6)[:5])

    assert sorted(job.collect()) == sorted(plain_totals(pairs).items())
    assert log.take() == {"parse": 12, "total": 12}


def test_items_are_cut_by_content_so_an_insertion_spares_the_rest(log):
    items = [f"{n * n:x}" * 3000 for n in range(1500)]
    step = counted(log, "step", len)
    cm.from_items(iter(items)).map(step).collect()
    log.take()

    assert cm.from_items(["new", *items]).map(step).collect() == [3, *map(len, items)]
    assert log.take()["step"] < 1000
