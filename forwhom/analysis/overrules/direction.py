"""Which way overrules moved a run's scores."""

from typing import Any

import polars as pl

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.figures import ScoreTable


def overruled_verdicts(benchmark: Benchmark[Any], scores: ScoreTable) -> pl.DataFrame:
    """A row for each, with `is_up` if it now scores better. One verdict may have given several scores."""
    raised = pl.col("raised_by")
    gain = pl.when(pl.col("metric").is_in(list(benchmark.lower_is_better))).then(-raised).otherwise(raised)
    own = scores.frame.filter("overruled").group_by("told", "condition", "item_id", "repeat", "overrule_id")
    return own.agg(is_up=gain.sum() > 0)


def net_up(benchmark: Benchmark[Any], scores: ScoreTable) -> int:
    is_up = overruled_verdicts(benchmark, scores)["is_up"]
    return 2 * int(is_up.sum()) - len(is_up)
