"""Work that is handed to a thread or a process which was running before the step."""

import asyncio
import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest

from observing import names, observe


@pytest.fixture(autouse=True)
def files(folder):
    Path("a").write_text("a")


def read(name="a"):
    return Path(name).read_text()


def test_running_pools_of_threads_read_for_the_step():
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        executor.submit(int).result()

        found = [
            observe(lambda: executor.submit(read).result()),
            observe(lambda: pool.map(read, ["a"])),
            observe(lambda: pool.apply(read)),
            observe(lambda: list(pool.imap(read, ["a"]))),
        ]

    assert [(names(each), each.untracked) for each in found] == [({"a"}, ())] * 4


def test_a_pool_of_threads_that_the_step_starts_is_no_child_process():
    def step():
        pool = ThreadPool(2)
        pool.map(read, ["a"])
        pool.close()
        pool.join()

    observed = observe(step)

    assert (names(observed), observed.untracked) == ({"a"}, ())


def test_a_thread_that_serves_a_queue_reads_for_the_step():
    requests, answers = queue.Queue(), queue.Queue()
    server = threading.Thread(target=lambda: [answers.put(read(name)) for name in iter(requests.get, None)])
    server.start()

    observed = observe(lambda: (requests.put("a"), answers.get()))
    requests.put(None)
    server.join()

    assert names(observed) == {"a"}


def test_an_event_loop_on_another_thread_reads_for_the_step():
    async def coroutine():
        return read()

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    observed = observe(lambda: asyncio.run_coroutine_threadsafe(coroutine(), loop).result())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()

    assert (names(observed), observed.untracked) == ({"a"}, ())


def test_work_in_another_python_process_is_untracked():
    context = multiprocessing.get_context("spawn")

    def spawn():
        process = context.Process(target=int)
        process.start()
        process.join()

    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        executor.submit(int).result()
        found = [
            observe(spawn),
            observe(lambda: pool.apply(int)),
            observe(lambda: executor.submit(int).result()),
        ]

    assert all("a child process (multiprocessing)" in each.untracked for each in found)
