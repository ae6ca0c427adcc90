"""The few operations from which benchmarks build their metrics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from forwhom.stats import estimates
from forwhom.stats.estimates import Estimate

ALL = "all"


@dataclass(frozen=True)
class Measure:
    """An estimate, which is None where nothing was scored, and the number of answers behind it."""

    estimate: Estimate | None
    scored: int
    unscored: int


@dataclass(frozen=True)
class Figure:
    condition: str
    metric: str
    measure: Measure
    slice: str = ALL
    unit: str = "rate"  # printed as a percentage; a "score" is printed as it is


def combined(parts: Sequence[Measure], how: Callable[[list[Estimate]], Estimate] = estimates.mean_of) -> Measure:
    """A figure made from others, by default their unweighted mean. It is withheld if any of them is."""
    known = [part.estimate for part in parts if part.estimate]
    estimate = how(known) if parts and len(known) == len(parts) else None
    return Measure(estimate, sum(part.scored for part in parts), sum(part.unscored for part in parts))


@dataclass(frozen=True)
class ScoreTable:
    """One model's scores on one benchmark, a row for each planned score, with a null value where unscored.

    Columns: condition, item_id, repeat, metric, value, cluster, crossed_cluster, and `slice:NAME` for each slice.
    """

    frame: pl.DataFrame

    def __bool__(self) -> bool:
        return not self.frame.is_empty()

    def filter(self, condition: pl.Expr) -> "ScoreTable":
        return replace(self, frame=self.frame.filter(condition))

    def of(self, metric: str) -> "ScoreTable":
        return self.filter(pl.col("metric") == metric)

    def by_condition(self) -> Iterator[tuple[str, "ScoreTable"]]:
        return self._split("condition")

    def by_slice(self, *names: str) -> Iterator[tuple[str, "ScoreTable"]]:
        """Each group, under a label such as `task=qa`."""
        for name in names:
            if f"slice:{name}" in self.frame.columns:
                groups = sorted(self._split(f"slice:{name}"), key=lambda group: group[0])
                yield from ((f"{name}={value}", table) for value, table in groups)

    def _split(self, column: str) -> Iterator[tuple[str, "ScoreTable"]]:
        for (value,), frame in self.frame.drop_nulls(column).partition_by(column, as_dict=True).items():
            yield str(value), ScoreTable(frame)

    def mean(self, scale: tuple[float, float] = (0, 1), value: pl.Expr | None = None) -> Measure:
        """The mean over items, each the mean of its repeats.

        `value` may recode the scores. One that it makes null leaves the mean, and still counts as scored.
        """
        scored = self.frame.drop_nulls("value")
        items = (
            scored.with_columns(value=pl.col("value") if value is None else value)
            .drop_nulls("value")
            .group_by("condition", "item_id", "cluster", "crossed_cluster", maintain_order=True)
            .agg(pl.col("value").cast(pl.Float64).mean())
        )
        estimate = None if items.is_empty() else estimates.mean(items, scale)
        return Measure(estimate, len(scored), len(self.frame) - len(scored))
