"""How often corrected intervals cover the truth, with a biased judge. Seeded.

python perf/correction.py [TRIALS]
"""

import sys

import numpy as np
import polars as pl
from scipy.special import expit

from forwhom.stats import estimates
from forwhom.stats.agreement import rate
from forwhom.stats.correction import Rate, prediction_powered, rogan_gladen


def _rate(hits, clusters):
    estimate = rate(hits.tolist(), clusters)
    return Rate.within(estimate.value, *estimate.interval())


def binary(random, sensitivity=0.9, specificity=0.7):
    """1,000 answers in 200 clusters, of which half are truly positive, and 200 labels of each kind."""
    clusters = np.arange(1000) % 200
    is_true = random.random(1000) < expit(random.normal(size=200))[clusters]
    judged = _rate(random.random(1000) < np.where(is_true, sensitivity, 1 - specificity), clusters)
    errors = [_rate(random.random(200) < right, np.arange(200)) for right in (sensitivity, specificity)]
    corrected = rogan_gladen(judged, *errors)
    return abs(judged.value - 0.5) <= 1.96 * judged.variance**0.5, corrected.low <= 0.5 <= corrected.high


def graded(random):
    """1,000 answers in 200 clusters, from 1 to 5 with a true mean of 3, and 100 labels. The judge adds half a point."""
    clusters = np.arange(1000) % 200
    quality = 3 + (random.normal(size=200)[clusters] + random.normal(size=1000)) / 2**0.5
    human, judged = (np.clip(np.round(each), 1, 5) for each in (quality, quality + random.normal(0.5, 0.7, 1000)))
    answers = pl.DataFrame({"human": human, "judged": judged, "value": judged, "cluster": clusters, "group": 0})
    answers = answers[random.permutation(1000)]
    corrected = prediction_powered(answers[:100], estimates.mean(answers[100:], (1, 5)), (1, 5))
    low, high = estimates.mean(answers, (1, 5)).interval()
    return low <= 3 <= high, corrected.low <= 3 <= corrected.high


def coverage(trial, trials):
    """Of the raw interval, and of the corrected one."""
    random = np.random.default_rng(0)
    return np.mean([trial(random) for _ in range(trials)], axis=0)


if __name__ == "__main__":
    for trial in (binary, graded):
        raw, corrected = coverage(trial, int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
        print(f"{trial.__name__}: raw {raw:.1%}, corrected {corrected:.1%}")
