"""`per_record`, `batch`, `with_field` and `map_values`."""

import pytest

import cachemgr_client as cm
from tables import reviews_rows, shout


def batched(log, function, size=64, **options):
    """The log gets the length of each batch."""

    def many(records):
        log.note(len(records))
        return list(map(function, records))

    return cm.op(many, batch=size, **options)


def test_per_record_stores_a_cheap_step_by_record(reviews, log):
    job = reviews.read().map(cm.op(log.counting("label", shout), per_record=True))
    job.collect()
    log.take()
    reviews.change([5], text="corrected")

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {"label": 1}


def test_per_record_false_stores_a_costly_step_by_split(reviews, log):
    job = reviews.read().map(cm.op(log.costly("label", shout), per_record=False))
    job.collect()
    log.take()
    assert (job.collect(), log.take()) == (list(map(shout, reviews.rows)), {})
    reviews.change([5], text="corrected")

    assert job.collect() == list(map(shout, reviews.rows))
    assert log.take() == {"label": 300}


def test_a_cheap_step_stores_no_rows(project, cache_dir):
    path = project.write("numbers.txt", "".join(f"{n}\n" for n in range(100_000)))

    assert cm.read_text(path).map(int).reduce(max) == 99_999
    # Their keys alone would take 1.6 MB.
    assert sum(file.stat().st_size for file in cache_dir.rglob("*") if file.is_file()) < 1_500_000


def test_run_options_are_in_no_key(reviews, log):
    label = log.counting("label", shout)
    reviews.read().map(cm.op(label, per_record=True)).collect()
    log.take()
    reviews.write(reviews.rows[::-1])

    tuned = cm.op(label, concurrency=4, rate="1000/s", retries=2, timeout="30s", max_calls=5)

    assert reviews.read().map(tuned).collect() == list(map(shout, reviews.rows))
    assert log.take() == {}


def test_many_small_files_make_full_batches_of_misses_only(project, log):
    for n in range(300):
        project.write(f"notes/{n:03}.txt", f"note {n}\n")
    job = cm.read_text(project.folder / "notes").map(batched(log, str.upper))

    assert job.collect() == [f"NOTE {n}" for n in range(300)]
    assert log.take() == {"64": 4, "44": 1}

    for n in range(0, 280, 4):
        project.write(f"notes/{n:03}.txt", f"edit {n}\n")

    assert job.collect() == [f"EDIT {n}" if n in range(0, 280, 4) else f"NOTE {n}" for n in range(300)]
    assert log.take() == {"64": 1, "6": 1}


def test_another_batch_size_reuses_the_rows(reviews, log):
    reviews.read().map(batched(log, shout)).collect()
    log.take()
    reviews.append(reviews_rows(310, start=300))

    assert reviews.read().map(batched(log, shout, size=8)).collect() == list(map(shout, reviews.rows))
    assert log.take() == {"8": 1, "2": 1}


@pytest.mark.parametrize("policy", ["auto", "off"])
def test_batch_works_in_every_narrow_operation(log, policy):
    numbers = cm.from_items(range(10))
    rows = numbers.map(lambda n: {"n": n})

    with cm.configure(policy=policy):
        assert numbers.filter(batched(log, lambda n: n % 3 == 0)).collect() == [0, 3, 6, 9]
        assert numbers.flat_map(batched(log, lambda n: [n] * (n < 3) * 2)).collect() == [0, 0, 1, 1, 2, 2]
        assert rows.with_field("text", batched(log, str), on="n").collect() == [
            {"n": n, "text": str(n)} for n in range(10)
        ]
    assert log.take() == {"10": 3}


def test_a_batch_may_be_answered_with_an_array():
    import numpy as np

    @cm.op(batch=4)
    def embed(numbers):
        return np.array([[n, -n] for n in numbers], dtype="float32")

    cm.from_items(range(6)).map(embed).collect()
    vectors = cm.from_items(range(8)).map(embed).collect()

    assert [(vector.dtype, vector.tolist()) for vector in vectors] == [("float32", [n, -n]) for n in range(8)]


@pytest.mark.parametrize("returned", [7, 9])
def test_a_batch_of_the_wrong_length_is_an_error_and_is_not_stored(returned):
    @cm.op(batch=8)
    def embed(texts):
        return [0] * returned

    for _ in range(2):
        with pytest.raises(cm.CacheError, match="embed") as caught:
            cm.from_items(list("abcdefgh")).map(embed).collect()

        assert str(returned) in str(caught.value)
        assert "8" in str(caught.value)


def test_with_field_depends_only_on_the_fields_that_it_is_given(reviews, log):
    job = reviews.read().with_field("label", log.costly("label", str.upper), on="text")
    job.collect()
    log.take()
    reviews.change(range(300), stars=-1)
    reviews.change([9], text="corrected")

    labelled = job.collect()

    assert labelled == [row | {"label": shout(row)} for row in reviews.rows]
    assert list(labelled[0]) == ["id", "sku", "stars", "text", "label"]
    assert log.take() == {"label": 1}


def test_with_field_passes_several_fields_as_arguments(reviews, log):
    describe = cm.op(log.counting("describe", lambda stars, sku: f"{stars}/{sku}"), per_record=True)

    described = reviews.read().with_field("both", describe, on=["stars", "sku"]).collect()

    assert described == [row | {"both": f"{row['stars']}/{row['sku']}"} for row in reviews.rows]
    assert log.take() == {"describe": 150}


def test_with_field_names_a_missing_field_and_its_line(reviews):
    reviews.append([{"id": 300}])

    with pytest.raises((cm.InputError, KeyError), match="text") as caught:
        reviews.read().with_field("label", str.upper, on="text").collect()

    assert "reviews.jsonl, line 301" in " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


def test_with_field_leaves_the_callers_rows_alone():
    rows = [{"text": "a"}]

    assert cm.from_items(rows).with_field("n", len, on="text").collect() == [{"text": "a", "n": 1}]
    assert rows == [{"text": "a"}]


def test_map_values_depends_only_on_the_value(reviews, log):
    label = log.costly("label", str.upper)
    reviews.read().map(lambda row: (row["id"], row["text"])).map_values(label).collect()
    log.take()

    labelled = reviews.read().map(lambda row: (row["sku"], row["text"])).map_values(label).collect()

    assert labelled == [(row["sku"], shout(row)) for row in reviews.rows]
    assert log.take() == {}


def test_one_function_under_different_operations_gives_each_its_own_answer():
    letters = cm.op(lambda text: list(text), per_record=True)
    texts = cm.from_items(["ab", "", "c"])

    assert texts.map(letters).collect() == [["a", "b"], [], ["c"]]
    assert texts.filter(letters).collect() == ["ab", "c"]
    assert texts.flat_map(letters).collect() == ["a", "b", "c"]


@pytest.mark.parametrize(
    "options",
    [
        {"per_record": "yes"},
        {"batch": 0},
        {"concurrency": 0},
        {"rate": "fast"},
        {"retries": -1},
        {"retry_on": "ValueError"},
        {"timeout": "soon"},
        {"max_calls": -1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_value_is_refused_with_its_options_name(options):
    with pytest.raises(cm.InputError, match=f"^(?!unknown option).*{next(iter(options))}"):
        cm.op(len, **options)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("around", [lambda words: words, lambda words: ("key", {"words": words})])
def test_a_generator_is_not_given_to_two_steps(around, workers):
    words = cm.from_items(["a b"]).map(lambda text: around(word for word in text.split()))

    with cm.configure(workers=workers), pytest.raises(cm.InputError, match=r"generator.*Return a list"):
        cm.run(words.map(bool), words.map(type).map(str))
