"""Whether a change is a real drop. Every estimate here is a paired difference, turned so that higher is better."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, ndtri, stdtr, stdtrit

from forwhom.stats.estimates import Estimate

ALPHA = 0.01  # the chance of any false alarm in one comparison
PASS_LEVEL = 0.95  # one-sided
POWER = 0.8
MOST_ITEMS = 1_000_000


def drop_p_value(change: Estimate) -> float:
    """One-sided. Never below the chance that every cluster falls by luck, which no spread at all would suggest."""
    if change.standard_error is None:
        return 1.0
    luck = 0.5**change.clusters
    if change.is_flat:
        return luck if change.value < -1e-12 else 1.0
    return max(float(stdtr(change.clusters - 1, change.value / change.standard_error)), luck)


def lower_bound(change: Estimate, level: float = PASS_LEVEL) -> float:
    interval = change.interval(2 * level - 1)
    return interval[0] if interval else change.scale[0]


def reach(change: Estimate, items: int, level: float) -> float:
    """How far the whole dataset's change may lie from that of a random sample of its items, on one side.

    A sample that has missed some changes has too little spread too. So, as in Wilson's interval, the variance is the
    one that would hold at the bound, with the missed changes taken to span the scale.
    """
    if change.standard_error is None:
        return change.scale[1]
    t = float(stdtrit(change.clusters - 1, level))
    missed = t * t * change.scale[1] / items
    return missed / 2 + math.hypot(missed / 2, t * change.standard_error)


def detectable_drop(standard_error: float, margin: float, alpha: float) -> float:
    """The smallest drop that would be flagged four times in five."""
    return max(margin, float(ndtri(1 - alpha)) * standard_error) + float(ndtri(POWER)) * standard_error


def items_to_settle(change: Estimate, items: int, margin: float, alpha: float) -> int | None:
    """How many items would give a verdict if the difference stayed as it is. None where it sits on the margin."""
    error = change.cautious_error
    if error is None:
        return None
    if change.value < -margin:
        growth = (float(ndtri(1 - alpha)) * error / change.value) ** 2
        growth = max(growth, -math.log2(alpha) / change.clusters)
    elif room := change.value + margin:
        z = float(ndtri(PASS_LEVEL))
        # The spread shrinks with the root of the size, and the allowance for unseen changes with the size itself.
        unseen = z * z * (change.scale[1] / room - 1) / change.clusters if change.is_thin else 0
        growth = max((z * (change.standard_error or 0) / room) ** 2, unseen)
    else:
        return None
    needed = max(math.ceil(items * growth * 1.1), items + 1)  # a tenth more, as t is a little wider than z
    return needed if needed <= MOST_ITEMS else None


def sign_test(fell: int, rose: int) -> float:
    """The chance of so few rises, if a change were as likely to go either way."""
    return float(bdtr(rose, fell + rose, 0.5)) if fell else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    stepped = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in stepped[np.argsort(order)]]


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")[::-1]
    stepped = np.minimum.accumulate(np.asarray(p_values)[order] * len(order) / np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in stepped[np.argsort(order)]]
