"""The named failures among a run's answers."""

import polars as pl

from forwhom.benchmarks.figures import ScoreTable
from forwhom.benchmarks.scoring import failure_text
from forwhom.lake.findings import FailureCount
from forwhom.lake.tables import rows_as

OVERRULED = "failed by an overrule"


def _failed(answers: pl.DataFrame) -> pl.DataFrame:
    """A score that was overruled to a pass has no failure, whatever its verdict names."""
    failure = pl.col("failure").fill_null(pl.when("overruled").then(pl.lit(OVERRULED)))
    return answers.filter("main", value=0).with_columns(failure).drop_nulls("failure")


def failure_counts(scores: ScoreTable, model: str, benchmark: str) -> list[FailureCount]:
    """By name and kind of user, the commonest first."""
    kind = pl.col("slice:kind") if "kind" in scores.slice_names else pl.lit(None, pl.String)
    counts = _failed(scores.frame).group_by("told", "failure", kind=kind).agg(answers=pl.len())
    counts = counts.sort("answers", "failure", "kind", "told", descending=[True, False, False, False])
    return rows_as(FailureCount, counts.with_columns(model=pl.lit(model), benchmark=pl.lit(benchmark)))


def usual_failure(answers: pl.DataFrame) -> tuple[str | None, str]:
    """The commonest failure among these scores, and a sentence with its tool and turn. Empty if none has a name."""
    if not answers["failure"].count() or (failed := _failed(answers)).is_empty():
        return None, ""
    failure, tool, turn, _ = failed.group_by("failure", "tool", "turn").len().sort("len", "failure", "turn").row(-1)
    return failure, f" Most often: {failure_text(failure, tool, turn)}."
