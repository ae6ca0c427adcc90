"""Locks that end with their process, however it dies: at once on a disk, and within half a minute in a bucket."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from forwhom.lake import leases
from forwhom.lake.object_paths import ObjectPath
from forwhom.lake.paths import LakePath

FOREVER = math.inf


@dataclass(frozen=True)
class Lock:
    path: LakePath

    @contextmanager
    def taken(self, seconds: float = 1) -> Iterator[bool]:
        """Yields whether this process got it in time. A reader holds it for an instant."""
        take = leases.taken(self.path, seconds) if isinstance(self.path, ObjectPath) else _locked(self.path, seconds)
        with take as is_ours:
            yield is_ours

    @property
    def is_held(self) -> bool:
        if isinstance(self.path, ObjectPath):
            return leases.is_held(self.path)
        try:
            with self.taken(0) as was_free:
                return not was_free
        except OSError:  # a read-only lake cannot be probed, so what it says is believed
            return True


@contextmanager
def _locked(path: Path, seconds: float) -> Iterator[bool]:
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    with suppress(Timeout):
        lock.acquire(timeout=-1 if seconds == FOREVER else seconds)
    try:
        yield lock.is_locked
    finally:
        lock.release()
