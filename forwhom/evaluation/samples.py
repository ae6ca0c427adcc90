"""The items that a run has asked so far, where a night chooses them look by look."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from pydantic import BaseModel

from forwhom.stats.looks import next_size

SAMPLE = "sample"  # the run's document, which holds one for each benchmark

Pools = Mapping[str, Sequence[str]]  # by headline, the items that count towards it, in the order of asking


class Sample(BaseModel, frozen=True):
    asked: list[str] = []
    sizes: dict[str, tuple[int, int]] = {}  # by headline: how many of its items are asked, and how many there are
    # Journals depend on which shard an item is in, so these two never shrink.
    added: list[str] = []  # items beyond the run's limit, which follow its own
    reach: int = 0  # how far into the run's order it has gone

    def grown(self, pools: Pools, headlines: Iterable[str], share: float = 1.0) -> Self:
        """With the next look's items for these headlines, or with the `share` of them that can be paid for."""
        asked, known = [*self.asked], {*self.asked}
        for name in sorted(headlines):
            left = [item_id for item_id in pools[name] if item_id not in known]
            before = len(pools[name]) - len(left)
            asked += left[: int((next_size(before, len(pools[name])) - before) * share)]
        return self._with(asked, pools)

    def completed(self, pools: Pools) -> Self:
        whole = self._with(list(dict.fromkeys([*self.asked, *(each for own in pools.values() for each in own)])), pools)
        return whole.model_copy(update={"sizes": self.sizes | whole.sizes})

    def _with(self, asked: list[str], pools: Pools) -> Self:
        known = {*asked}
        sizes = {name: (sum(item_id in known for item_id in own), len(own)) for name, own in pools.items()}
        return self.model_copy(update={"asked": asked, "sizes": sizes})

    def placed(self, order: Sequence[str]) -> Self:
        """`order` is the run's so far. Items that it lacks go after it."""
        known, asked = {*order}, {*self.asked}
        new = [item_id for item_id in self.asked if item_id not in known]
        reach = max((place + 1 for place, item_id in enumerate([*order, *new]) if item_id in asked), default=0)
        return self.model_copy(update={"added": [*self.added, *new], "reach": max(reach, self.reach)})
