"""A function that returns something unexpected gives the rows that were meant, or a clear error."""

import asyncio

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cachemgr_client as cm


def columns(batch):
    return {"word": batch, "length": list(map(len, batch))}


@pytest.fixture
def words(project):
    return cm.read_text(project.write("words.txt", "a\nbb\nccc\n"))


@pytest.mark.parametrize(
    "table",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda found: {name: np.array(found[name]) for name in found},
    ],
    ids=["lists", "pandas", "polars", "arrow", "arrays"],
)
def test_map_batches_gives_the_rows_of_a_table(words, table):
    job = words.map_batches(lambda batch: table(columns(batch)), size=2)

    assert job.collect() == job.collect() == [{"word": "abc"[n] * (n + 1), "length": n + 1} for n in range(3)]


@pytest.mark.parametrize("returned", [{"a": [1, 2], "b": [1]}, {"count": 3}], ids=["ragged", "no columns"])
def test_a_dict_that_is_no_table_is_an_error(words, returned):
    with pytest.raises(cm.InputError, match="column"):
        words.map_batches(lambda batch: returned).collect()


@pytest.mark.parametrize("record", [{"city": "Oslo", "total": 3}, "ab", {1, 2}], ids=["dict", "text", "set"])
@pytest.mark.parametrize(
    "keyed",
    [
        lambda rows: rows.group_by_key(),
        lambda rows: rows.reduce_by_key(max),
        lambda rows: rows.map_values(str),
        lambda rows: rows.join_by_key(rows),
    ],
    ids=["group_by_key", "reduce_by_key", "map_values", "join_by_key"],
)
def test_two_of_something_are_not_taken_for_a_pair(words, keyed, record):
    with pytest.raises(cm.InputError, match="pair"):
        keyed(words.map(lambda _: record)).collect()


def test_an_async_function_gives_its_results(words, log):
    async def length(word):
        log.note("length")
        await asyncio.sleep(0)
        return len(word)

    async def is_long(word):
        return len(word) > 1

    async def letters(word):
        return list(word)

    assert words.map(length).collect() == words.map(length).collect() == [1, 2, 3]
    assert log.take() == {"length": 3}
    assert words.filter(is_long).flat_map(letters).collect() == list("bbccc")


def test_a_lambda_that_returns_a_coroutine_gives_its_result_or_an_error(words):
    async def padded(word, width):
        return word.ljust(width)

    try:
        assert words.map(lambda word: padded(word, 3)).collect() == ["a  ", "bb ", "ccc"]
    except cm.InputError as error:
        assert "async" in str(error)
