"""Child processes that the threads of this one share."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from forwhom.core.child_process import ChildProcess

T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ProcessPool:
    """A process starts when it is first needed, and all end when the last user leaves."""

    def __init__(self, size: int, if_killed: str) -> None:
        self._all = [ChildProcess(if_killed=if_killed) for _ in range(size)]
        self._free = queue.LifoQueue[ChildProcess]()
        for process in self._all:
            self._free.put(process)
        self._users, self._counting = 0, threading.Lock()

    @contextmanager
    def used(self) -> Iterator["ProcessPool"]:
        with self._counting:
            self._users += 1
        try:
            yield self
        finally:
            with self._counting:
                self._users -= 1
                for process in [] if self._users else self._all:
                    process.close()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        process = self._free.get()
        try:
            return process.call(function, *arguments)
        finally:
            self._free.put(process)

    def map(self, function: Callable[[Any], T], inputs: Iterable[Any]) -> Iterator[T]:
        """In order, and only so far ahead as keeps the processes busy."""
        with ThreadPoolExecutor(len(self._all)) as threads:
            coming = deque[Future[T]]()
            for each in inputs:
                coming.append(threads.submit(self.call, function, each))
                if len(coming) > 2 * len(self._all):
                    yield coming.popleft().result()
            yield from (each.result() for each in coming)
