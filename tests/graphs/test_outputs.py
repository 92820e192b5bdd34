"""Several outputs of one run, and how a graph is shown."""

import json

import pytest

import cachemgr_client as cm
from tables import step_named


def parse(row):
    return dict(row)


def total(row):
    return row["total"]


def is_large(row):
    return row["total"] > 50


def test_run_gives_a_list_for_each_dataset_and_none_for_each_write(orders, project):
    out = project.folder / "totals.jsonl"
    write = orders.read().map(total).write_jsonl(out, lazy=True)
    assert not out.exists()

    results = cm.run(orders.read().filter(is_large), write)

    assert results == (list(filter(is_large, orders.rows)), None)
    assert list(map(json.loads, out.read_text().splitlines())) == list(map(total, orders.rows))
    assert len(json.loads(project.cachemgr("runs", "--json").stdout)) == 1


@pytest.mark.parametrize("failing", [0, 1])
def test_outputs_appear_together_or_not_at_all(orders, project, failing):
    old, new = project.write("out/old.jsonl", "old\n"), project.folder / "out" / "new.jsonl"
    datasets = [orders.read(), orders.read()]
    datasets[failing] = datasets[failing].sort_by(total).map(lambda row: 1 / (row["order"] - 599))

    with pytest.raises(ZeroDivisionError):
        cm.run(datasets[0].write_jsonl(old, lazy=True), datasets[1].write_jsonl(new, lazy=True))

    assert [(path.name, path.read_text()) for path in old.parent.iterdir()] == [("old.jsonl", "old\n")]


def test_two_outputs_with_one_path_are_refused(orders, project):
    writes = [
        orders.read().map(step).write_jsonl(project.folder / "out.jsonl", lazy=True)
        for step in (parse, total)
    ]

    with pytest.raises(cm.InputError, match=r"out\.jsonl"):
        cm.run(*writes)


@pytest.mark.parametrize("policy", ["auto", "off"])
def test_a_step_that_changes_its_records_does_not_reach_another_output(orders, policy):
    def cleared(row):
        row.clear()
        return row

    shared = orders.read().map(parse)

    with cm.configure(policy=policy):
        results = cm.run(shared.map(total), shared.map(cleared), shared)

    assert results == (list(map(total, orders.rows)), [{}] * 600, orders.rows)


def test_another_output_does_not_change_the_batches_of_map_batches(orders):
    shared = orders.read().sort_by(total)
    lengths = shared.map_batches(lambda batch: [len(batch)], size=50)

    with cm.configure(policy="off"):
        assert cm.run(lengths, shared.map_batches(list, size=400))[0] == lengths.collect()


def test_a_union_gives_the_records_of_each_in_order(orders, customers):
    a, b = orders.read(), customers.read().sort_by(lambda row: -row["customer"])

    assert a.union(b, a).collect() == orders.rows + customers.rows[::-1] + orders.rows


def test_a_union_of_a_dataset_with_itself_runs_its_step_once(orders, log):
    totals = orders.read().map(log.counting("total", total))

    assert totals.union(totals).collect() == list(map(total, orders.rows)) * 2
    assert log.take() == {"total": 600}


def test_distinct_takes_dict_rows():
    rows = [{"a": 1, "b": [2]}, {"b": [2], "a": 1}, {"a": 1.0, "b": [2]}, {"a": 1, "b": [3]}]

    assert repr(cm.from_items(rows).distinct().collect()) == repr([rows[0], rows[3]])


def test_items_from_a_generator_can_be_run_twice():
    numbers = cm.from_items(n for n in range(5))

    assert (numbers.count(), numbers.collect()) == (5, [0, 1, 2, 3, 4])


def test_a_plan_and_a_report_name_each_step_once(orders, customers, log):
    shared = orders.read().map(cm.op(log.counting("parse", parse), name="parse"))
    outputs = shared.map(total), shared.filter(is_large).join(customers.read(), on="customer")

    plan = cm.plan(*outputs)
    assert log.take() == {}
    cm.run(*outputs)
    report = cm.last_report()

    kinds = ["filter", "join", "map", "map", "read_jsonl", "read_jsonl"]
    for account in (plan, report):
        assert sorted(step.kind for step in account.steps) == kinds
        assert sum(line.split()[:1] == ["parse"] for line in str(account).splitlines()) == 1
        assert account.steps[step_named(account, "total").inputs[0]].name == "parse"
    assert [step_named(report, name).computed for name in ("parse", "total", "is_large")] == [600] * 3


def test_a_changed_right_side_is_named_in_the_reasons(orders, customers):
    job = orders.read().join(customers.read(), on="customer")
    job.collect()
    customers.change([3], city="moved")

    planned = job.plan().reasons
    job.collect()

    for reasons in (planned, cm.last_report().reasons):
        (reason,) = [reason for reason in reasons if reason.kind == "input-changed"]
        assert "customers.jsonl" in reason.detail


def test_a_dataset_shows_its_graph_in_a_notebook_without_running(log):
    from IPython.core.formatters import DisplayFormatter

    step = cm.op(log.counting("parse", parse), name="<b>parse")
    job = cm.read_jsonl("absent.jsonl").map(step).join(cm.read_csv("missing.csv"), on="id")

    shown, _ = DisplayFormatter().format(job)

    for text in shown.values():
        assert all(word in text for word in ("absent.jsonl", "parse", "join", "missing.csv"))
    assert "<b>parse" not in shown.get("text/html", "")
    assert log.take() == {}
