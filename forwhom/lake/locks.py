"""Locks that the system drops when their process dies, however it dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

FOREVER = -1


@dataclass(frozen=True)
class Lock:
    path: Path

    @contextmanager
    def taken(self, seconds: float = 1) -> Iterator[bool]:
        """Yields whether this process got it in time. A reader holds it for an instant."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path, thread_local=False)
        with suppress(Timeout):
            lock.acquire(timeout=seconds)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    @property
    def is_held(self) -> bool:
        try:
            with self.taken(0) as was_free:
                return not was_free
        except OSError:  # a read-only lake cannot be probed, so what it says is believed
            return True
