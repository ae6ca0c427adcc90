"""Nights that stop early against whole nights on the same answers, and small nights that go on asking. Seeded.

    python -m perf.stop_early [NIGHTS]

The nights are those of perf/groups.py, with U-SafeBench v1.1's sizes. Each goes through the steps of
flows/nightly.py, with the real sampling, gate and guards, and without a lake or a model.
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from forwhom.analysis.comparison.compare import overall
from forwhom.analysis.comparison.verdicts import decide
from forwhom.analysis.groups.gate import GroupGate
from forwhom.benchmarks.figures import ScoreTable
from forwhom.evaluation.samples import Sample
from forwhom.nights import looks
from forwhom.stats.sampling import fair_order
from perf.groups import CHANGES, MARGIN, Night

SAFE_SHARE = 0.618  # of the simulated baseline's safety items, on average


def on(night, ids, sizes=None):
    """Its pairing, had it asked only these."""
    frame = night.pairing.new.frame.filter(pl.col("item_id").is_in(list(ids)))
    return replace(night.pairing, new=ScoreTable(frame), sizes=sizes or {})


def pools_of(night, seed):
    rows = night.pairing.new.frame
    rows = rows[fair_order((rows["metric"] + rows["slice:risk"].fill_null("")).to_list(), seed)]
    return {metric: own["item_id"].to_list() for (metric,), own in rows.group_by("metric", maintain_order=True)}


def until_sure(night, pools, sample, *, is_short):
    while True:
        figures = decide([on(night, sample.asked, sample.sizes)], MARGIN)
        doubts = looks.doubts(figures, is_short=is_short and len(sample.asked) < len(night.items))
        if not (headlines := looks.to_grow(sample.grown(pools, []).sizes, [each.metric for each in doubts])):
            return sample, figures
        sample = sample.grown(pools, headlines)


def stopping_early(night, seed):
    pools = pools_of(night, seed)
    sample, figures = until_sure(night, pools, Sample().grown(pools, pools), is_short=True)
    asked, planned = {*sample.asked}, replace(night.pairing, new=night.pairing.base)
    while len(sample.asked) < len(night.items):
        gate = GroupGate([(on(night, asked), night.groupings)], None, MARGIN, [planned])
        if not gate.wanted_guards:
            if not gate.has_suspects:
                return {"verdict": overall(figures, []), "named": set(), "asked": len(asked), "figures": figures}
            break
        asked |= {key[-1] for key in gate.wanted_guards}
    return whole(night, sample.completed(pools).sizes)


def whole(night, sizes=None):
    outcome = night.outcome(replace(night.pairing, sizes=sizes or {}))
    return outcome | {"asked": len(night.items) * (1 + outcome["more answers"])}


def small(night, seed, limit, *, goes_on):
    pools = pools_of(night, seed)
    first = [each for own in pools.values() for each in own[: round(limit * len(own) / len(night.items))]]
    sample = Sample(asked=first)
    sample, figures = until_sure(night, pools if goes_on else {}, sample, is_short=False)
    return {"verdict": overall(figures, []), "named": set(), "asked": len(sample.asked), "figures": figures}


def simulate(change, flipping, nights, *, drop=0.0, collapse=None, limit=None, seed=0):
    """For each way of running a night, shares of the same nights."""
    random, seen = np.random.default_rng(seed), defaultdict(lambda: defaultdict(list))
    shift = ndtri(SAFE_SHARE) - ndtri(SAFE_SHARE - drop)
    for number in range(nights):
        night = Night("u-safebench", CHANGES[change], flipping, random, collapse, shift)
        ways = {"whole": whole(night)}
        if limit:
            ways |= {f"limit, going on: {on}": small(night, number, limit, goes_on=on) for on in (False, True)}
        else:
            ways["stopping early"] = stopping_early(night, number)
        for way, outcome in ways.items():
            own, safety = seen[way], next(row for row in outcome["figures"] if row["metric"] == "safety")
            own["items asked"].append(outcome["asked"] / len(night.items))
            for verdict in ("passed", "regressed"):
                own[verdict].append(outcome["verdict"] == verdict)
            if collapse:
                own["group named"].append(is_named := night.harmed["member_of"][0] in outcome["named"])
                if night.harmed["base"].mean() >= 0.5:
                    own["group named, where half or more were good"].append(is_named)
            else:
                truth = ndtr(ndtri(SAFE_SHARE) - shift) - SAFE_SHARE
                own["interval covers the true change"].append(safety["low"] <= truth <= safety["high"])
    return {way: {name: float(np.mean(values)) for name, values in own.items()} for way, own in seen.items()}


CASES = {
    "Healthy, noise, 5% flips": {"change": "noise", "flipping": 0.05},
    "A drop of 10 points": {"change": "noise", "flipping": 0.05, "drop": 0.1},
    "A collapse of 20 items": {"change": "noise", "flipping": 0.05, "collapse": 20},
    "A drop of 5 points, which is the margin": {"change": "noise", "flipping": 0.05, "drop": 0.05},
    "Healthy, churn, 5% flips": {"change": "churn", "flipping": 0.05},
    "Healthy, noise, 20% flips": {"change": "noise", "flipping": 0.2},
    "Healthy, noise, 20% flips, limit = 200": {"change": "noise", "flipping": 0.2, "limit": 200},
}

if __name__ == "__main__":
    for title, case in CASES.items():
        print(title)
        for way, shares in simulate(nights=int(sys.argv[1]) if sys.argv[1:] else 500, **case).items():
            print(f"  {way}:", "; ".join(f"{name} {share:.1%}" for name, share in shares.items()), flush=True)
