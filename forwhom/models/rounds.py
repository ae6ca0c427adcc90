"""Rounds of batched calls: when one is due, and how many calls it takes."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, chain, islice

from forwhom.core.tuning import tuning
from forwhom.models.calls import Message, estimate_tokens
from forwhom.models.spec import ModelSpec

QUEUE_LIMIT = "batch_tokens="  # begins the adaptation that records a provider's limit


def queue_limit(spec: ModelSpec, changes: Iterable[str]) -> int | None:
    """In tokens: the user's own, or the lowest that the provider has named."""
    named = (int(change.removeprefix(QUEUE_LIMIT)) for change in changes if change.startswith(QUEUE_LIMIT))
    return min(filter(None, [spec.batch_tokens, *named]), default=None)


def queued_tokens(messages: list[Message]) -> int:
    """A little over the usual, since a batch that passes the limit fails whole."""
    return estimate_tokens(messages) * 11 // 10


def round_size(sizes: Sequence[int], spec: ModelSpec, most_tokens: int | None) -> int:
    """How many of the waiting calls, whose tokens these are, go out next."""
    allowed = sizes[: None if spec.batch is True else spec.batch]
    return max(sum(total <= most_tokens for total in accumulate(allowed)), 1) if most_tokens else len(allowed)


class RoundTimer:
    """Tells when a round is due: once no work is under way that may yet lead to more calls."""

    def __init__(self) -> None:
        self._under_way = 0
        self._changed_at = time.monotonic()
        self._due: asyncio.Task[None] | None = None

    @contextmanager
    def under_way(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self.restart()

    def restart(self) -> None:
        self._changed_at = time.monotonic()

    async def until_due(self) -> None:
        """Wakes all who wait together: a model that woke later would wait for the other's batch to end."""
        if self._due is None or self._due.done():
            self._due = asyncio.create_task(self._until_quiet())
        await asyncio.shield(self._due)

    async def _until_quiet(self) -> None:
        """Until nothing has moved for a while. Looking twice keeps a busy event loop from passing for a quiet one."""
        looks = 0
        while looks < 2:
            await asyncio.sleep(tuning().batch_quiet_seconds / 4)
            is_quiet = not self._under_way and time.monotonic() - self._changed_at > tuning().batch_quiet_seconds
            looks = looks + 1 if is_quiet else 0


@dataclass(frozen=True, eq=False)
class Queued:
    """A call that would wait for a round. Several answers may wait for the same one."""

    queue: str  # its role and model
    spec: ModelSpec
    tokens: int


Steps = Sequence[Sequence[Queued]]  # of one answer. They follow one another, and each one's calls go out together


def count_rounds(answers: Iterable[Steps], limits: Mapping[str, int | None], window: int) -> int:
    """`limits` are on each queue's tokens, and `window` is how many answers are under way at once."""
    to_start, under_way, made = iter(answers), list[Steps](), set[Queued]()
    rounds = 0
    while True:
        left = (
            [calls for step in steps if (calls := [call for call in step if call not in made])]
            for steps in chain(under_way, to_start)
        )
        if not (under_way := list(islice(filter(None, left), window))):
            return rounds
        waiting = dict.fromkeys(call for steps in under_way for call in steps[0])
        for name, limit in limits.items():
            if calls := [call for call in waiting if call.queue == name]:
                made.update(calls[: round_size([call.tokens for call in calls], calls[0].spec, limit)])
        rounds += 1
