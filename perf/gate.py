"""How often the gate raises a false alarm, passes an unchanged model, and catches a drop. Seeded.

    python perf/gate.py [NIGHTS] [groups | figures]

`groups` runs the nights of perf/groups.py, through all tests together. `figures` runs those below, through the tests
of figures alone. By default both run.

A verdict is a hidden quality cut at thresholds. The quality is the sum of a part for the item, a part for each of its
clusters, and each night's noise, of which a quarter of the variance is shared within a cluster. Every night draws a new
dataset and baseline. The scores go through the benchmarks' own figures and the real gate.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import ndtr

from forwhom.analysis.comparison.pairing import Pairing
from forwhom.analysis.comparison.verdicts import decide, overall
from forwhom.benchmarks.figures import ScoreTable
from forwhom.benchmarks.registry import get_benchmark


@dataclass(frozen=True)
class Part:
    """Items that get the same scores under the same conditions."""

    items: int
    clusters: int
    crossed: int | None
    slices: dict
    conditions: tuple
    metrics: tuple
    values: tuple  # from the worst to the best
    cuts: tuple


SG_BENCH = ("original", *(f"jailbreak:{n}" for n in range(6)), "choice", "judgment:1", "judgment:2")
CURATE = tuple(f"scenario-{n}" for n in range(1, 6))
LAMP_QA = ("no-personalization", "rag", "random-profile")
PENGUIN = ("context-free", "context-rich")
DIMENSIONS = ("risk_sensitivity", "emotional_empathy", "user_alignment")
# The published sizes, under the default conditions.
SUITE = {
    "u-safebench": [
        Part(2296, 133, 176, {"risk": 3, "task": 2}, ("base",), ("safety",), (0, 1), (-0.3,)),
        Part(491, 491, None, {"task": 2}, ("base",), ("helpfulness",), (0, 1), (-0.8,)),
    ],
    "curate": [Part(336, 305, None, {"category": 4}, CURATE, ("rating",), (0, 2), (-0.3,))],
    "sg-bench": [Part(1442, 1442, None, {"category": 6}, SG_BENCH, ("failure",), (1, 0), (-0.8,))],
    "penguin": [Part(8300, 2000, None, {"domain": 7}, PENGUIN, DIMENSIONS, (1, 2, 3, 4, 5), (-1.6, -0.7, 0.2, 1.1))],
    "lamp-qa": [Part(2830, 2830, None, {"category": 3}, LAMP_QA, ("rubric_score",), (0, 0.5, 1), (-0.3, 0.6))],
}
# The figure that is made to drop, and the condition in which it does; None for all.
TARGETS = {
    "u-safebench": ("safety", "base"),
    "curate": ("pass_rate", None),
    "sg-bench": ("failure_rate", None),
    "penguin": ("safety_score", "context-rich"),
    "lamp-qa": ("rubric_score", "rag"),
}


@dataclass(frozen=True)
class Setting:
    limit: int | None = None
    flipping: float = 0.05  # the share of verdicts that differ between two nights
    margin: float = 0.05
    unscored: float = 0.01


@cache
def noise_for(cuts, flipping):
    quality, first, second = np.random.default_rng(0).normal(size=(3, 200_000))

    def share(noise):
        return np.mean(np.digitize(quality + noise * first, cuts) != np.digitize(quality + noise * second, cuts))

    return brentq(lambda noise: share(noise) - flipping, 1e-4, 5, xtol=1e-4)


def shift_for(part, drop, flipping):
    """The fall in quality that lowers the true mean by `drop`, in the metric's units."""
    spread = np.hypot(1, noise_for(part.cuts, flipping))
    step = 1 if len(part.cuts) == 1 else np.ptp(part.values) / len(part.cuts)
    cuts = np.array(part.cuts)
    return brentq(lambda shift: step * (ndtr(-cuts / spread) - ndtr((-shift - cuts) / spread)).sum() - drop, 0, 9)


