"""One switch that ends all of a run's calls: for a signal, a spent budget or a dead endpoint."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

# Calls already sent are paid for, so they get a moment to arrive.
GRACE_SECONDS = 2.0


class Stopped(Exception):
    """The call was not made, or not waited for. `resume` makes it."""


class Stop:
    def __init__(self) -> None:
        self.status: str | None = None
        self.reason: str | None = None
        self._calls: set[asyncio.Task[Any]] = set()

    def trip(self, status: str, reason: str) -> None:
        """The first cause is the one reported. Call this on the event loop's thread."""
        if self.status is None:
            self.status, self.reason = status, reason
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._cancel_calls)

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
        assert task is not None
        self._calls.add(task)
        try:
            return await call()
        except asyncio.CancelledError:
            if self.status is None:
                raise
            task.uncancel()
            raise Stopped from None
        finally:
            self._calls.discard(task)

    def _cancel_calls(self) -> None:
        for task in self._calls:
            task.cancel()
