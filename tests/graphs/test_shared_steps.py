"""A step that several outputs share sees each record once, however differently they consume it."""

import pytest

import cachemgr_client as cm
from marks import mark

pytestmark = pytest.mark.filterwarnings("ignore::cachemgr.errors.CacheWarning")


def numberer():
    seen = []

    def number(record):
        seen.append(record)
        return len(seen)

    return number


def test_parts_go_through_a_shared_step_once_for_outputs_with_different_batches(calls):
    def double(n):
        mark("double")
        return 2 * n

    doubled = cm.from_items(range(10)).sort_by().map(double)

    assert cm.run(doubled, doubled.map_batches(list)) == (list(range(0, 20, 2)),) * 2
    assert calls() == {"double": 10}


@pytest.mark.parametrize("other_limit", [None, 3])
def test_a_limit_gets_the_same_answers_of_a_stateful_step_as_another_output(other_limit):
    numbered = cm.from_items(list("abcd")).map(numberer())
    floats = numbered.map(float).limit(other_limit) if other_limit else numbered.map(float)

    assert cm.run(numbered.map(str).limit(2), floats) == (["1", "2"], [1.0, 2.0, 3.0, 4.0][:other_limit])


def test_a_limit_that_could_not_spare_a_paid_step_is_refused(calls):
    numbered = cm.from_items(list("abcd")).map(numberer())
    label = cm.op(lambda n: mark("label"), name="label", keep=True)

    with pytest.raises(cm.InputError, match="Put the limit before label"):
        cm.run(numbered.map(label).limit(2), numbered)
    assert calls() == {}


def test_two_limits_pay_once_for_the_records_that_both_need(calls):
    label, numbers = cm.op(lambda n: mark("label") or -n, keep=True), cm.from_items(range(9))

    assert cm.run(numbers.map(label).limit(2), numbers.map(label).limit(3)) == ([0, -1], [0, -1, -2])
    assert calls() == {"label": 3}


def test_a_stateful_async_step_gets_equal_records_in_their_order():
    number = numberer()

    async def numbered(record):
        return record, number(record)

    assert cm.from_items(list("abacb")).map(numbered).collect() == list(
        zip("abacb", range(1, 6), strict=True)
    )


def test_a_join_on_another_right_field_with_equal_values_keeps_both_fields():
    left, right = cm.from_items([{"id": 1}]), cm.from_items([{"id": 1, "code": 1}])

    with cm.configure(policy="always"):
        assert left.join(right, on="id").collect() == [{"id": 1, "code": 1}]
        assert left.join(right, on="id", right_on="code").collect() == [{"id": 1, "id_right": 1, "code": 1}]


@pytest.mark.parametrize("options", [{}, {"per_record": True}])
def test_an_error_after_a_join_shows_its_record(options):
    joined = cm.from_items([{"id": 1}, {"id": 0}]).join(cm.from_items([{"id": 0}, {"id": 1}]), on="id")

    with pytest.raises(ZeroDivisionError) as raised:
        joined.map(cm.op(lambda row: 1 / row["id"], name="invert", **options)).collect()

    assert raised.value.__notes__ == ["in operation 3, map(invert), on {'id': 0}"]


def test_rounds_of_branching_and_uniting_are_refused_past_the_limit():
    def after(rounds):
        numbers = cm.from_items(range(4))
        for _ in range(rounds):
            numbers = numbers.filter(lambda n: n < 2).union(numbers.filter(lambda n: n >= 2))
        return numbers.collect()

    assert after(3) == [0, 1, 2, 3]
    with pytest.raises(cm.InputError, match="more than 1,024 ways"):
        after(40)