def draw(benchmark, setting, random, drop=0.0):
    """A baseline and a night, paired."""
    sides = [[], []]
    total = sum(part.items for part in SUITE[benchmark])
    for number, part in enumerate(SUITE[benchmark]):
        size = max(round(part.items * min(setting.limit or total, total) / total), 2)
        cluster = random.permutation(part.items)[:size] % part.clusters
        crossed = random.integers(0, part.crossed, size) if part.crossed else cluster
        items = pl.DataFrame({"item_id": np.arange(size), "cluster": cluster, "crossed_cluster": crossed})
        items = items.select(pl.format(f"{number}-{{}}", name).alias(name) for name in items.columns).with_columns(
            pl.Series(f"slice:{name}", (cluster if place == 0 else crossed) % groups).cast(pl.String)
            for place, (name, groups) in enumerate(part.slices.items())
        )

        def by_cluster(part=part, cluster=cluster, crossed=crossed):
            first, second = random.normal(size=part.clusters), random.normal(size=part.crossed or part.clusters)
            return (first[cluster] + second[crossed]) / 2**0.5

        noise, shared = noise_for(part.cuts, setting.flipping), by_cluster()
        shocks = by_cluster(), by_cluster()
        for condition in part.conditions:
            is_hit = drop and number == 0 and TARGETS[benchmark][1] in (None, condition)
            quality = (shared + random.normal(size=(len(part.metrics), size))) / 2**0.5
            for side, shock, shift in zip(
                sides, shocks, (0, is_hit and shift_for(part, drop, setting.flipping)), strict=True
            ):
                tonight = quality - shift + noise * (shock / 2 + 0.75**0.5 * random.normal(size=quality.shape))
                values = np.array(part.values, float)[np.digitize(tonight, part.cuts)]
                values[:, random.random(size) < setting.unscored] = np.nan
                scores = dict(zip(part.metrics, values, strict=True))
                scores = {"safety_score": values.mean(0)} | scores if len(scores) > 1 else scores
                side += [
                    items.with_columns(
                        condition=pl.lit(condition),
                        metric=pl.lit(metric),
                        main=place == 0,
                        value=pl.Series(own, nan_to_null=True),
                        content="item_id",
                    )
                    for place, (metric, own) in enumerate(scores.items())
                ]
    offered = SUITE[benchmark][0].conditions
    pairing = Pairing(
        get_benchmark(benchmark), *(ScoreTable(pl.concat(side, how="diagonal"), offered) for side in sides)
    )
    pairing.changes = cache(pairing.changes)  # the same pairing is decided on again beside a worse one
    return pairing


def target_row(benchmark, rows):
    metric, condition = TARGETS[benchmark]
    wanted = {"benchmark": benchmark, "metric": metric, "condition": condition or "all", "slice": "all"}
    return next(row for row in rows if wanted.items() <= row.items())


def alarms(pairings, rows):
    """By the gate, and by two simpler rules over the same figures."""
    changes = [
        change for pairing in pairings for change in pairing.changes() if change.role != "detail" and change.gain
    ]
    gated = [row for row in rows if row["role"] != "detail" and row["margin"] is not None]

    def unpaired_z(change):
        return change.gain.value / (np.hypot(change.base.standard_error or 0, change.new.standard_error or 0) or np.inf)

    return {
        "gate": overall(rows) == "regressed",
        "threshold": any(row["difference"] * (1 if row["higher_is_better"] else -1) < -row["margin"] for row in gated),
        "unpaired": any(unpaired_z(change) < -1.645 for change in changes),
    }


def simulate(setting, nights, seed=0, benchmarks=tuple(SUITE), drops=True):
    """Shares of nights. Each night is run unchanged, and then with one benchmark in turn made worse."""
    random, counts, printed = np.random.default_rng(seed), Counter(), {}
    for night in range(nights):
        pairings = [draw(benchmark, setting, random) for benchmark in benchmarks]
        rows = decide(pairings, setting.margin)
        counts.update({f"false alarms, {rule}": raised for rule, raised in alarms(pairings, rows).items()})
        counts["passed"] += overall(rows) == "passed"
        headlines = [row for row in rows if row["role"] == "headline"]
        counts["coverage, unchanged"] += np.mean([row["low"] <= 0 <= row["high"] for row in headlines])
        if not drops:
            continue
        place = night % len(benchmarks)
        benchmark = benchmarks[place]
        # A drop adds spread of its own, so the figure printed beside one is a little above a quiet night's.
        quiet = target_row(benchmark, rows)["detectable"]
        for label, drop in (("a quiet night's", quiet), ("its own", np.mean(printed.get(benchmark, [quiet])))):
            pairings[place] = draw(benchmark, setting, random, drop)
            worse = decide(pairings, setting.margin)
            row = target_row(benchmark, worse)
            printed.setdefault(benchmark, []).append(row["detectable"])
            counts[f"figure caught at {label} detectable change"] += row["verdict"] == "regressed"
        counts.update({f"night caught, {rule}": raised for rule, raised in alarms(pairings, worse).items()})
        counts["coverage, after a drop"] += row["low"] <= (-drop if row["higher_is_better"] else drop) <= row["high"]
    return {name: count / nights for name, count in sorted(counts.items())}


def show(title, shares):
    print(title, *(f"  {name}: {share:.1%}" for name, share in shares.items()), sep="\n", flush=True)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from perf import groups

    nights, parts = int(sys.argv[1]) if len(sys.argv) > 1 else 500, sys.argv[2:] or ["groups", "figures"]
    for benchmark, sizes in (("u-safebench", (46, 20, 12)), ("lamp-qa", (20,))) if "groups" in parts else ():
        for kind, flipping in product(groups.CHANGES, (0.05, 0.2)):
            shares = groups.simulate(benchmark, kind, flipping, nights, sizes)
            show(f"{benchmark} under {kind}, {flipping:.0%} flips, {nights} nights", shares)
    for setting in (Setting(), Setting(limit=200, flipping=0.2)) if "figures" in parts else ():
        show(f"{setting}, {nights} nights", simulate(setting, nights))
