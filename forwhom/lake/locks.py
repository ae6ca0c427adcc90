"""Locks that the system drops when their process dies, however it dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def trying_lock(path: Path, seconds: float = 1) -> Iterator[bool]:
    """Yields whether this process got it."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    with suppress(Timeout):
        lock.acquire(timeout=seconds)  # a reader holds it for an instant
    try:
        yield lock.is_locked
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(path, timeout=0):
            return False
    except (Timeout, OSError):  # a read-only lake cannot be probed, so what it says is believed
        return True
