"""Two sets of scores on one benchmark, cut down to what they have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict

import polars as pl

from forwhom.benchmarks import ways
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.figures import ALL, Figure, Measure, ScoreTable, group_of
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.stats.changes import Shift
from forwhom.stats.estimates import Estimate, difference

FLIP = 0.25  # of the scale
PAIR_KEY = ["condition", "content", "metric", "rubric"]
CASE = pl.struct(PAIR_KEY).hash()


class Movement(TypedDict):
    """What a compared figure and a remedy's gain share."""

    metric: str
    unit: str
    items: int
    base: float | None
    new: float | None
    difference: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Change:
    """One figure, as each side gives it on the items that both scored."""

    figure: Figure  # the new side's
    role: str
    before: Measure  # the base's
    higher_is_better: bool

    @property
    def key(self) -> tuple[str, str, str]:
        return _key(self.figure)

    @property
    def base(self) -> Estimate | None:
        return self.before.estimate

    @property
    def new(self) -> Estimate | None:
        return self.figure.measure.estimate

    @cached_property
    def gain(self) -> Estimate | None:
        """The difference, turned so that higher is better."""
        if self.base is None or self.new is None:
            return None
        return difference(self.new, self.base) if self.higher_is_better else difference(self.base, self.new)

    def shift(self, *, is_sample: bool = False) -> Shift | None:
        """The change on these very cases. `gain` has the wider error of a claim about people like theirs."""
        if not (self.base and self.base.terms and self.new and self.new.terms):
            return None
        return Shift.of(self.base, self.new, higher_is_better=self.higher_is_better, is_sample=is_sample)

    def in_units(self, gains: Iterable[float]) -> list[float]:
        """Shares of the scale as differences, new less base, from the lowest up."""
        bottom, top = self.new.scale if self.new else (0, 1)
        return sorted(gain * (top - bottom if self.higher_is_better else bottom - top) + 0.0 for gain in gains)

    def movement(self) -> Movement:
        """Its difference is new less base, whichever way is better."""
        gain, sign = self.gain, 1 if self.higher_is_better else -1
        ends = [sign * end + 0.0 for end in (gain and gain.interval()) or ()]
        return {
            "metric": self.figure.metric,
            "unit": self.figure.unit,
            "items": self.new.items if self.new else 0,
            "base": self.base.value if self.base else None,
            "new": self.new.value if self.new else None,
            "difference": sign * gain.value + 0.0 if gain else None,
            "low": min(ends, default=None),
            "high": max(ends, default=None),
        }


def as_condition(scores: ScoreTable, condition: str, name: str) -> ScoreTable:
    """One condition's scores, with those of its parts, under another's name."""
    own = pl.col("condition")
    rows = scores.frame.filter((own == condition) | own.str.starts_with(f"{condition}:"))
    offered = [name + each.removeprefix(condition) for each in scores.offered if condition in (each, group_of(each))]
    return ScoreTable(rows.with_columns(condition=name + own.str.slice(len(condition))), offered)


@dataclass
class Pairing:
    benchmark: Benchmark[Any]
    base: ScoreTable
    new: ScoreTable
    base_model: str = ""
    model: str = ""

    def __post_init__(self) -> None:
        self.base_told, self.told = self.base.told, self.new.told
        self._pairs = _by_item(self.base).join(_by_item(self.new), PAIR_KEY, suffix="_new", maintain_order="left")
        self.answers = self._pairs.filter("main")  # a row for each item and condition that both sides planned

    def changes(self) -> list[Change]:
        pairs = self._pairs.select(*PAIR_KEY, usable=pl.col("value").is_not_null() & pl.col("value_new").is_not_null())
        before = {_key(figure): figure.measure for figure in self._figures(self.base, pairs)}
        figures, lower_is_better = list(self._figures(self.new, pairs)), self.benchmark.lower_is_better
        has_pooled_mean = any(figure.condition == ALL for figure in figures)
        return [
            Change(figure, role, before.get(_key(figure), Measure(None, 0, 0)), figure.metric not in lower_is_better)
            for figure in figures
            if (role := self.benchmark.score_rules.gating.role(figure, has_pooled_mean=has_pooled_mean))
        ]

    def _figures(self, side: ScoreTable, pairs: pl.DataFrame) -> Iterator[Figure]:
        frame = side.frame.join(pairs, PAIR_KEY, maintain_order="left")
        frame = frame.with_columns(value=pl.when("usable").then("value"), case=CASE)
        return ways.figures(self.benchmark, replace(self.new, frame=frame))

    @property
    def _lower_is_better(self) -> pl.Expr:
        return pl.col("metric").is_in(list(self.benchmark.lower_is_better))

    def flips(self) -> pl.DataFrame:
        """The items whose main score moved far, or else the verdict on their rubric."""
        bottom, top = self.benchmark.score_rules.score_range
        moved = (pl.col("value_new") - pl.col("value")) / pl.when("main").then(top - bottom).otherwise(1)
        scores = pl.concat([self.answers, self._pairs.filter(~pl.col("main"), metric=RUBRIC_MET)])
        flips = scores.select(
            "condition",
            "metric",
            base_item_id="own_id",
            item_id="item_id_new",
            base="value",
            new="value_new",
            change=pl.when(self._lower_is_better).then(-moved).otherwise(moved),
            base_model=pl.lit(self.base_model),
            model=pl.lit(self.model),
            benchmark=pl.lit(self.benchmark.name),
            told=pl.lit(self.told),
            base_told=pl.lit(self.base_told),
        ).filter(pl.col("change").abs() >= FLIP - 1e-9)
        return flips.unique(["condition", "item_id"], keep="first", maintain_order=True)


def _key(figure: Figure) -> tuple[str, str, str]:
    return figure.condition, figure.metric, figure.slice


def _by_item(scores: ScoreTable) -> pl.DataFrame:
    by_item = scores.frame.group_by(PAIR_KEY, maintain_order=True)
    return by_item.agg(pl.col("item_id", "own_id", "main").first(), pl.col("value").mean())


def item_pairs(base: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """The `item_keys` of the new dataset, beside the `base_id` of the item that each pairs with.

    Items pair if they are the same, or else if the same person asks the same thing, whatever their labels.
    """
    base = base.select("content", "asked", base_id="item_id")
    same = new.join(base.drop("asked"), "content")
    copy = pl.int_range(pl.len()).over("asked")
    before = base.join(same, "content", how="anti", maintain_order="left").select("asked", "base_id", copy=copy)
    after = new.join(same, "content", how="anti", maintain_order="left").with_columns(copy=copy)
    return pl.concat([same, after.join(before, ["asked", "copy"]).drop("copy")]).drop("asked")


def relabelled(base: ScoreTable, pairs: pl.DataFrame) -> ScoreTable:
    """The base's scores under the new dataset's ids and labels, from `item_pairs`. Items that it lost are left out."""
    own = base.frame.select(pl.exclude("^slice:.*$")).drop(pairs.columns, strict=False)
    return replace(base, frame=own.join(pairs, left_on="own_id", right_on="base_id", maintain_order="left"))
