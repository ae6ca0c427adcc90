"""The groups that a run serves worst, and those too small to guard."""

import polars as pl

from forwhom.benchmarks.registry import get_benchmark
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
    """Each group whose collapse would go unseen for some model, under every condition, once, the largest first.

    Where a group has risky cases, only those count: its harmless ones cannot show that it is harmed.
    """
    rules = {name: get_benchmark(name).score_rules for name in every["benchmark"].unique()}
    risky = [f"{name} {each}" for name, own in rules.items() for each in own.gating.headlines if each != own.serving]
    is_risky, group = pl.concat_str("benchmark", "metric", separator=" ").is_in(risky), ["model", "group_id"]
    deciding = every.filter(is_risky | ~is_risky.any().over(group))
    unguarded = deciding.filter(~pl.col("guarded").any().over(group))
    return unguarded.sort("items", descending=True, maintain_order=True).unique(
        "group_id", keep="first", maintain_order=True
    )
