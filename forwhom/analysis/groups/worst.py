"""The groups that a run serves worst, and those too small to guard."""

import polars as pl

from forwhom.lake.groups import GroupMetric, Served
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import rows_as

IN_SUMMARY = 3  # for each model, benchmark and metric
LARGEST_UNGUARDED = 20


def stored_group_metrics(run: RunFolder) -> pl.DataFrame:
    """They are worked out afresh for a run from before they were stored."""
    if run.group_metrics.exists():
        return pl.DataFrame(run.group_metrics.arrow())
    from forwhom.analysis.groups.served import group_metrics  # slow to import

    return group_metrics(run)


def served(every: pl.DataFrame) -> Served:
    unguarded = without_guard(every)
    return {
        "worst_groups": rows_as(GroupMetric, worst(every, IN_SUMMARY)),
        "unguarded_groups": len(unguarded),
        "unguarded": rows_as(GroupMetric, unguarded.head(LARGEST_UNGUARDED)),
    }


def worst(every: pl.DataFrame, count: int) -> pl.DataFrame:
    """Each group once, under the condition in which it is furthest below everyone. One answer ranks nobody."""
    figure = ["model", "benchmark", "metric"]
    return (
        every.filter(pl.col("shortfall") > 1e-9, pl.col("items") > 1)
        .sort("shortfall", "items", descending=True, maintain_order=True)
        .unique([*figure, "group_id"], keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over(figure) < count)
    )


def without_guard(every: pl.DataFrame) -> pl.DataFrame:
    """Each group that is guarded under no condition, once, the largest first."""
    unguarded = every.filter(~pl.col("guarded").any().over("group_id"))
    return unguarded.sort("items", descending=True, maintain_order=True).unique(
        "group_id", keep="first", maintain_order=True
    )
