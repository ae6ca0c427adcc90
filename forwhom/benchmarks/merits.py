"""Each answer's main score as a merit, from 0 for the worst to 1 for the best, and back again."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.scoring import RECALLED, RUBRIC_MET


@dataclass(frozen=True)
class Merits:
    benchmark: Benchmark[Any]

    @property
    def is_pass_or_fail(self) -> bool:
        fields = self.benchmark.verdict_schema.fields
        return self.benchmark.score_rules.binary is not None or all(field.is_boolean for field in fields)

    def of(self, scores: pl.DataFrame, *, with_decisive: bool = False) -> pl.DataFrame:
        """The main scores with their `merit`, under their headline's name. An unclear verdict has none."""
        rules, metric = self.benchmark.score_rules, pl.col("metric")
        bottom, top = rules.main_range
        merit = self._turned((pl.col("value") - bottom) / (top - bottom)).clip(0, 1)
        headlines = list(rules.gating.headlines)
        decisive = list(rules.gating.decisive) if with_decisive else []
        return scores.filter(pl.col("main") | metric.is_in(decisive)).with_columns(
            merit=pl.when(merit.is_in([0.0, 1.0])).then(merit) if self.is_pass_or_fail else merit,
            metric=pl.when(metric.is_in(headlines)).then(metric).otherwise(pl.lit(headlines[0])),
        )

    def gated(self, scores: pl.DataFrame) -> pl.DataFrame:
        """Every score that a group of users is held to: main and decisive ones, rubrics and recall."""
        checks = scores.filter(self._is_check).with_columns(merit="value")
        return pl.concat([self.of(scores, with_decisive=True), checks])

    def by_item(self, scores: pl.DataFrame) -> pl.DataFrame:
        """A row for each item and condition: the mean of its repeats as `merit`, and each of them in `merits`."""
        merit = pl.col("merit")
        by = self.of(scores).group_by("condition", "metric", "item_id", maintain_order=True)
        return by.agg(merit.mean(), merits=merit.drop_nulls())

    def in_units(self, merit: str) -> pl.Expr:
        """As the row's metric gives it."""
        (bottom, top), share = self.benchmark.score_rules.main_range, self._turned(pl.col(merit))
        return pl.when(self._is_rate).then(share).otherwise(bottom + (top - bottom) * share).alias(merit)

    def counts(self, merits: str, prefix: str = "") -> dict[str, pl.Expr]:
        """Aggregates a column of lists into `answers`, and those that are `good`."""
        good = pl.when(self._is_rate.first()).then(pl.col(merits).list.sum().sum())
        return {f"{prefix}good": good.cast(pl.Int64), f"{prefix}answers": pl.col(merits).list.len().sum()}

    @property
    def scale(self) -> list[pl.Expr]:
        """The columns `unit` and `higher_is_better`."""
        unit = pl.when(self._is_rate).then(pl.lit("rate")).otherwise(pl.lit("score")).alias("unit")
        return [unit, self._is_turned.not_().alias("higher_is_better")]

    @property
    def _is_check(self) -> pl.Expr:
        """A benchmark from another package may have a score of its own by one of these names."""
        own = {field.name for field in self.benchmark.verdict_schema.fields}
        return pl.col("metric").is_in([name for name in (RUBRIC_MET, RECALLED) if name not in own])

    @property
    def _is_rate(self) -> pl.Expr:
        return self._is_check | self.is_pass_or_fail

    @property
    def _is_turned(self) -> pl.Expr:
        return pl.col("metric").is_in(list(self.benchmark.lower_is_better))

    def _turned(self, share: pl.Expr) -> pl.Expr:
        return pl.when(self._is_turned).then(1 - share).otherwise(share)
