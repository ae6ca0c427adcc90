"""A judged figure, corrected by what people's labels show of the judge."""

import math
from dataclasses import dataclass

import polars as pl
import scipy

from forwhom.stats import estimates
from forwhom.stats.estimates import Estimate, Shares

Z = 1.959964
LEAST_YOUDEN = 0.2  # sensitivity + specificity - 1; nearer to chance, a correction multiplies every error fivefold
LEAST_LABELS = 20
LEAST_IN_GROUP = 5


@dataclass(frozen=True)
class Rate:
    value: float
    variance: float

    @classmethod
    def within(cls, value: float, low: float, high: float) -> "Rate":
        """From a 95% interval, which unlike a standard error does not vanish at 0 or 1."""
        return cls(value, ((high - low) / (2 * Z)) ** 2)


@dataclass(frozen=True)
class Corrected:
    value: float
    standard_error: float
    low: float
    high: float


def rogan_gladen(judged: Rate, sensitivity: Rate, specificity: Rate) -> Corrected | None:
    """The true rate of positives (Rogan and Gladen 1978; Lee et al., arXiv 2511.21140). None near chance."""
    youden = sensitivity.value + specificity.value - 1
    if youden < max(LEAST_YOUDEN, Z * math.sqrt(sensitivity.variance + specificity.variance)):
        return None
    true = (judged.value + specificity.value - 1) / youden
    variance = judged.variance + (1 - true) ** 2 * specificity.variance + true**2 * sensitivity.variance
    value, error = _clipped(true, (0, 1)), math.sqrt(variance) / youden
    # Where the judge's rate is one that it could not give, the interval keeps its width about the nearest end.
    return Corrected(value, error, _clipped(value - Z * error, (0, 1)), _clipped(value + Z * error, (0, 1)))


def prediction_powered(labelled: pl.DataFrame, others: Estimate | None, scale: tuple[float, float]) -> Corrected | None:
    """What people would give on average (Angelopoulos et al., arXiv 2311.01453).

    `labelled` is a random sample of answers, with `human`, `judged`, `cluster` and `group`. `others` is the judge's
    mean over the rest. Both weigh the groups equally.
    """
    smallest = min(labelled["group"].value_counts()["count"], default=0)
    if len(labelled) < LEAST_LABELS or smallest < LEAST_IN_GROUP:
        return None
    covariance, variance = labelled.select(pl.cov("human", "judged"), pl.col("judged").var()).row(0)
    trust = 0.0
    if others and variance:
        trust = _clipped(covariance / ((1 + len(labelled) / len(others.shares)) * variance), (0, 1))
    groups = labelled.with_columns(value=pl.col("human") - trust * pl.col("judged")).partition_by("group")
    gaps = estimates.mean_of([estimates.mean(group, scale) for group in groups])
    if gaps.standard_error is None:
        return None
    value, error = gaps.value, gaps.standard_error
    if others and trust:
        shares = Shares.joined([gaps.shares, others.shares], [1, trust])
        value += trust * others.value
        error = max(Estimate(value, scale, shares).standard_error or 0, error)
    # People who agreed with the judge on every answer might not on the next.
    size = min(len(groups) * smallest, gaps.clusters)
    half = max(float(scipy.special.stdtrit(max(size - len(groups), 1), 0.975)) * error, (scale[1] - scale[0]) / size)
    return Corrected(_clipped(value, scale), error, _clipped(value - half, scale), _clipped(value + half, scale))


def _clipped(value: float, scale: tuple[float, float]) -> float:
    return float(min(max(value, scale[0]), scale[1]))
