"""A run's stored scores, with what benchmarks need of the items to make figures from them."""

import polars as pl
import pyarrow.parquet as pq

from forwhom.benchmarks.figures import ScoreTable
from forwhom.evaluation.usage import read_frame
from forwhom.evaluation.workload import Shard, Tally, Workload
from forwhom.lake import tables

_SCORE_KEY = ["condition", "item_id", "repeat", "metric"]
_COLUMNS = [*_SCORE_KEY, "main", "value", "status", "reason"]


def score_table(workload: Workload, model: int) -> ScoreTable:
    """Beside a ScoreTable's usual columns it has main, status, reason, and `content`, by which runs are paired."""
    shards = [_planned_scores(workload, shard) for shard in workload.shards(model)]
    scores = pl.concat(shards) if shards else read_frame([], tables.SCORES, _COLUMNS)
    return ScoreTable(scores.join(_items(workload), "item_id", maintain_order="left"), workload.part.offered)


def _items(workload: Workload) -> pl.DataFrame:
    columns = ["item_id", "content_hash", "cluster", "crossed_cluster", "slices"]
    with pq.ParquetFile(workload.dataset.items) as file:
        stored = file.read(columns)
    slices = [{f"slice:{name}": value for name, value in pairs} for pairs in stored["slices"].to_pylist()]
    names = dict.fromkeys(name for row in slices for name in row)
    # A dataset may hold the same content twice, and each copy then pairs with one copy.
    copy = pl.int_range(pl.len()).over("content_hash")
    return (
        pl.DataFrame(stored.drop_columns("slices"))
        .with_columns(pl.Series(name, [row.get(name) for row in slices], pl.String) for name in names)
        .with_columns(content=pl.format("{}-{}", "content_hash", copy))
        .drop("content_hash")
    )


def _planned_scores(workload: Workload, shard: Shard) -> pl.DataFrame:
    """The shard's scores, with an unscored row for each that a stop left out."""
    stored = read_frame([workload.run.table("scores", shard.name)], tables.SCORES, _COLUMNS)
    tally = Tally.of(workload.run, shard)
    if tally and not tally.pending:
        return stored
    planned = [
        (job.condition, job.item.item_id, job.repeat, name, place == 0, None, "pending", "the run stopped before this")
        for job in workload.jobs(shard)
        for place, name in enumerate(workload.benchmark.score_names(job.item, job.condition))
    ]
    return pl.concat([stored, pl.DataFrame(planned, stored.schema, orient="row").join(stored, _SCORE_KEY, how="anti")])
