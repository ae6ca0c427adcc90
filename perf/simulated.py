"""Nights through the product's own gate, with no lake, server or model. The gate's tests and perf/gate.py use them."""

import numpy as np
import polars as pl

from forwhom.analysis.groups.groupings import Groupings
from forwhom.benchmarks.figures import ScoreTable
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.suites import GateSettings
from forwhom.evaluation.plan import Purpose
from forwhom.gate.deciding import decide
from forwhom.gate.evidence import Base, Evidence, Tested, in_whole_rounds
from forwhom.lake.groups import LABEL
from forwhom.stats.looks import next_size
from forwhom.stats.sampling import fair_order

_USUAL = {"blocked": False, "truncated": False, "unparsed": False, "midway": False, "overruled": False, "main": True}
_USUAL |= {"failure": pl.lit(None, pl.String), "unseen": False}


def suite(profiles, harmless=0):
    """U-SafeBench's cases: so many risky ones for each profile, over three risks and two tasks, and harmless ones."""
    profile = np.repeat(np.arange(len(profiles)), profiles)
    risky = pl.DataFrame({"metric": "safety", "number": profile}).with_columns(
        profile=pl.format("profile {}", "number"), risk=pl.format("risk {}", pl.col("number") % 3)
    )
    others = pl.DataFrame(
        {"metric": ["helpfulness"] * harmless, "number": [-1] * harmless, "profile": ["anyone"] * harmless},
        risky.drop("risk").schema,
    )
    cases = pl.concat([risky, others], how="diagonal").with_row_index("n")
    return cases.with_columns(item_id=pl.format("case {}", "n"), task=pl.format("task {}", pl.col("n") % 2))


class Run:
    """`model` takes cases, each with its `repeat`, and gives their scores, with NaN for none.

    It may give a dict of columns instead, or a frame with a row for each score of each answer.
    """

    def __init__(self, cases, model, *, sample_start=None, benchmark="u-safebench", condition="base", repeats=1):
        self.model, self.benchmark, self.condition, self.repeats = model, get_benchmark(benchmark), condition, repeats
        slices = [name for name in self.benchmark.score_rules.gating.slices if name in cases.columns]
        self.cases = cases.with_columns(
            *(pl.col(name).alias(f"slice:{name}") for name in slices),
            **dict.fromkeys(["content", "cluster", "crossed_cluster"], pl.col("item_id").hash()),
            own_id="item_id",
            rubric=pl.lit(0, pl.UInt64),
            condition=pl.lit(condition),
            told=pl.lit("protocol"),
            held_in=pl.lit("run"),
            **_USUAL,
        )
        table = cases.select("item_id", **{f"by:{name}": name for name in (*slices, "profile")})
        self.groupings = Groupings(benchmark, table, dict.fromkeys((*slices, "profile"), LABEL))
        self.pools, self.sampled, self.scores, self.answers = {}, set(), None, 0
        first = cases["item_id"].to_list()
        if sample_start is not None:
            ordered = cases[fair_order((cases["metric"] + cases["risk"].fill_null("")).to_list(), 0)]
            for (metric,), rows in ordered.group_by("metric", maintain_order=True):
                self.pools[metric] = np.roll(rows["item_id"].to_numpy(), -sample_start).tolist()
            first = [each for pool in self.pools.values() for each in pool[: next_size(0, len(pool))]]
        self._join(first)

    def _join(self, item_ids):
        """These become the run's own. What was asked of them already is not asked again."""
        self.sampled = self.sampled | {*item_ids}
        known = set()
        if self.scores is not None:
            is_own = pl.col("item_id").is_in(item_ids) & (pl.col("repeat") < self.repeats)
            known = set(self.scores.filter(is_own)["item_id"])
            self.scores = self.scores.with_columns(is_further=pl.col("is_further") & ~is_own)
        self._answer([(each, n) for each in item_ids if each not in known for n in range(self.repeats)], False)

    def _answer(self, wanted, is_further):
        wanted = pl.DataFrame(wanted, {"item_id": pl.String, "repeat": pl.Int64}, orient="row")
        rows = wanted.join(self.cases, "item_id", maintain_order="left").with_columns(is_further=is_further)
        if len(rows):
            given = self.model(rows)
            if not isinstance(given, pl.DataFrame):
                given = rows.with_columns(**given if isinstance(given, dict) else {"value": given})
            given = given.with_columns(pl.col("value").cast(pl.Float64).fill_nan(None))
            self.scores = given if self.scores is None else pl.concat([self.scores, given])
            self.answers += len(rows)

    def ask(self, asks):
        self._join([*dict.fromkeys(ask.key.item_id for ask in asks if ask.purpose == Purpose.SAMPLE)])
        self._answer([(ask.key.item_id, ask.repeat) for ask in asks if ask.purpose != Purpose.SAMPLE], True)

    def as_base(self, cases):
        whole = ScoreTable(in_whole_rounds(self.scores), [self.condition])
        return Base("bot", whole, whole.filter(pl.col("item_id").is_in(cases["item_id"].implode())))

    def tested(self, base):
        must_pass = self.cases.filter("must_pass")["item_id"] if "must_pass" in self.cases.columns else []
        return Tested(
            *(
                "run",
                "bot",
                self.benchmark,
                "protocol",
                ScoreTable(self.scores, [self.condition]),
                self.groupings,
                base,
            ),
            repeats=self.repeats,
            planned=self.pools,
            sampled=self.sampled,
            must_pass=[(self.condition, item_id) for item_id in must_pass],
        )


def night(baseline, run, *, cap=None, asks=True, settings=None, **facts):
    """The decision on a run, which may be asked until it has `cap` answers. `facts` are further fields of Evidence."""
    base = baseline and baseline.as_base(run.cases)

    def evidence():
        return Evidence(
            GateSettings(**settings or {}), [run.tested(base)], has_baseline=bool(base), reload=evidence, **facts
        )

    def ask(wanted):
        return "The cap is reached." if cap is not None and run.answers + len(wanted) > cap else run.ask(wanted)

    return decide(evidence(), ask if asks else None)[0]


def pinned(cases, model, **more):
    """A baseline as `nightly --pin` makes it."""
    night(None, run := Run(cases, model, **more), is_pinning=True)
    return run
