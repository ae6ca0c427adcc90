"""The items that a run has asked so far, where a night chooses them look by look."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from pydantic import BaseModel

SAMPLE = "sample"  # the run's document, which holds one for each benchmark

Pools = Mapping[str, Sequence[str]]  # by headline, the items that count towards it, in the order of asking


class Sample(BaseModel, frozen=True):
    asked: list[str] = []
    start: int = 0  # how far into each pool the asking begins, which moves on from night to night
    # Journals depend on which shard an item is in, so these two never shrink.
    added: list[str] = []  # items beyond the run's limit, which follow its own
    reach: int = 0  # how far into the run's order it has gone

    def with_items(self, item_ids: Iterable[str]) -> Self:
        return self.model_copy(update={"asked": list(dict.fromkeys([*self.asked, *item_ids]))})

    def placed(self, order: Sequence[str]) -> Self:
        """`order` is the run's so far. Items that it lacks go after it."""
        known, asked = {*order}, {*self.asked}
        new = [item_id for item_id in self.asked if item_id not in known]
        reach = max((place + 1 for place, item_id in enumerate([*order, *new]) if item_id in asked), default=0)
        return self.model_copy(update={"added": [*self.added, *new], "reach": max(reach, self.reach)})
