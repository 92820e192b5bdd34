import gzip
import json
import math
from collections import Counter

import pytest

import cachemgr_client as cm
from marks import mark


@pytest.fixture
def numbers(tmp_path):
    (tmp_path / "numbers.txt").write_text("".join(f"{n}\n" for n in range(1000)))
    with cm.configure(workers=1, policy="always"):
        yield cm.read_text(tmp_path / "numbers.txt", split_size=300).map(int)


def test_a_dataset_is_lazy_and_immutable(numbers, calls):
    doubled = numbers.map(lambda n: mark("double") or 2 * n)

    assert calls() == {}
    assert (doubled.take(2), numbers.take(2)) == ([0, 2], [0, 1])


def test_take_gives_no_more_records_to_a_function_than_it_needs(numbers, calls):
    assert numbers.map(lambda n: mark("map") or n).take(3) == [0, 1, 2]
    assert calls() == {"map": 3}


def test_a_partial_take_does_not_stand_in_for_the_whole(numbers):
    assert numbers.take(5) == [0, 1, 2, 3, 4]
    assert next(iter(numbers)) == 0

    assert numbers.collect() == list(range(1000))


def test_batches_keep_their_size_within_a_split(numbers):
    sizes = numbers.map_batches(lambda batch: [len(batch)], size=7).collect()

    assert sum(sizes) == 1000
    assert max(sizes) == 7
    assert (
        sum(size < 7 for size in sizes) <= cm.last_report().splits_subset + cm.last_report().splits_computed
    )


def test_values_reach_a_reducer_in_input_order(numbers):
    pairs = numbers.map(lambda n: (n % 3, [n]))
    expected = {key: list(range(key, 1000, 3)) for key in range(3)}

    assert dict(pairs.reduce_by_key(lambda a, b: a + b).collect()) == expected
    assert dict(numbers.map(lambda n: (n % 3, n)).group_by_key().collect()) == expected


def test_ties_keep_the_datasets_order(numbers):
    assert numbers.top(4, key=lambda n: n % 10).collect() == [9, 19, 29, 39]
    assert numbers.sort_by(lambda n: n % 10, reverse=True).take(3) == [9, 19, 29]
    assert numbers.distinct(lambda n: n // 400).collect() == [0, 400, 800]


def test_all_nans_are_one_key(numbers):
    [(key, count)] = numbers.map(lambda n: float("nan")).count_by_value().collect()

    assert math.isnan(key)
    assert count == 1000


def test_an_empty_dataset(numbers):
    nothing = numbers.filter(lambda n: False)

    assert (nothing.collect(), nothing.count(), nothing.take(3)) == ([], 0, [])
    assert nothing.count_by_value().top(3).collect() == []
    with pytest.raises(cm.InputError, match="no records"):
        nothing.reduce(max)


def test_a_job_may_run_inside_the_iteration_of_another(numbers):
    totals = [numbers.filter(lambda n, top=top: n < top).count() for top in numbers.filter(lambda n: n < 3)]

    assert totals == [0, 1, 2]


def test_written_files_hold_the_records(numbers, tmp_path):
    numbers.map(str).write_text(tmp_path / "out.txt.gz")
    numbers.map(lambda n: n % 2).count_by_value().write_jsonl(tmp_path / "out.jsonl")

    assert gzip.decompress((tmp_path / "out.txt.gz").read_bytes()).split() == [b"%d" % n for n in range(1000)]
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert dict(rows) == Counter(n % 2 for n in range(1000))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda dataset: dataset.map("upper"), "map takes a function"),
        (lambda dataset: dataset.top(-1), "n must be a whole number"),
        (lambda dataset: dataset.take(1.5), "n must be a whole number"),
        (lambda dataset: dataset.map_batches(list, size=0), "size must be a whole number of 1"),
    ],
)
def test_a_bad_argument_is_refused_at_once(numbers, build, message):
    with pytest.raises(cm.InputError, match=message):
        build(numbers)


@pytest.mark.slow
def test_a_thousand_operations_run_and_one_more_is_refused(tmp_path):
    (tmp_path / "one.txt").write_text("-1\n")
    dataset = cm.read_text(tmp_path / "one.txt").map(int)
    for _ in range(999):
        dataset = dataset.map(abs)

    assert dataset.collect() == [1]
    with pytest.raises(cm.InputError, match="limit is 1,000"):
        dataset.map(abs)


class Announced:
    def __init__(self, n):
        self.n = n

    def __reduce__(self):
        return _arrive, (self.n,)


def _arrive(n):
    mark("decoded")
    return Announced(n)


def test_take_decodes_only_the_start_of_a_sorted_result(tmp_path, calls):
    (tmp_path / "many.txt").write_text("".join(f"{n}\n" for n in range(20_000)))
    ordered = (
        cm.read_text(tmp_path / "many.txt").map(lambda line: Announced(int(line))).sort_by(lambda a: -a.n)
    )

    with cm.configure(policy="always"):
        ordered.take(1)
        calls()

        assert [each.n for each in ordered.take(2)] == [19_999, 19_998]
        assert 0 < calls()["decoded"] < 10_000
