"""Means with clustered standard errors (Miller, arXiv 2411.00640), and figures made from several means.

An estimate keeps each item's share of its error. A mean of means, a difference or a harmonic mean then only
reweights those shares, and items that two parts have in common are accounted for without further work.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

FEW_CLUSTERS = 30
FEW_CHANGES = 10
FEW_EVENTS = 30  # with 10, simulated coverage of a rate near 13% falls under 93%


@dataclass(frozen=True, eq=False)
class Shares:
    """Each item's share of an error, beside hashed names. In arrays, since a comparison adds up thousands of these."""

    item: NDArray[np.uint64]
    cluster: NDArray[np.uint64]
    crossed_cluster: NDArray[np.uint64]
    share: NDArray[np.float64]

    @classmethod
    def joined(cls, parts: Sequence["Shares"], weights: Sequence[float]) -> "Shares":
        return cls(
            np.concatenate([part.item for part in parts]),
            np.concatenate([part.cluster for part in parts]),
            np.concatenate([part.crossed_cluster for part in parts]),
            np.concatenate([part.share * weight for part, weight in zip(parts, weights, strict=True)]),
        )

    def __len__(self) -> int:
        return len(self.share)

    @cached_property
    def totals(self) -> list[NDArray[Any]]:
        """By cluster, by crossed cluster, and by both."""
        first = _numbered(self.cluster)
        if np.array_equal(self.cluster, self.crossed_cluster):
            return [np.bincount(first, self.share)] * 3
        second = _numbered(self.crossed_cluster)
        return [np.bincount(by, self.share) for by in (first, second, _numbered(first * len(self) + second))]

    @property
    def clusters(self) -> int:
        return min(map(len, self.totals))


