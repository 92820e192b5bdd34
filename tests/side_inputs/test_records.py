"""Which reads belong to one record, and which to all."""

import asyncio
import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cachemgr_client.side_inputs import SideInputState
from cachemgr_client.side_inputs.file_probes import with_scratch_merged
from cachemgr_client.side_inputs.findings import Observed
from cachemgr_client.side_inputs.observer import Observer, TaskObserver
from cachemgr_client.side_inputs.recording import report
from observing import is_current, names


@pytest.fixture(autouse=True)
def files(folder):
    for name in ["a", "b", "model", *map(str, range(100))]:
        Path(name).write_text(name)


def each_record(function, records, *memos, **options):
    """What each record has of its own, and what they share."""
    with Observer(memos, per_record=True, **options) as observer:
        own = [(function(record), observer.end_record())[1] for record in records]
    return own, observer.finish()


def read(name):
    return Path(name).read_text()


def test_a_record_has_its_own_files_and_shares_variables_and_what_a_loader_read():
    model = functools.cache(lambda: read("model"))

    own, shared = each_record(
        lambda name: (name and read(name), model(), os.getenv("X")), [*"aba", ""], model
    )

    assert list(map(names, own)) == [{"a"}, {"b"}, {"a"}, set()] and own[3] is None
    assert names(shared) == {"model", "X"}


def test_a_file_of_the_split_counts_for_its_record():
    own, _ = each_record(read, "a", exempt=["a"])

    assert names(own[0]) == {"a"}


def test_a_file_that_changes_under_one_record_spoils_no_other():
    own, shared = each_record(lambda name: read(name) == "a" and Path(name).write_text("changed"), "ab")

    assert [found.unstable for found in (*own, shared)] == ["a", None, None]


def test_a_record_carries_what_a_nested_call_reported():
    sides = SideInputState(None).declared(["a"], ["X"])

    own, shared = each_record(
        lambda on: on and report(sides, ["a pipe"], expires=9.0, unstorable="why"), [1, 0]
    )

    assert own == [Observed(sides[1:], ("a pipe",), None, 9.0, "why"), None]
    assert shared == Observed(sides[:1], ("a pipe",))


def test_a_file_for_each_record_is_not_shared_though_the_function_could_keep_it():
    def function(name):
        return read(name)

    own, shared = each_record(function, map(str, range(100)), holders={function.__code__: True})

    assert list(map(names, own)) == [{str(number)} for number in range(100)]
    assert shared == Observed()


def test_a_file_is_shared_once_a_record_may_have_taken_it_from_memory():
    memory = {}

    def function(name):
        if name not in memory:
            memory[name] = read(name)

    def looping(pair):
        for name in pair:
            function(name)

    keeps = {function.__code__: True, looping.__code__: True}

    assert names(each_record(function, "aba", holders=keeps)[1]) == {"a", "b"}
    assert names(each_record(looping, ["1", "12"], holders=keeps)[1]) >= {"1", "2"}


def test_a_file_that_every_record_overwrites_is_scratch_space():
    own, _ = each_record(
        lambda text: (Path("scratch").write_text(text), Path(text * 2).write_text(text)), "abc"
    )
    merged = Observed(tuple(with_scratch_merged(side for found in own for side in found.side_inputs)))

    assert is_current(merged) and is_current(own[1])
    os.remove("bb")
    assert not is_current(merged) and not is_current(own[1]) and is_current(own[2])


def test_concurrent_calls_are_not_charged_with_each_others_reads():
    together = threading.Barrier(2)

    def call(name):
        with Observer(per_record=True) as observer:
            together.wait()
            helper.submit(read, name).result()
            together.wait()
        return names(observer.end_record()), names(observer.finish())

    async def async_call(name):
        with TaskObserver(per_record=True) as observer:
            await asyncio.sleep(0)
            await asyncio.to_thread(read, name)
        return names(observer.end_record()), names(observer.finish())

    async def both():
        return await asyncio.gather(async_call("a"), async_call("b"))

    with ThreadPoolExecutor(1) as helper, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(call, "ab")) == asyncio.run(both()) == [({"a"}, set()), ({"b"}, set())]
