"""Locks that end with their process, however it dies: at once on a disk, and within half a minute in a bucket."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass

from forwhom.lake.paths import LakePath, store_of

FOREVER = math.inf


@dataclass(frozen=True)
class Lock:
    path: LakePath

    def taken(self, seconds: float = 1) -> AbstractContextManager[bool]:
        """Yields whether this process got it in time. A reader holds it for an instant."""
        return store_of(self.path).taken(self.path, seconds)

    @property
    def is_held(self) -> bool:
        return store_of(self.path).is_held(self.path)
