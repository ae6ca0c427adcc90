"""How fast calls may go out."""

import asyncio
import random
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from forwhom.core.tuning import tuning
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop

FAILURES_IN_A_ROW = 20  # after which a run stops
THROTTLED_PATIENCE_SECONDS = 600.0


def backoff_seconds(failures: int) -> float:
    return float(min(tuning().first_backoff_seconds * 2 ** min(failures - 1, 10), 30) * random.uniform(0.7, 1.3))


class AdaptiveSlots:
    """Calls in flight to one model: halved when the server says 429, and regained one by one."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.limit = float(most)
        self._busy = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._last_cut = 0.0

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._busy -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._busy < int(self.limit):
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._busy += 1
                turn.set_result(None)

    def succeeded(self) -> None:
        self.limit = min(self.limit + 1 / self.limit, self._most)

    def throttled(self, sent_at: float) -> None:
        # The calls that were out together at the last cut tell nothing new.
        if sent_at > self._last_cut:
            self.limit = max(self.limit / 2, 1)
            self._last_cut = time.monotonic()


class Pace:
    """Spreads requests or tokens evenly over the minute, since servers also police parts of one."""

    def __init__(self, per_minute: float | None) -> None:
        self._seconds_each = 60 / per_minute if per_minute else 0.0
        self._free_at = 0.0
        self._turn = asyncio.Lock()

    async def take(self, amount: float) -> None:
        if self._seconds_each or self._free_at > time.monotonic():
            async with self._turn:
                while (wait := self._free_at - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                self._free_at = time.monotonic() + amount * self._seconds_each

    def correct(self, amount: float) -> None:
        """Charge, or give back, the gap between an estimate and what was used."""
        if amount > 0:
            self._free_at = max(self._free_at, time.monotonic())
        self._free_at += amount * self._seconds_each

    def pause(self, seconds: float) -> None:
        self._free_at = max(self._free_at, time.monotonic() + seconds)


class Throttle:
    """All of one model's limits, and the run's."""

    def __init__(self, spec: ModelSpec, concurrency: int, shared_slots: asyncio.Semaphore, stop: Stop) -> None:
        self._slots, self._shared_slots = AdaptiveSlots(min(spec.concurrency or concurrency, concurrency)), shared_slots
        self._requests, self.tokens, self._stop = Pace(spec.requests_per_minute), Pace(spec.tokens_per_minute), stop

    @asynccontextmanager
    async def turn(self, tokens: float = 0) -> AsyncIterator[float]:
        """Waits until a call may go out, and yields the time."""
        async with self._slots:
            self._stop.check()
            await self.tokens.take(tokens)
            await self._requests.take(1)
            async with self._shared_slots:
                await self._stop.may_send.wait()
                with self._stop.sending():
                    yield time.monotonic()

    def succeeded(self) -> None:
        self._slots.succeeded()

    def throttled(self, sent_at: float, retry_after: float | None) -> None:
        self._slots.throttled(sent_at)
        self._requests.pause(retry_after or 0)


class FirstAlone:
    """Holds other calls back until the first has ended, or has taken this long."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._open: asyncio.Event | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._open is None:
            self._open = asyncio.Event()
            asyncio.get_running_loop().call_later(self._seconds, self._open.set)
        else:
            await self._open.wait()
        try:
            yield
        finally:
            self._open.set()
