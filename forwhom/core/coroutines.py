"""Ways of awaiting that asyncio lacks."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def run_apart(work: Coroutine[Any, Any, T]) -> T:
    """Await something that needs no Prefect, whether or not this thread has an event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()


async def together(*work: Awaitable[object]) -> None:
    """For coroutines that wait on one another: the first to fail cancels the rest, and its error is raised."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def results(tasks: Iterable[asyncio.Task[T]]) -> list[T]:
    """Any fault is raised once all have ended, so that calls which are paid for arrive."""
    if started := list(tasks):
        await asyncio.wait(started)
    faults = [fault for task in started if (fault := task.exception())]
    if faults:
        raise faults[0]
    return [task.result() for task in started]
