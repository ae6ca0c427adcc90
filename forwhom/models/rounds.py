"""Telling when a run can do nothing more until its waiting calls go out."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0


class Traffic:
    """Counts the work under way that may yet lead to more calls."""

    def __init__(self) -> None:
        self._under_way = 0
        self._changed_at = time.monotonic()

    @contextmanager
    def under_way(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self.stir()

    def stir(self) -> None:
        self._changed_at = time.monotonic()

    async def lull(self) -> None:
        """Returns once nothing has moved for a while. Looking twice keeps a busy event loop from passing for one."""
        looks = 0
        while looks < 2:
            await asyncio.sleep(QUIET_SECONDS / 4)
            is_quiet = not self._under_way and time.monotonic() - self._changed_at > QUIET_SECONDS
            looks = looks + 1 if is_quiet else 0