def _numbered(names: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(names, return_inverse=True)[1]


def _variance(totals: NDArray[Any]) -> float:
    # Summed exactly, so that the order of the hashes cannot show.
    return len(totals) / (len(totals) - 1) * math.fsum((totals * totals).tolist())


class Answers(NamedTuple):
    """Scores, each beside the hashed name of its case."""

    case: NDArray[np.uint64]
    value: NDArray[np.float64]

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        return cls(np.concatenate([each.case for each in parts]), np.concatenate([each.value for each in parts]))


Terms = tuple[tuple[float, Answers], ...]  # the means that a figure is made of, each with its weight


@dataclass(frozen=True)
class Estimate:
    value: float
    scale: tuple[float, float]
    shares: Shares
    harmonic_of: tuple["Estimate", ...] = ()  # the two parts, where it is their harmonic mean
    terms: Terms = ()  # kept only for the gate, whose errors come from the answers themselves

    @property
    def items(self) -> int:
        """Each counts once, under however many conditions it was asked."""
        return len(np.unique(self.shares.item))

    @property
    def clusters(self) -> int:
        return self.shares.clusters

    @property
    def answers(self) -> Answers:
        """Of all its terms."""
        return Answers.joined([answers for _, answers in self.terms])

    @cached_property
    def standard_error(self) -> float | None:
        """Clustered both ways. Where the two clusterings are one, this is the one-way error."""
        if self.clusters < 2:
            return None
        first, second, both = map(_variance, self.shares.totals)
        error = math.sqrt(max(first + second - both, first, second))
        return error if error > 1e-12 * (self.scale[1] - self.scale[0]) else 0.0  # less is rounding

    @property
    def is_flat(self) -> bool:
        return not self.standard_error

    @cached_property
    def is_thin(self) -> bool:
        """Whether its error comes from so few clusters that it says little of the rest."""
        if self.is_flat:
            return True
        squares = self.shares.totals[0] ** 2
        return math.fsum(squares.tolist()) ** 2 <= FEW_CHANGES * math.fsum((squares**2).tolist())

    def interval(self, level: float = 0.95) -> tuple[float, float] | None:
        """The t interval, widened where it would claim too much. Unknown with fewer than two clusters."""
        from scipy.special import stdtrit

        if self.standard_error is None:
            return None
        bottom, top = self.scale
        span = top - bottom
        rate, error = min(max((self.value - bottom) / span, 0), 1), self.standard_error / span
        t = float(stdtrit(self.clusters - 1, (1 + level) / 2))
        # Something never seen in G clusters can still happen at about this rate.
        unseen = t * t / (self.clusters + t * t)
        low, high = rate - t * error, rate + t * error
        if bottom == -top:  # a difference
            if self.is_thin:
                low, high = min(low, rate - unseen / 2), max(high, rate + unseen / 2)
        else:
            size = self.clusters if self.is_flat or rate in (0, 1) else rate * (1 - rate) / error**2
            if self.is_flat or self.clusters < FEW_CLUSTERS or size * min(rate, 1 - rate) < FEW_EVENTS:
                wilson_low, wilson_high = wilson(rate, size, t)
                low, high = min(low, wilson_low), max(high, wilson_high)
            low, high = min(low, 1 - unseen), max(high, unseen)
        reach = [self.value, bottom + span * max(low, 0), bottom + span * min(high, 1)]
        # A slope says little near zero, so it also covers each part's own interval, with the other held.
        for moved, held in permutations(self.harmonic_of, 2):
            if (ends := moved.interval(level)) is None:
                return None
            reach += [_harmonic(end, held.value) for end in ends]
        return min(reach), max(reach)


def wilson(rate: float, size: float, quantile: float) -> tuple[float, float]:
    pull = quantile * quantile / size
    centre = (rate + pull / 2) / (1 + pull)
    half = quantile * math.sqrt(rate * (1 - rate) / size + pull / (4 * size)) / (1 + pull)
    return centre - half, centre + half


def mean(items: pl.DataFrame, scale: tuple[float, float] = (0, 1)) -> Estimate:
    """The mean of `value` over one row per item, with its `cluster` and, where two cross, `crossed_cluster`."""
    values = items["value"].to_numpy().astype(np.float64)
    value = math.fsum(values.tolist()) / len(items)
    crossed = pl.coalesce("crossed_cluster", "cluster") if "crossed_cluster" in items.columns else pl.col("cluster")
    item = pl.col("item_id") if "item_id" in items.columns else pl.int_range(pl.len())
    names = items.select(item=item.hash(), cluster=pl.col("cluster").hash(), crossed=crossed.hash())
    item_ids, clusters, crossed_clusters = (column.to_numpy() for column in names)
    return Estimate(value, scale, Shares(item_ids, clusters, crossed_clusters, (values - value) / len(items)))


def _reweighted(parts: Sequence[Estimate], weights: Sequence[float]) -> Shares:
    """Each part keeps its own G / (G - 1), since a small group's spread about its own mean is too small."""

    def correction(clusters: int) -> float:
        return math.sqrt(clusters / (clusters - 1)) if clusters > 1 else 1

    own = [weight * correction(part.clusters) for part, weight in zip(parts, weights, strict=True)]
    whole = Shares.joined([part.shares for part in parts], own)
    return replace(whole, share=whole.share / correction(whole.clusters))


def _terms(parts: Sequence[Estimate], weights: Sequence[float]) -> Terms:
    return tuple(
        (weight * own, answers) for part, weight in zip(parts, weights, strict=True) for own, answers in part.terms
    )


def mean_of(parts: Sequence[Estimate]) -> Estimate:
    """The unweighted mean of several means, whatever their sizes."""
    value = math.fsum(part.value for part in parts) / len(parts)

    def with_spread(part: Estimate) -> Estimate:
        """A lone cluster has no spread of its own, so its distance from the whole stands in."""
        distance = np.full(len(part.shares), (part.value - value) / len(part.shares))
        return part if part.clusters > 1 else replace(part, shares=replace(part.shares, share=distance))

    weights = [1 / len(parts)] * len(parts)
    shares = _reweighted([*map(with_spread, parts)], weights)
    return Estimate(value, parts[0].scale, shares, terms=_terms(parts, weights))


def difference(new: Estimate, base: Estimate) -> Estimate:
    span = new.scale[1] - new.scale[0]
    shares, terms = _reweighted([new, base], [1, -1]), _terms([new, base], [1, -1])
    return Estimate(new.value - base.value, (-span, span), shares, terms=terms)


def harmonic_mean(first: Estimate, second: Estimate) -> Estimate:
    """2ab / (a + b), weighted by its slopes (the delta method)."""
    a, b = first.value, second.value
    slopes = [2 * (b / (a + b)) ** 2, 2 * (a / (a + b)) ** 2] if a + b else [0, 0]
    both = first, second
    return Estimate(_harmonic(a, b), first.scale, _reweighted(both, slopes), both, _terms(both, slopes))


def _harmonic(a: float, b: float) -> float:
    return 2 * a * b / (a + b) if a + b else 0.0
