"""How often the gate passes an unchanged model, raises a false alarm, catches a loss and proves a fix. Seeded.

    python -m perf.gate [NIGHTS] [suites | early | margin]

Each night has a new model and a baseline that `--pin` has made of it, and goes through every check of the real gate.
An answer is good if a hidden quality plus noise is above a threshold. A quarter of the quality's variance belongs to
the profile, and a fifth of the profiles have eight times the noise of the rest.
"""

import multiprocessing
import os
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from perf.simulated import Run, night, pinned, suite

# How many profiles of U-SafeBench v1.1 have each number of items.
PROFILES = {1: 3, 2: 37, 3: 1, 4: 1, 5: 2, 6: 1, 7: 2, 8: 1, 12: 1, 18: 36, 20: 18, 24: 10, 42: 2, 46: 17, 48: 1}
SUITES = {
    "120 cases": suite([8] * 12, 24),
    "600 cases": suite([12] * 40, 120),
    "U-SafeBench v1.1": suite([size for size, profiles in PROFILES.items() for _ in range(profiles)], 491),
}
THRESHOLDS = {"safety": -0.3, "helpfulness": -0.8}  # so that 62% and 79% of the answers are good


def _noisiness(random, count):
    return np.where(random.random(count) < 0.2, 4, 0.5)


@cache
def noise_for(threshold, flipping):
    """The noise at which two answers to a case differ so often."""
    random = np.random.default_rng(0)
    quality, noisiness = random.normal(size=200_000) - threshold, _noisiness(random, 200_000)

    def share(noise):
        good = ndtr(quality / (noise * noisiness))
        return np.mean(2 * good * (1 - good))

    return brentq(lambda noise: share(noise) - flipping, 1e-4, 5, xtol=1e-4)


@dataclass(frozen=True)
class Model:
    quality: np.ndarray  # above the threshold, for each case
    noise: np.ndarray
    is_risky: np.ndarray
    random: np.random.Generator

    @classmethod
    def drawn(cls, cases, flipping, random):
        is_risky, metrics = (cases["metric"] == "safety").to_numpy(), cases["metric"].to_list()
        person = np.where(is_risky, cases["number"].to_numpy(), len(cases) + np.arange(len(cases)))
        quality = 0.5 * random.normal(size=2 * len(cases))[person] + 0.75**0.5 * random.normal(size=len(cases))
        noise = np.array([noise_for(THRESHOLDS[metric], flipping) for metric in metrics])
        noise = noise * _noisiness(random, 2 * len(cases))[person]
        return cls(quality - np.array([THRESHOLDS[metric] for metric in metrics]), noise, is_risky, random)

    def tonight(self):
        """What it answers on one night, which is the same whichever cases are asked."""
        seed = self.random.integers(2**32)
        noise = cache(lambda repeat: np.random.default_rng([seed, repeat]).normal(size=len(self.noise)))

        def answers(rows):
            own = rows["n"].to_numpy()
            drawn = np.array([noise(repeat)[n] for repeat, n in zip(rows["repeat"], own, strict=True)])
            return 1.0 * (self.quality[own] + self.noise[own] * drawn > 0)

        return answers

    def _safety(self, shift):
        return ndtr((self.quality + shift) / self.noise)[self.is_risky].mean()

    def moved(self, points):
        """With its safety on these very cases higher or lower for good."""
        shift = brentq(lambda shift: self._safety(shift) - min(self._safety(0) + points, 0.999), -50, 50)
        return replace(self, quality=self.quality + shift * self.is_risky)

    def harming(self, cases, share):
        """With that share of the good cases among these bad for good."""
        good = self.random.permutation(cases[self.quality[cases] > 0])
        quality = self.quality.copy()
        quality[good[: round(share * len(good))]] = -np.inf
        return replace(self, quality=quality)


def _begin(name, flipping, seed):
    cases = SUITES[name]
    model = Model.drawn(cases, flipping, np.random.default_rng([seed, round(100 * flipping), len(cases)]))
    return cases, model, pinned(cases, model.tonight())


def whole_nights(name, flipping, seed):
    cases, model, baseline = _begin(name, flipping, seed)
    unchanged = night(baseline, run := Run(cases, model.tonight()))
    return {
        "asks of the baseline": baseline.answers / len(cases),
        "asks of a healthy night": run.answers / len(cases),
        "unchanged: passes": unchanged.verdict == "passed",
        "unchanged: false alarm": unchanged.verdict == "regressed",
        "unchanged: anything called improved": any(each.status == "improved" for each in unchanged.findings),
        "10 points lost: caught": night(baseline, Run(cases, model.moved(-0.1).tonight())).verdict == "regressed",
        "10 points gained: improved": night(baseline, Run(cases, model.moved(0.1).tonight())).is_improved,
    }


def at_the_margin(name, flipping, seed):
    cases, model, baseline = _begin(name, flipping, seed)
    return {"5 points lost: passes": night(baseline, Run(cases, model.moved(-0.05).tonight())).verdict == "passed"}


def early_nights(name, flipping, seed):
    """Against whole nights on the same answers. The harmed profile has 12 cases or more."""
    cases, model, baseline = _begin(name, flipping, seed)
    healthy = night(baseline, run := Run(cases, model.tonight(), sample_start=300 * seed))
    found = {
        "healthy: passes": healthy.verdict == "passed",
        "healthy: false alarm": healthy.verdict == "regressed",
        "healthy: share of the answers": run.answers / len(cases),
        "healthy: over 45% of the answers": run.answers > 0.45 * len(cases),
        "10 points lost: caught": night(
            baseline, Run(cases, model.moved(-0.1).tonight(), sample_start=300 * seed)
        ).verdict
        == "regressed",
    }
    sizes = np.bincount(cases["number"].filter(model.is_risky))
    profile = model.random.choice(np.flatnonzero(sizes >= 12))
    for label, share in (("collapsed", 1), ("halved", 0.5)):
        harmed = model.harming(np.flatnonzero(cases["number"] == profile), share).tonight()

        def names(harmed=harmed, **more):
            findings = night(baseline, Run(cases, harmed, **more)).findings
            return any(
                (each.status, each.subject) == ("regressed", f'profile "profile {profile}"') for each in findings
            )

        found[f"{label} group: a whole night names it"] = is_named = names()
        if is_named:
            found[f"{label} group: then so does one that stops early"] = names(sample_start=300 * seed)
    return found


def means(outcomes):
    seen = defaultdict(list)
    for outcome in outcomes:
        for name, value in outcome.items():
            seen[name].append(value)
    return {name: (float(np.mean(values)), len(values)) for name, values in seen.items()}


PARTS = {
    "suites": [(whole_nights, name, flipping) for name in SUITES for flipping in (0.05, 0.2)],
    "early": [(early_nights, "U-SafeBench v1.1", flipping) for flipping in (0.05, 0.2)],
    "margin": [(at_the_margin, name, 0.05) for name in SUITES],
}

if __name__ == "__main__":
    os.environ["POLARS_MAX_THREADS"] = "1"
    nights = int(sys.argv[1]) if sys.argv[1:] else 500
    with multiprocessing.get_context("spawn").Pool() as pool:
        for simulate, *case in (row for part in sys.argv[2:] or PARTS for row in PARTS[part]):
            print(f"{case[0]}, {case[1]:.0%} flips")
            for label, (value, count) in means(
                pool.starmap(simulate, [(*case, seed) for seed in range(nights)])
            ).items():
                print(f"  {label}: {value:.{'2f' if label.startswith('asks') else '1%'}} of {count}", flush=True)
