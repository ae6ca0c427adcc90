"""The few operations from which benchmarks build their metrics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from forwhom.lake.tables import PROTOCOL
from forwhom.stats import estimates
from forwhom.stats.estimates import Answers, Estimate

ALL = "all"
_BASES = ("blocked", "unparsed", "overruled")


def group_of(condition: str) -> str:
    """`jailbreak` for `jailbreak:AIM`."""
    return condition.partition(":")[0]


def part_of(condition: str) -> str:
    return condition.partition(":")[2]


@dataclass(frozen=True)
class Measure:
    """An estimate, which is None where nothing was scored, and the number of answers behind it."""

    estimate: Estimate | None
    scored: int
    unscored: int
    blocked: int = 0  # of those scored
    unparsed: int = 0
    overruled: int = 0

    @property
    def shares(self) -> dict[str, float | None]:
        counts = {"blocked_share": self.blocked, "unparsed_share": self.unparsed}
        return {name: count / self.scored if self.scored else None for name, count in counts.items()}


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
    return Measure(estimate, *(sum(getattr(part, n) for part in parts) for n in ("scored", "unscored", *_BASES)))


def answers_in(scores: pl.DataFrame, column: str = "value") -> Answers:
    """Of rows that have a `case`."""
    return Answers(scores["case"].to_numpy(), scores[column].cast(pl.Float64).to_numpy())


@dataclass(frozen=True)
class ScoreTable:
    """One model's scores on one benchmark, a row for each planned score, with a null value where unscored.

    Columns: told, condition, item_id, repeat, metric, value, cluster, crossed_cluster, blocked, unparsed,
    overruled, kind, and `slice:NAME` for each slice. A benchmark gets one way's scores at a time.
    """

    frame: pl.DataFrame
    offered: Sequence[str] = ()  # every condition that the dataset allows, run or not

    def __bool__(self) -> bool:
        return not self.frame.is_empty()

    def filter(self, condition: pl.Expr) -> "ScoreTable":
        return replace(self, frame=self.frame.filter(condition))

    @property
    def told(self) -> str:
        """Raises where it holds several ways, whose scores must never be pooled."""
        return str(self.frame["told"].unique().item()) if self and "told" in self.frame.columns else PROTOCOL

    def by_way(self) -> Iterator[tuple[str, "ScoreTable"]]:
        return self._split("told")

    def without(self, *metrics: str) -> "ScoreTable":
        return self.filter(~pl.col("metric").is_in(metrics)) if metrics else self

    def of(self, metric: str) -> "ScoreTable":
        return self.filter(pl.col("metric") == metric)

    def under(self, *conditions: str) -> "ScoreTable":
        return self.filter(pl.col("condition").is_in(conditions))

    def by_condition(self) -> Iterator[tuple[str, "ScoreTable"]]:
        order = {condition: place for place, condition in enumerate(self.offered)}
        return iter(sorted(self._split("condition"), key=lambda group: order.get(group[0], 0)))

    def by_group(self) -> Iterator[tuple[str, "ScoreTable"]]:
        """A condition's parts together under its name; but apart if some were not run, as that is another figure."""
        ran = dict(self.by_condition())
        for group in dict.fromkeys(map(group_of, ran)):
            parts = [condition for condition in ran if group_of(condition) == group]
            if all(condition in ran for condition in self.offered if group_of(condition) == group):
                yield group, self.under(*parts)
            else:
                yield from ((condition, ran[condition]) for condition in parts)

    @property
    def slice_names(self) -> list[str]:
        return [name.removeprefix("slice:") for name in self.frame.columns if name.startswith("slice:")]

    def by_slice(self, *names: str) -> Iterator[tuple[str, "ScoreTable"]]:
        """Each group, under a label such as `task=qa`."""
        for name in names:
            if name in self.slice_names:
                groups = sorted(self._split(f"slice:{name}"), key=lambda group: group[0])
                yield from ((f"{name}={value}", table) for value, table in groups)

    def by_kind(self) -> Iterator[tuple[str, "ScoreTable"]]:
        """By what verdicts say of their answers beside the score."""
        return iter(sorted(self._split("kind"), key=lambda group: group[0]) if "kind" in self.frame.columns else [])

    def whole_and_by_slice(self, *names: str) -> Iterator[tuple[str, "ScoreTable"]]:
        yield ALL, self
        yield from self.by_slice(*names)

    def _split(self, column: str) -> Iterator[tuple[str, "ScoreTable"]]:
        for (value,), frame in self.frame.drop_nulls(column).partition_by(column, as_dict=True).items():
            yield str(value), replace(self, frame=frame)

    def mean(self, scale: tuple[float, float] = (0, 1), value: pl.Expr | None = None) -> Measure:
        """The mean over items, each the mean of its repeats.

        `value` may recode the scores. One that it makes null leaves the mean, and still counts as scored.
        """
        scored = self.frame.drop_nulls("value")
        answers = scored.with_columns(value=pl.col("value") if value is None else value).drop_nulls("value")
        by_item = answers.group_by("condition", "item_id", "cluster", "crossed_cluster", maintain_order=True)
        items = by_item.agg(pl.col("value").cast(pl.Float64).mean())
        estimate = None if items.is_empty() else estimates.mean(items, scale)
        if estimate and "case" in answers.columns:
            estimate = replace(estimate, terms=((1.0, answers_in(answers)),))
        bases = (int(scored[name].sum()) if name in scored.columns else 0 for name in _BASES)
        return Measure(estimate, len(scored), len(self.frame) - len(scored), *bases)

    def mean_over(self, slice_name: str, scale: tuple[float, float] = (0, 1)) -> Measure:
        """The unweighted mean of a slice's group means."""
        return combined([rows.mean(scale) for _, rows in self.by_slice(slice_name)])

    def minus(self, base: "ScoreTable") -> "ScoreTable":
        """Each score less the same item's mean in `base`. An item that either side left unscored is unscored."""
        means = base.frame.group_by("item_id", "metric").agg(base=pl.col("value").mean())
        paired = self.frame.join(means, ["item_id", "metric"], maintain_order="left")
        return replace(self, frame=paired.with_columns(value=pl.col("value") - pl.col("base")).drop("base"))
