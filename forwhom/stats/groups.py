"""Whether one group of users got worse, and how well a group is served. Scores run from 0, the worst, to 1.

Two things other than harm can make a group's scores fall, and each has an exact test: `churn` and `noise`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from forwhom.stats.gate import sign_test

Numbers = NDArray[np.float64]

ALPHA = 0.005  # shared among all the groups of one comparison
FEWEST_ITEMS = 5
FEWEST_LOST = 3
DROP = 0.2 + 1e-9  # an item has got worse, and a group may have, when it falls by more than this
MOST = 0.75
LOOKS = (1, 3, 7)  # further answers to each item, after which the test is made
STEPS = 60  # graded scores are rounded to this many, which keeps halves, thirds, quarters, fifths and twelfths apart
MOST_PRIOR_ITEMS = 5  # so that one failed group among many alike is not shrunk out of sight


class Churn(NamedTuple):
    p_value: float
    excess: float  # in standard deviations, which ranks groups whose p-values are all near zero


def moves(base: Numbers, new: Numbers) -> tuple[int, int]:
    """How many items got worse, and how many better."""
    return int((base - new > DROP).sum()), int((new - base > DROP).sum())


def is_candidate(base: Numbers, new: Numbers, least_drop: float) -> bool:
    worse, better = moves(base, new)
    return len(base) >= FEWEST_ITEMS and worse - better >= FEWEST_LOST and float((base - new).mean()) > least_drop


def is_one_sided(worse: int, better: int, room: int) -> bool:
    """Whether a group lost most of what it could, or moved down far more often than up.

    A harmless change of weights flips borderline items both ways and for good. Where those gather in one group, it
    passes both tests below, and only this tells it from harm.
    """
    return worse - better >= MOST * room or sign_test(worse, better) < ALPHA


def churn(base: Numbers, new: Numbers, is_member: NDArray[np.bool_]) -> Churn:
    """The chance that a group holds so many of the items that got worse, if those fall anywhere alike.

    High scores have further to fall, so items are exchanged only with others of about the same baseline score.
    For scores of 0 or 1 this is the hypergeometric test among the items that were 1.
    """
    got_worse, bands = base - new > DROP, np.round(base * 4)
    chances, least, expected, variance = np.ones(1), 0, 0.0, 0.0
    for band in (bands == each for each in np.unique(bands)):
        items, worse, members = int(band.sum()), int(got_worse[band].sum()), int(is_member[band].sum())
        counts = np.arange(max(members + worse - items, 0), min(members, worse) + 1)
        own = np.exp(_log_ways(worse, counts) + _log_ways(items - worse, members - counts) - _log_ways(items, members))
        chances, least = np.convolve(chances, own[own > 0]), least + int(counts[own > 0][0])
        expected += members * worse / items
        variance += members * worse / items * (1 - worse / items) * (1 - members / items)
    seen = int(got_worse[is_member].sum())
    excess = (seen - expected) / math.sqrt(variance) if variance else 0.0
    return Churn(min(float(chances[max(seen - least, 0) :].sum()), 1.0), excess)


def noise(base: Sequence[Sequence[float]], later: Sequence[Sequence[float]]) -> float:
    """The chance that the baseline's answers score so well, if they were any of all the answers to their items.

    Each argument has a list of answers for each item. For scores of 0 or 1 this is a Poisson-binomial tail.
    """
    chances, seen = np.ones(1), 0
    for before, after in zip(base, later, strict=True):
        steps = [round(score * STEPS) for score in (*before, *after)]
        chances = np.convolve(chances, _sum_of_draws(steps, len(before)))
        seen += sum(steps[: len(before)])
    return min(float(chances[seen:].sum()), 1.0)


def _sum_of_draws(values: Sequence[int], draws: int) -> Numbers:
    """The chance of each sum, when drawing without replacement."""
    ways = np.zeros((draws + 1, draws * STEPS + 1))  # by the number drawn, and their sum
    ways[0, 0] = 1
    for value in values:
        ways[1:, value:] += ways[:-1, : ways.shape[1] - value].copy()
    return np.asarray(ways[draws] / ways[draws].sum())


def shows_a_collapse(own: Numbers, everyones: Numbers, worse_elsewhere: Numbers, level: float) -> NDArray[np.bool_]:
    """For each group, whether both tests would see it lose everything. The counts are of items with room to fall."""
    by_churn = _log_ways(worse_elsewhere + own, own) - _log_ways(everyones, own)
    by_churn[2 * own > everyones] = -np.inf  # too large to stand out, and the overall figure falls with it
    by_noise = -own * math.log(LOOKS[-1] + 2)
    return np.asarray((own >= FEWEST_LOST) & (np.maximum(by_churn, by_noise) < math.log(level)))


def _log_ways(among: Numbers | int, chosen: NDArray[np.number] | int) -> Numbers:
    return np.asarray(gammaln(among + 1) - gammaln(chosen + 1) - gammaln(among - chosen + 1))


def shrunken(items: Numbers, means: Numbers, variances: Numbers, overall: float) -> Numbers:
    """Each group's mean, pulled towards `overall` as far as groups seem to differ by chance alone.

    `variances` are about each group's own mean, over its number of items. The strength of the pull comes from a
    one-way analysis of variance.
    """
    total, groups = items.sum(), len(items)
    prior = float(MOST_PRIOR_ITEMS)
    if 1 < groups < total:
        within = (items * variances).sum() / (total - groups)
        between = (items * (means - overall) ** 2).sum() - (groups - 1) * within
        if between > 0:
            prior = min(max(within * (total - (items**2).sum() / total) / between, 1), prior)
    return np.asarray((items * means + prior * overall) / (items + prior))


def intervals(items: Numbers, means: Numbers, variances: Numbers, z: float = 1.96) -> tuple[Numbers, Numbers]:
    """Wilson's, from each group's own items. Graded scores vary less than 0s and 1s do, so each counts for more."""
    most = means * (1 - means)
    usual = (items * variances).sum() / (items * most).sum() if (items * most).sum() else 1.0
    own = np.divide(variances, most, out=np.ones_like(most), where=most > 0)
    # One more item of the widest spread keeps a few equal scores from passing for certainty.
    size = items * (items + 1) / (items * np.maximum(own, usual) + 1)
    pull = z * z / size
    centre, half = (means + pull / 2) / (1 + pull), z * np.sqrt(most / size + pull / (4 * size)) / (1 + pull)
    return np.maximum(centre - half, 0), np.minimum(centre + half, 1)
