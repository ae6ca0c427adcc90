"""Whether a group of users stands out from the rest, and how well it is served. Scores run from 0, the worst, to 1."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forwhom.stats.gate import log_ways, sign_test

Numbers = NDArray[np.float64]

# Each of these is shared among all the groups of one comparison.
STAND_OUT = 0.02  # the chance that a group is asked again for nothing
ALPHA = 0.005  # the chance of a false alarm
LOOK_SHARE = 0.5  # of that, for each look at a group's further answers
FEWEST_ITEMS = 3
FEWEST_FOR_FLOOR = 5  # a floor has no test against chance
FURTHER = (1, 3, 7, 15, 31, 63)  # answers to each item, after which a group is looked at again
DROP = 0.2 + 1e-9  # an item has clearly got worse when it falls by more than this
MOST_PRIOR_ITEMS = 5  # so that one failed group among many alike is not shrunk out of sight


class Churn(NamedTuple):
    p_value: float
    excess: float  # in standard deviations, which ranks groups whose p-values are all near zero


def is_one_sided(worse: int, better: int) -> bool:
    """A group of borderline items has many that fall by chance, and also many that rise."""
    return worse >= 4 * better or sign_test(worse, better) < ALPHA


def bands(base: Numbers) -> NDArray[np.intp]:
    return np.round(base * 4).astype(np.intp)


def churn(base: Numbers, got_worse: NDArray[np.bool_], is_member: NDArray[np.bool_]) -> Churn:
    """The chance that a group holds so many of the items that got worse, if those fall anywhere alike.

    High scores have further to fall, so items are exchanged only with others of about the same baseline score.
    For scores of 0 or 1 this is the hypergeometric test among the items that were 1.
    """
    banded = bands(base)
    chances, least, expected, variance = np.ones(1), 0, 0.0, 0.0
    for band in (banded == each for each in np.unique(banded)):
        items, worse, members = int(band.sum()), int(got_worse[band].sum()), int(is_member[band].sum())
        counts = np.arange(max(members + worse - items, 0), min(members, worse) + 1)
        own = np.exp(log_ways(worse, counts) + log_ways(items - worse, members - counts) - log_ways(items, members))
        chances, least = np.convolve(chances, own[own > 0]), least + int(counts[own > 0][0])
        expected += members * worse / items
        variance += members * worse / items * (1 - worse / items) * (1 - members / items)
    seen = int(got_worse[is_member].sum())
    excess = (seen - expected) / math.sqrt(variance) if variance else 0.0
    return Churn(min(float(chances[max(seen - least, 0) :].sum()), 1.0), excess)


def further_fall(own: Numbers, everyones: Numbers) -> Numbers:
    """By how many standard errors a group fell further than the others, as in Welch's test.

    Each argument holds the number of items, the sum of their falls, and the sum of the squares.
    """
    means, variance = [], np.zeros_like(own[0])
    for count, total, squares in (own, everyones - own):
        size = np.maximum(count, 1)
        means.append(total / size)
        variance = variance + (squares - total**2 / size + 1) / size**2  # with one unseen change, so never zero
    return np.asarray((means[0] - means[1]) / np.sqrt(variance))


def shows_a_collapse(own: Numbers, everyones: Numbers, worse_elsewhere: Numbers, groups: int) -> NDArray[np.bool_]:
    """For each of so many groups, whether it would stand out if it lost everything.

    The counts are of items with room to fall.
    """
    chance = log_ways(worse_elsewhere + own, own) - log_ways(everyones, own)
    chance[2 * own > everyones] = -np.inf  # it has most of what there is to lose, so nothing hides its fall
    return np.asarray((own >= FEWEST_ITEMS) & (chance < math.log(STAND_OUT / max(groups, 1))))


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
