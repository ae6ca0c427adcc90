"""One switch that ends all of a run's calls: for a signal, a spent budget or a dead endpoint."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

from forwhom.core.text import counted

log = logging.getLogger(__name__)
T = TypeVar("T")

# Calls already sent are paid for, so they get time to arrive: a little where a person is waiting, and else more.
GRACE_AFTER_SIGNAL_SECONDS = 2.0
GRACE_SECONDS = 30.0


class Stopped(Exception):
    """The call was not made, or not waited for. `resume` makes it."""


class Stop:
    def __init__(self) -> None:
        self.status: str | None = None
        self.reason: str | None = None
        self.may_send = asyncio.Event()  # cleared while replies could not be stored
        self.may_send.set()
        self._calls: set[asyncio.Task[Any] | None] = set()
        self._sent: set[asyncio.Task[Any] | None] = set()

    def trip(self, status: str, reason: str) -> None:
        """The first cause is the one reported. Call this on the event loop's thread."""
        loop = asyncio.get_running_loop()
        if status == "interrupted":
            loop.call_later(GRACE_AFTER_SIGNAL_SECONDS, _cancel, self._calls)
        if self.status is None:
            self.status, self.reason = status, reason
            loop.call_soon(lambda: _cancel(self._calls - self._sent))
            loop.call_later(GRACE_SECONDS, _cancel, self._calls)
            if self._sent:
                log.info("Stopping, once %s in flight can be saved.", counted(len(self._sent), "call"))

    def fail(self, reason: str) -> NoReturn:
        self.trip("failed", reason)
        raise Stopped

    def check(self) -> None:
        if self.status is not None:
            raise Stopped

    async def guard(self, call: Callable[[], Awaitable[T]]) -> T:
        """Await a call that the stop may cut short."""
        self.check()
        task = asyncio.current_task()
        self._calls.add(task)
        try:
            return await call()
        except asyncio.CancelledError:
            if self.status is None or task is None:
                raise
            task.uncancel()
            raise Stopped from None
        finally:
            self._calls.discard(task)

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Marks the time for which a guarded call is with the server."""
        self.check()
        self._sent.add(asyncio.current_task())
        try:
            yield
        finally:
            self._sent.discard(asyncio.current_task())


def _cancel(tasks: set[asyncio.Task[Any] | None]) -> None:
    for task in filter(None, tasks):
        task.cancel()


async def cancel_all(*tasks: asyncio.Task[None] | None) -> None:
    for task in filter(None, tasks):
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
