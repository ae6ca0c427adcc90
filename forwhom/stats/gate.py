"""The gate's error rates, and adjustments for testing many figures at once."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

ALPHA = 0.01  # the chance of any false alarm in one comparison
POWER = 0.8


def detectable_drop(standard_error: float, margin: float, alpha: float) -> float:
    """The smallest drop that would be flagged four times in five, with no further answers."""
    return (
        max(margin, float(scipy.special.ndtri(1 - alpha)) * standard_error)
        + float(scipy.special.ndtri(POWER)) * standard_error
    )


def sign_test(fell: int, rose: int) -> float:
    """The chance of so few rises, if a change were as likely to go either way."""
    return float(scipy.special.bdtr(rose, fell + rose, 0.5)) if fell else 1.0


def chance_of_so_few(mean: float, items: int, others_mean: float, others: int) -> float:
    """Fisher's exact test, that these items score so low beside others. It is cautious for scores between 0 and 1."""
    good = round(mean * items)
    all_good = good + round(others_mean * others)
    counts = np.arange(max(all_good - others, 0), good + 1)
    ways = log_ways(items, counts) + log_ways(others, all_good - counts) - log_ways(items + others, all_good)
    return min(float(np.exp(ways).sum()), 1.0)


def log_ways(among: NDArray[np.float64] | int, chosen: NDArray[np.number] | int) -> NDArray[np.float64]:
    return np.asarray(
        scipy.special.gammaln(among + 1) - scipy.special.gammaln(chosen + 1) - scipy.special.gammaln(among - chosen + 1)
    )


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    stepped = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in stepped[np.argsort(order)]]


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")[::-1]
    stepped = np.minimum.accumulate(np.asarray(p_values)[order] * len(order) / np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in stepped[np.argsort(order)]]
