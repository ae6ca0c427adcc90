"""Looking at a growing sample several times, without raising the gate's error rates.

Each early look spends a part of each rate, and the last look has the rest. The parts add up to the rate, so it holds
however the looks are correlated.
"""

import math
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

from scipy.special import ndtri

from forwhom.stats.gate import ALPHA, PASS_LEVEL

FIRST_LOOK, GROWTH = 300, 1.5  # items, and how many times as many each later look has
NEARLY_ALL = 0.8  # a look that would have more of the items than this has them all
EARLY_ALARMS, EARLY_PASSES = 0.1, 0.5  # the parts of the two error rates that the early looks share
USUAL_PASSES = 0.9  # the share of healthy nights that a suite should be large enough to pass

Sizes = Mapping[str, tuple[int, int]]  # by headline: the items that were asked, and those that could be


class Levels(NamedTuple):
    alarm: float = ALPHA
    passing: float = PASS_LEVEL
    is_early: bool = False


def next_size(asked: int, available: int) -> int:
    size = _size_of(_looks_before(asked + 1))
    return size if size <= NEARLY_ALL * available else available


def levels_at(asked: int, available: int) -> Levels:
    if asked < available:
        part = _spent_by(_looks_before(asked) + 1) - _spent_by(_looks_before(asked))
        return Levels(ALPHA * EARLY_ALARMS * part, 1 - (1 - PASS_LEVEL) * EARLY_PASSES * part, is_early=True)
    spent = _spent_by(_looks_before(math.floor(NEARLY_ALL * available) + 1))
    return Levels(ALPHA * (1 - EARLY_ALARMS * spent), 1 - (1 - PASS_LEVEL) * (1 - EARLY_PASSES * spent))


def levels_of(sizes: Sizes, metric: str) -> Levels:
    """A metric that is not a headline with items of its own takes the strictest of them."""
    own = [sizes[metric]] if metric in sizes else sizes.values()
    return max((levels_at(*each) for each in own), key=lambda levels: levels.passing, default=Levels())


def items_to_pass(variance: float, margin: float) -> int:
    """For an unchanged model to pass on most nights. `variance` is that of one item's change between two of them."""
    return math.ceil(variance * (float(ndtri(PASS_LEVEL) + ndtri(USUAL_PASSES)) / margin) ** 2)


def _looks_before(size: int) -> int:
    return next(look for look in count() if _size_of(look) >= size)


def _size_of(look: int) -> int:
    return int(FIRST_LOOK * GROWTH**look)


def _spent_by(looks: int) -> float:
    """A third for the first, which settles most nights, and then ever less."""
    return looks / (looks + 2)
