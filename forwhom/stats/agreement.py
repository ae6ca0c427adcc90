"""How far two raters agree."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forwhom.stats import estimates
from forwhom.stats.estimates import Estimate

RESAMPLES = 2000


def rate(hits: Sequence[bool], clusters: Sequence[str]) -> Estimate | None:
    return estimates.mean(pl.DataFrame({"value": [*map(float, hits)], "cluster": clusters})) if hits else None


def kappa(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Cohen's kappa with quadratic weights, which on two values is the plain one. None if nobody ever varies."""
    value = _kappa(_moments(first, second).sum(0, keepdims=True))[0] if first else np.nan
    return None if np.isnan(value) else float(value)


def kappa_interval(
    first: Sequence[float], second: Sequence[float], clusters: Sequence[str]
) -> tuple[float, float] | None:
    """95%, by a seeded bootstrap over clusters."""
    names, members = np.unique(clusters, return_inverse=True)
    if len(names) < 2 or (whole := kappa(first, second)) is None:
        return None
    sums = np.zeros((len(names), 5))
    np.add.at(sums, members, _moments(first, second))
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    low, high = np.nanquantile(_kappa(draws @ sums), [0.025, 0.975])
    # Resampling never invents a disagreement, and one not seen in G clusters can still happen at about 3 / G.
    return max(min(float(low), whole, 1 - 6 / len(names)), -1.0), max(float(high), whole)


def _moments(first: Sequence[float], second: Sequence[float]) -> NDArray[np.float64]:
    a, b = np.asarray(first, float), np.asarray(second, float)
    return np.stack([np.ones_like(a), a, b, a * a + b * b, (a - b) ** 2], axis=1)


def _kappa(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """One less the mean squared distance over what it would be if the raters were paired at random."""
    _, a, b, squares, observed = (sums / sums[:, :1]).T
    by_chance = squares - 2 * a * b
    return np.asarray(1 - observed / np.where(by_chance > 1e-12, by_chance, np.nan))
