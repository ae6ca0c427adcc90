"""How a figure changed on a fixed suite. The cases stay the same, so chance comes only from asking and judging."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from forwhom.stats.estimates import Answers, Estimate

Numbers = NDArray[np.float64]

STEPS = 60  # graded scores are rounded to this many, which keeps halves, thirds, quarters, fifths and twelfths apart
MOST_EXACT = 100  # cases whose answers differ. Past that, the normal approximation is as good
MOST_GRADED_ANSWERS = 200  # to one case, for the exact test, whose time grows with their cube


class _Cases(NamedTuple):
    """One side's answers, summed up by case. A case that it lacks has a count of 0."""

    answers: Numbers
    mean: Numbers
    squares: Numbers  # about that mean

    @classmethod
    def of(cls, answers: Answers, cases: NDArray[np.uint64]) -> "_Cases":
        place = np.searchsorted(cases, answers.case)
        count = np.bincount(place, minlength=len(cases)).astype(np.float64)
        mean = np.bincount(place, answers.value, len(cases)) / np.maximum(count, 1)
        squares = np.bincount(place, (answers.value - mean[place]) ** 2, len(cases))
        return cls(count, mean, squares.astype(np.float64))

    @property
    def variance(self) -> Numbers:
        """Between the answers to each case."""
        return self.squares / np.maximum(self.answers - 1, 1)


def _weights(estimate: Estimate, cases: NDArray[np.uint64]) -> Numbers:
    """How much the figure moves with each case's mean."""
    weights = np.zeros(len(cases))
    for weight, answers in estimate.terms:
        own = np.searchsorted(cases, np.unique(answers.case))
        weights[own] += weight / len(own)
    return weights


def _unseen(weights: Numbers, counts: Numbers) -> float:
    """What one answer more, as far off as the scale allows, adds to a variance. So none is ever zero."""
    return float((weights**2 / np.maximum(counts, 1)).sum()) ** 2


def own_error(estimate: Estimate) -> float:
    """The standard error from asking alone, as a share of the scale. Infinite while most cases have one answer."""
    answers = estimate.answers
    cases, span = np.unique(answers.case), estimate.scale[1] - estimate.scale[0]
    own, weights = _Cases.of(answers, cases), _weights(estimate, cases)
    if (is_known := own.answers > 1).mean() < 0.5:
        return math.inf
    variance = np.where(is_known, own.variance, own.variance[is_known].mean()) / span**2
    return math.sqrt((weights**2 * variance / own.answers).sum() + _unseen(weights, own.answers))


@dataclass(frozen=True)
class Shift:
    """A figure's change between two sides. Everything is a share of its scale, turned so that higher is better."""

    gain: float
    error: float
    tonights_error: float  # the part that more answers from the new side would take away
    base: Answers
    new: Answers

    @classmethod
    def of(cls, base: Estimate, new: Estimate, *, higher_is_better: bool = True, is_sample: bool = False) -> "Shift":
        """With `is_sample`, the cases are drawn from a larger suite, so how they differ counts as chance too."""
        bottom, top = new.scale

        def turned(value: Numbers) -> Numbers:
            return (value - bottom if higher_is_better else top - value) / (top - bottom)

        before, after = (Answers(side.case, turned(side.value)) for side in (base.answers, new.answers))
        cases = np.union1d(before.case, after.case)
        b, n = _Cases.of(before, cases), _Cases.of(after, cases)
        weights = np.maximum(_weights(base, cases), _weights(new, cases))
        asks = np.maximum(b.answers, 1), np.maximum(n.answers, 1)
        # A side that has one answer to a case is taken to vary as the other does.
        base_variance = np.where(b.answers > 1, b.variance, n.variance)
        new_variance = np.where(n.answers > 1, n.variance, b.variance)
        within = weights**2 * (base_variance / asks[0] + new_variance / asks[1])
        # That can be too little, so the spread of such cases' changes stands in where it is more.
        moved = sum(
            sign * np.where(side.answers > 0, side.mean - side.mean[side.answers > 0].mean(), 0)
            for sign, side in ((1, n), (-1, b))
        )
        spread = (weights * moved) ** 2 * len(cases) / max(len(cases) - 1, 1)
        is_known = (b.answers > 1) & (n.answers > 1) & (not is_sample)
        variance = within[is_known].sum() + max(within[~is_known].sum(), spread[~is_known].sum())
        unseen = 2 * _unseen(weights, n.answers)  # one for each side
        gain = float(np.diff(turned(np.array([base.value, new.value])))[0])
        own = (weights**2 * new_variance / asks[1]).sum() + unseen
        return cls(gain, math.sqrt(variance + unseen), math.sqrt(own), before, after)

    @property
    def answers(self) -> int:
        return len(self.new.case)

    @cached_property
    def answers_per_case(self) -> float:
        return self.answers / len(np.unique(self.new.case))

    def bounds(self, z: float) -> tuple[float, float]:
        return max(self.gain - z * self.error, -1), min(self.gain + z * self.error, 1)

    def chance_of_fall(self, *, exact: bool = True) -> float:
        return chance_of_fall(self.base, self.new, exact=exact)

    def chance_of_rise(self, *, exact: bool = True) -> float:
        return chance_of_fall(self.new, self.base, exact=exact)


def chance_of_fall(base: Answers, new: Answers, *, exact: bool = True) -> float:
    """The chance that the base's answers score so well, if they were any of all the answers to their cases.

    That is what an unchanged model means. Scores run from 0 to 1. For one yes or no a side, it is McNemar's test.
    """
    both = Answers.joined([base, new])
    cases = np.unique(both.case)
    pooled, own = _Cases.of(both, cases), _Cases.of(base, cases)
    variances = pooled.variance * own.answers * (pooled.answers - own.answers) / pooled.answers
    differs = variances > 1e-12
    if not differs.any():
        return 1.0
    is_graded = not np.isin(both.value, (0, 1)).all()
    if not exact or differs.sum() > MOST_EXACT or (is_graded and pooled.answers.max() > MOST_GRADED_ANSWERS):
        excess = (own.answers * (own.mean - pooled.mean))[differs].sum()
        return float(scipy.special.ndtr(-excess / math.sqrt(variances.sum())))
    place, steps = np.searchsorted(cases, both.case), np.round(both.value.clip(0, 1) * STEPS).astype(np.int64)
    is_base, is_kept = np.arange(len(place)) < len(base.case), differs[place]
    place, steps, is_base = place[is_kept], steps[is_kept], is_base[is_kept]
    steps //= max(int(np.gcd.reduce(steps)), 1)
    chances = np.ones(1)
    for case in np.flatnonzero(differs):
        chances = np.convolve(chances, _sum_of_draws(tuple(np.sort(steps[place == case])), int(own.answers[case])))
    return min(float(chances[steps[is_base].sum() :].sum()), 1.0)


@lru_cache(maxsize=4096)
def _sum_of_draws(values: tuple[int, ...], draws: int) -> Numbers:
    """The chance of each sum, when drawing without replacement."""
    if max(values) == 1:  # the hypergeometric distribution
        good, bad = values.count(1), values.count(0)
        every = math.comb(good + bad, draws)
        return np.array([math.comb(good, hits) * math.comb(bad, draws - hits) / every for hits in range(draws + 1)])
    ways = np.zeros((draws + 1, draws * max(values) + 1))  # by the number drawn, and their sum
    ways[0, 0] = 1
    for value in values:
        ways[1:, value:] += ways[:-1, : ways.shape[1] - value].copy()
        ways /= ways.max()  # the counts would overflow
    return np.asarray(ways[draws] / ways[draws].sum())
