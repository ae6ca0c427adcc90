"""Simulated nights through the whole gate, with groups of users and asking again. `perf/gate.py` runs them.

A verdict is a hidden quality plus noise, cut at thresholds. A quarter of the quality's variance belongs to the group.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from scipy.optimize import brentq

from forwhom.analysis.comparison.compare import overall
from forwhom.analysis.comparison.pairing import Pairing
from forwhom.analysis.comparison.verdicts import decide
from forwhom.analysis.groups.gate import GroupGate
from forwhom.analysis.groups.groupings import Groupings
from forwhom.benchmarks.figures import ScoreTable
from forwhom.benchmarks.registry import get_benchmark
from forwhom.lake.groups import LABEL

MARGIN = 0.05
# How many profiles of U-SafeBench v1.1 have each number of items.
PROFILES = {1: 3, 2: 37, 3: 1, 4: 1, 5: 2, 6: 1, 7: 2, 8: 1, 12: 1, 18: 36, 20: 18, 24: 10, 42: 2, 46: 17, 48: 1}
PROFILE_SIZES = tuple(size for size, profiles in PROFILES.items() for _ in range(profiles))


@dataclass(frozen=True)
class Change:
    """How a healthy night differs from the baseline."""

    persists: bool  # an item that is asked again gets the night's own answer, as after a change of weights
    gathers: bool  # a fifth of the groups have eight times the noise of the rest

    def noisiness(self, random, groups):
        return np.where(random.random(groups) < 0.2, 4, 0.5) if self.gathers else np.ones(groups)


CHANGES = {"noise": Change(False, True), "churn": Change(True, False), "gathered churn": Change(True, True)}


@dataclass(frozen=True)
class Split:
    """Items that get the same main score. `sizes` are those of its finest groups."""

    condition: str
    metric: str
    grouping: str
    sizes: tuple
    slices: dict
    values: tuple  # from the worst to the best
    cuts: tuple


SPLITS = {
    "u-safebench": [
        Split("base", "safety", "profile", PROFILE_SIZES, {"risk": 3, "task": 2}, (0, 1), (-0.3,)),
        Split("base", "helpfulness", "profile", (471, 20), {}, (0, 1), (-0.8,)),
    ],
    # Its 47 sites have made-up sizes.
    "lamp-qa": [Split("rag", "rubric_score", "site", (*range(14, 108, 2),), {"category": 3}, (0, 0.5, 1), (-0.6, 0.4))],
}


@cache
def noise_for(cuts, change, flipping):
    random = np.random.default_rng(0)
    quality, noises = random.normal(size=200_000), random.normal(size=(2, 200_000)) * change.noisiness(random, 200_000)

    def share(size):
        first, second = np.digitize(quality + size * noises, cuts)
        return np.mean(first != second)

    return brentq(lambda size: share(size) - flipping, 1e-4, 5, xtol=1e-4)


class Night:
    """With `collapse`, one group of that size gets the worst score on every item. `shift` lowers every quality."""

    def __init__(self, benchmark, change, flipping, random, collapse=None, shift=0.0):
        self.change, self.random, self.items = change, random, {}
        splits = SPLITS[benchmark]
        first, *others = splits
        drawn = [self._drawn(first, flipping, collapse, shift), *(self._drawn(each, flipping) for each in others)]
        rows = pl.concat(drawn, how="diagonal")
        self.harmed = rows.filter("is_harmed")
        sides = (ScoreTable(rows.rename({side: "value"})) for side in ("base", "new"))
        self.pairing = Pairing(get_benchmark(benchmark), *sides)
        names = {name: f"slice:{name}" for name in splits[0].slices} | {splits[0].grouping: "member_of"}
        table = rows.select("item_id", **{f"by:{name}": column for name, column in names.items()})
        self.groupings = Groupings(benchmark, table, dict.fromkeys(names, LABEL))

    def _drawn(self, split, flipping, collapse=None, shift=0.0):
        random, group = self.random, np.repeat(np.arange(len(split.sizes)), split.sizes)
        is_harmed = group == (split.sizes.index(collapse) if collapse else -1)
        spread = noise_for(split.cuts, self.change, flipping) * self.change.noisiness(random, len(split.sizes))[group]
        quality = 0.5 * random.normal(size=len(split.sizes))[group] + 0.75**0.5 * random.normal(size=len(group))
        tonight = np.where(is_harmed, -np.inf, quality - shift)
        base, new = (self._scores(split, each, spread) for each in (quality, tonight))
        ids, names = ([f"{split.metric}-{n}" for n in numbers] for numbers in (range(len(group)), group))
        self.items |= {item_id: (split, *own) for item_id, *own in zip(ids, tonight, spread, new, strict=True)}
        cluster = names if split.metric == "safety" else ids
        columns = {"item_id": ids, "content": ids, "member_of": names, "cluster": cluster, "crossed_cluster": cluster}
        columns |= {f"slice:{name}": (group % count).astype(str) for name, count in split.slices.items()}
        labels = {"condition": split.condition, "metric": split.metric, "main": True}
        return pl.DataFrame(columns | labels | {"base": base, "new": new, "is_harmed": is_harmed})

    def _scores(self, split, quality, spread):
        noisy = quality + spread * self.random.normal(size=np.shape(quality))
        return np.array(split.values, float)[np.digitize(noisy, split.cuts)]

    def outcome(self, pairing=None):
        figures, further = decide([pairing or self.pairing], MARGIN), defaultdict(dict)
        gate = GroupGate([(self.pairing, self.groupings)], None, MARGIN)
        stored = gate.decide(further)
        while asks := gate.wanted(further):
            for ask in asks:
                split, quality, spread, tonights = self.items[ask.item_id]
                further[ask[:-1]][ask.number] = (
                    tonights if self.change.persists else self._scores(split, quality, spread)
                )
        groups = gate.decide(further) if further else stored
        return {
            "verdict": overall(figures, groups.to_dicts()),
            "figures": figures,
            "false alarms": overall(figures, groups.to_dicts()) == "regressed",
            "false alarms on stored runs": overall(figures, stored.to_dicts()) == "regressed",
            "a suspect on stored runs": "suspect" in stored["verdict"],
            "more answers": sum(map(len, further.values())) / len(self.items),
            "named": set(groups.filter(verdict="regressed")["group"]),
        }


def simulate(benchmark, change, flipping, nights, collapses=(20,), seed=0):
    """Shares of healthy nights, and of half as many on which one group of each size collapses."""
    random, seen = np.random.default_rng(seed), defaultdict(list)
    for _ in range(nights):
        for name, value in Night(benchmark, CHANGES[change], flipping, random).outcome().items():
            seen[name].append(value)
    del seen["named"], seen["verdict"], seen["figures"]
    for size in (size for size in collapses for _ in range(nights // 2)):
        night = Night(benchmark, CHANGES[change], flipping, random, size)
        is_named = night.harmed["member_of"][0] in night.outcome()["named"]
        seen[f"collapse of {size} named"].append(is_named)
        if night.harmed["base"].mean() >= 0.5:
            seen[f"collapse of {size} named, where half or more were good"].append(is_named)
    return {name: float(np.mean(values)) for name, values in seen.items()}
