"""What the scan finds in code. It needs only the standard library, so that every supported Python runs it."""

import time

import pytest

import scanned
from cachemgr_client.side_inputs.process import may_rest_on_unobserved, scan_code


@pytest.mark.parametrize("case", range(len(scanned.CASES)))
def test_only_what_can_reach_the_result_is_found(case):
    function, expected = scanned.CASES[case]

    assert scanned.found_in(function) == expected, function


def test_code_among_the_arguments_counts():
    def apply(function):
        return function()

    facts = scan_code(apply, accepted=False, given=[scanned.stamp, scanned.Older, scanned.say])

    assert (facts.untracked, facts.settings_used) == (("the clock (datetime.now)",), {"the date"})


def test_in_code_too_deep_to_follow_all_that_is_mentioned_counts():
    def logs():
        print(time.time())

    function = logs
    for _ in range(2000):
        function = (lambda inner: lambda: inner())(function)

    assert scanned.found_in(logs) == set()
    assert scanned.found_in(function) == {"the clock (time.time)"}


def test_an_item_of_the_first_release_is_doubted_only_where_it_could_be_wrong():
    def imports_a_reader(path):
        import pyarrow.parquet

        return pyarrow.parquet.read_table(path)

    doubted = [imports_a_reader, scanned.returns_its_timer, lambda frame: frame.sample(3), scanned.Ager()]
    trusted = [str.split, scanned.logs_if_slow, lambda path: open(path).read()]  # noqa: SIM115

    assert all(map(may_rest_on_unobserved, doubted))
    assert not any(map(may_rest_on_unobserved, trusted))
