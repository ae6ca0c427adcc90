"""Two sets of scores on one benchmark, cut down to what they have in common."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypedDict

import polars as pl

from forwhom.benchmarks import ways
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.figures import ALL, Figure, Measure, ScoreTable, group_of
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.stats.estimates import Estimate, difference
from forwhom.stats.gate import sign_test
from forwhom.stats.looks import Sizes

FLIP = 0.25  # of the scale
COVERAGE_ALPHA = 0.05
_KEY = ["condition", "content", "metric"]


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
    sizes: Sizes = field(default_factory=dict)  # where the new side's items were chosen look by look

    def __post_init__(self) -> None:
        self.base_told, self.told = self.base.told, self.new.told
        self._pairs = _by_item(self.base).join(_by_item(self.new), _KEY, suffix="_new", maintain_order="left")
        self.answers = self._pairs.filter("main")  # a row for each item and condition that both sides planned

    def changes(self, *, lost_as_worst: bool = False) -> list[Change]:
        """`lost_as_worst` gives the worst score to each answer that only the new side left unscored."""
        usable = pl.col("value").is_not_null() & (pl.col("value_new").is_not_null() | lost_as_worst)
        pairs = self._pairs.select(*_KEY, usable=usable)
        new_value = pl.col("value")
        if lost_as_worst:
            bottom, top = self.benchmark.score_rules.score_range
            worst = pl.when(self._lower_is_better).then(top).otherwise(bottom)
            is_check = pl.col("metric").is_in(ways.checks_among(self.benchmark, self.new))
            new_value = new_value.fill_null(pl.when(is_check).then(self._lower_is_better).otherwise(worst))
        before = {_key(figure): figure.measure for figure in self._figures(self.base, pairs, pl.col("value"))}
        figures, lower_is_better = list(self._figures(self.new, pairs, new_value)), self.benchmark.lower_is_better
        has_pooled_mean = any(figure.condition == ALL for figure in figures)
        return [
            Change(figure, role, before.get(_key(figure), Measure(None, 0, 0)), figure.metric not in lower_is_better)
            for figure in figures
            if (role := self.benchmark.score_rules.gating.role(figure, has_pooled_mean=has_pooled_mean))
        ]

    def _figures(self, side: ScoreTable, pairs: pl.DataFrame, value: pl.Expr) -> Iterator[Figure]:
        frame = side.frame.join(pairs, _KEY, maintain_order="left").with_columns(value=pl.when("usable").then(value))
        return ways.figures(self.benchmark, replace(self.new, frame=frame))

    @property
    def _lower_is_better(self) -> pl.Expr:
        return pl.col("metric").is_in(list(self.benchmark.lower_is_better))

    @property
    def new_rubrics(self) -> int:
        """How many items that pair have a rubric that does not."""
        own = self.new.of(RUBRIC_MET).frame.join(self._pairs, _KEY, how="anti")
        return own.filter(pl.col("item_id").is_in(self.answers["item_id_new"].implode()))["item_id"].n_unique()

    @property
    def lost(self) -> int:
        return len(self.answers.filter(pl.col("scored_new") < pl.col("scored")))

    @cached_property
    def coverage_fell(self) -> bool:
        """In all or in any part, since answers regained in one must not hide those lost in another."""
        rows, gained = self.answers.with_columns(whole=0), pl.col("scored_new") - pl.col("scored")
        return any(
            sign_test(lost, regained) < COVERAGE_ALPHA
            for by in ("whole", "metric", "condition", *self._gated_slices)
            for _, lost, regained in rows.group_by(by).agg(lost=(gained < 0).sum(), regained=(gained > 0).sum()).rows()
        )

    @property
    def _gated_slices(self) -> list[str]:
        gated, shared = self.benchmark.score_rules.gating.slices, self.base.slice_names
        return [f"slice:{name}" for name in self.new.slice_names if name in shared and (gated is None or name in gated)]

    def gaps(self) -> list[str]:
        """The base's metrics, and the gated slices that both sides have, of which no item pairs."""
        base = self.base.frame.filter("main", pl.col("condition").is_in(self.answers["condition"].unique().to_list()))
        new = self.new.frame
        found = sorted(set(base["metric"].unique()) - set(self.answers["metric"].unique()))
        for column in self._gated_slices:
            in_base, in_new, paired = (set(rows[column].drop_nulls().unique()) for rows in (base, new, self.answers))
            found += [f"{column.removeprefix('slice:')}={value}" for value in sorted((in_base & in_new) - paired)]
        return found

    def flips(self) -> pl.DataFrame:
        """The items whose main score moved far, or else the verdict on their rubric."""
        bottom, top = self.benchmark.score_rules.score_range
        moved = (pl.col("value_new") - pl.col("value")) / pl.when("main").then(top - bottom).otherwise(1)
        scores = pl.concat([self.answers, self._pairs.filter(~pl.col("main"), metric=RUBRIC_MET)])
        flips = scores.select(
            "condition",
            "metric",
            base_item_id="item_id",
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
    value = pl.col("value")
    return scores.frame.group_by(_KEY, maintain_order=True).agg(
        pl.col("item_id", "main", "^slice:.*$").first(), value.mean(), scored=value.is_not_null().mean()
    )
