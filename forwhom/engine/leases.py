"""A worker's share of a run's speed and money, and its tie to the process that leads the run."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property

from forwhom.lake.locks import FOREVER
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder


@dataclass(frozen=True)
class Lease:
    lake_path: str
    run_id: str
    journal: str  # the one that the worker may write to
    lanes: int  # it gets one part in this many of each rate limit
    cap: float | None  # on all that its journal holds, so that a second attempt cannot spend it twice
    leader: str  # a lock, which the leader lets go of to stop the workers, or by dying

    @cached_property
    def run(self) -> RunFolder:
        return RunFolder(Lake.open(self.lake_path), self.run_id)

    def is_withdrawn(self) -> bool:
        return not self.run.lease(self.leader).is_held

    def taken(self) -> AbstractContextManager[bool]:
        """Waits for a worker that the scheduler has given up on, and that is still at it."""
        return self.run.lease(f"{self.journal}.shard").taken(FOREVER)


@dataclass(frozen=True)
class Returned:
    """How a worker's shard ended. Its rows are in the lake."""

    status: str | None = None
    reason: str | None = None
    adaptations: dict[str, list[str]] = field(default_factory=dict)
