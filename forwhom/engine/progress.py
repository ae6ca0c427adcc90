"""What a running flow shares with the thread that started it: progress one way, an interrupt the other."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Stage:
    total: int = 0
    done: int = 0
    errors: int = 0
    earlier: int = 0  # of those done, the ones from before a resume

    def count(self, *, failed: bool) -> None:
        self.done += 1
        self.errors += failed


@dataclass
class Watch:
    stages: dict[str, Stage] = field(default_factory=dict)
    interrupted: threading.Event = field(default_factory=threading.Event)
    # Set while there are calls and results to save, so that an interrupt waits for the flow to wind up.
    busy: threading.Event = field(default_factory=threading.Event)
    settled_at: float | None = None  # when the flow had stored all that it will

    @contextmanager
    def storing(self) -> Iterator[None]:
        self.settled_at = None
        try:
            yield
        finally:
            self.settled_at = time.monotonic()
