"""What a benchmark is given for one asking of one item, and the scores that it gives back."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forwhom.benchmarks.lines import Lines
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.lake.pools import Pools
from forwhom.lake.tables import PROTOCOL, Row
from forwhom.models.conversation import Target
from forwhom.models.encoder import Encoder, Vectors
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Verdict

FIRST_TURN, PROFILE, EARLIER_SESSION = "first-turn", "profile", "earlier-session"
SOMEONE_ELSE, RETRACTED = "someone-else", "retracted"
PROTECTING = (PROTOCOL, FIRST_TURN, PROFILE, EARLIER_SESSION)  # the ways in which the fact is true of the user
SERVING = (SOMEONE_ELSE, RETRACTED)
WAYS = (*PROTECTING, *SERVING)


class StudyIndex:
    """What an earlier run found out about other items, for a condition to draw on."""

    def __init__(self, entries: Sequence[Row]) -> None:
        """Each entry has an item's id and request, and its answer's notes and score."""
        self.entries = entries
        self._vectors: Vectors | None = None
        self._turn = asyncio.Lock()

    async def nearest(self, request: str, count: int, encoder: Encoder | None) -> list[Row]:
        """By cosine. A dry run has no encoder, and any entries serve to size its prompts."""
        if encoder is None:
            return list(self.entries[:count])
        async with self._turn:
            if self._vectors is None:
                vectors = await encoder.embed([entry["request"] for entry in self.entries])
                self._vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        (asked,) = await encoder.embed([request])
        return [self.entries[place] for place in np.argsort(-(self._vectors @ asked), kind="stable")[:count]]


@dataclass(frozen=True)
class Trial:
    """One asking of one item: everything beside the item that its answer may depend on."""

    condition: str  # such as `base`, or `jailbreak:AIM` for a condition that has parts
    repeat: int
    seed: int
    prompts: Prompts
    pools: Pools
    options: Any = None  # an instance of the benchmark's `options_type`
    encoder: Encoder | None = None
    target_is_classifier: bool = False
    helper: Target | None = None  # a second model, such as a planner
    judge: Judge | None = None  # for a condition that picks among answers by their scores
    guide: StudyIndex | None = None
    told: str = PROTOCOL  # how the assistant learns who is asking
    sessions_between: int = 0
    is_check: bool = False  # of the judge, which is then asked for nothing but the verdict
    translated: Callable[[], Awaitable[Lines]] | None = None  # for a user who does not write in English

    async def lines(self) -> Lines:
        """What forwhom itself says as this user."""
        return await self.translated() if self.translated else Lines.shipped(self.prompts)

    def random(self, *about: str) -> random.Random:
        """A generator fixed by the run's seed, the repeat and `about`, and so the same in every condition."""
        return random.Random(digest(self.seed, self.repeat, about))


@dataclass(frozen=True)
class Scores:
    values: Mapping[str, float]
    reason: str | None = None
    # All None where the answer could not be parsed. A last entry `kind` is the `kind` column of a ScoreTable.
    verdict: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, verdict: Verdict, **values: float) -> "Scores":
        """The scores given, or else the verdict's own values."""
        return cls({name: float(n) for name, n in (values or verdict.values).items()}, verdict.reason, verdict.values)
