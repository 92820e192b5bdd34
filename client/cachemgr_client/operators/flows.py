"""A flow is a generator that yields tasks and is sent their replies.

A shuffle can then be written as plain recursion, and still hand the engine many tasks at once.
"""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from cachemgr_client.tasks import Reply, Task

T = TypeVar("T")
Flow = Generator[list[Task], list[Reply], T]


def together(flows: Iterable[Flow[T]]) -> Flow[list[T]]:
    """Advance the flows in step, so that the tasks of each step run side by side."""
    running = dict(enumerate(flows))
    returned: dict[int, T] = {}
    replies: dict[int, list[Reply]] = {}
    while running:
        asked: dict[int, list[Task]] = {}
        for number, flow in list(running.items()):
            try:
                asked[number] = flow.send(replies.pop(number)) if number in replies else next(flow)
            except StopIteration as stop:
                returned[number] = stop.value
                del running[number]
        if asked:
            results = iter((yield [task for tasks in asked.values() for task in tasks]))
            replies = {number: [next(results) for _ in tasks] for number, tasks in asked.items()}
    return [returned[number] for number in sorted(returned)]


def drive(flow: Flow[T], run: Callable[[list[Task]], list[Reply]]) -> T:
    try:
        tasks = next(flow)
        while True:
            tasks = flow.send(run(tasks))
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
