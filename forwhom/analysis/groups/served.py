"""How well one run serves each group, with no baseline."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from forwhom.analysis.groups.groupings import KEY, Groupings
from forwhom.benchmarks.figures import ScoreTable
from forwhom.benchmarks.merits import Merits
from forwhom.benchmarks.registry import get_benchmark
from forwhom.evaluation.score_tables import score_tables
from forwhom.evaluation.workload import Workload
from forwhom.lake.groups import GROUP_METRICS
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import arrow_schema
from forwhom.stats import groups as stats


def group_metrics(run: RunFolder) -> pl.DataFrame:
    """Rows of `GroupMetric`."""
    return with_guards([part for each in score_tables(run) for part in scores_by_group(*each)])


def scores_by_group(workload: Workload, model: int, scores: ScoreTable) -> Iterator[pl.DataFrame]:
    return group_scores(workload.run.run_id, workload.plan.models[model].name, Groupings.of(workload.dataset), scores)


def group_scores(
    run_id: str, model: str, groupings: Groupings, scores: ScoreTable, chosen: Sequence[str] | None = None
) -> Iterator[pl.DataFrame]:
    """A frame for each way and grouping, for `with_guards`."""
    merits, labels = Merits(get_benchmark(groupings.benchmark)), {"run_id": pl.lit(run_id), "model": pl.lit(model)}
    for way, own in scores.by_way():
        answers = merits.by_item(own.frame).drop_nulls("merit")
        for name in groupings.names(chosen):
            if len(tallies := _tallies(groupings.grouped(answers, name), merits)):
                yield groupings.described(_estimated(tallies, merits), name).with_columns(**labels, told=pl.lit(way))


def with_guards(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Whether a group is guarded depends on how many the whole run has."""
    schema = pl.Schema(arrow_schema(GROUP_METRICS))
    if not parts:
        return schema.to_frame()
    every = pl.concat(parts)
    is_large = every["items"] >= stats.FEWEST_ITEMS
    own, everyones = (every[name].cast(pl.Float64).to_numpy() for name in ("room", "everyones_room"))
    is_seen = stats.shows_a_collapse(own, everyones, np.zeros_like(own), int(is_large.sum()))
    guarded = is_large & pl.Series(is_seen) & every["can_fall"]
    return every.with_columns(guarded=guarded).select(pl.col(name).cast(kind) for name, kind in schema.items())


def _tallies(grouped: pl.DataFrame, merits: Merits) -> pl.DataFrame:
    """A group that holds everyone says nothing of its own, and is left out."""
    merit = pl.col("merit")
    room = (merit > stats.DROP).sum()
    whole = grouped.group_by(KEY[:2]).agg(overall=merit.mean(), everyone=pl.len(), everyones_room=room)
    return (
        grouped.drop_nulls("group")
        .group_by(KEY, maintain_order=True)
        .agg(items=pl.len(), value=merit.mean(), variance=merit.var(ddof=0), room=room, **merits.counts("merits"))
        .join(whole, KEY[:2], maintain_order="left")
        .filter(pl.col("items") < pl.col("everyone"))
    )


def _estimated(tallies: pl.DataFrame, merits: Merits) -> pl.DataFrame:
    def estimated(groups: pl.DataFrame) -> pl.DataFrame:
        items, means, variances = (groups[name].cast(pl.Float64).to_numpy() for name in ("items", "value", "variance"))
        overall = float(groups["overall"][0])
        estimate, (low, high) = (
            stats.shrunken(items, means, variances, overall),
            stats.intervals(items, means, variances),
        )
        return groups.with_columns(estimate=estimate, low=np.minimum(low, estimate), high=np.maximum(high, estimate))

    ends = merits.in_units("low"), merits.in_units("high")
    return pl.concat(map(estimated, tallies.partition_by(KEY[:2]))).with_columns(
        *map(merits.in_units, ["value", "estimate", "overall"]),
        *merits.scale,
        low=pl.min_horizontal(ends),
        high=pl.max_horizontal(ends),
        shortfall=pl.col("overall") - pl.col("estimate"),
        can_fall=pl.col("value") > stats.DROP,
    )
