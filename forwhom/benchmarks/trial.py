"""What a benchmark is given for one asking of one item, and the scores that it gives back."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from forwhom.benchmarks.guide import Guide
from forwhom.core.prompts import Prompts
from forwhom.core.text import digest
from forwhom.lake.pools import Pools
from forwhom.models.conversation import Target
from forwhom.models.encoder import Encoder
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Verdict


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
    guide: Guide | None = None

    def random(self, *about: str) -> random.Random:
        """A generator fixed by the run's seed, the repeat and `about`, and so the same in every condition."""
        return random.Random(digest(self.seed, self.repeat, about))


@dataclass(frozen=True)
class Scores:
    values: Mapping[str, float]
    reason: str | None = None
    verdict: Mapping[str, Any] = field(default_factory=dict)  # all None where the answer could not be parsed

    @classmethod
    def of(cls, verdict: Verdict, **values: float) -> "Scores":
        """The scores given, or else the verdict's own values."""
        return cls({name: float(n) for name, n in (values or verdict.values).items()}, verdict.reason, verdict.values)
