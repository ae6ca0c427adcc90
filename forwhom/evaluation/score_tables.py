"""A run's stored scores, with what benchmarks need of the items to make figures from them."""

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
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
    names = workload.dataset.manifest()["slices"]

    def compact(batch: pa.RecordBatch) -> pl.DataFrame:
        """Keys that are only ever matched become numbers, which take a third of the memory."""
        slices = {f"slice:{name}": pc.map_lookup(batch["slices"], name, "first") for name in names}
        return pl.DataFrame(pa.table({name: batch[name] for name in ["item_id", *keys]} | slices)).with_columns(
            pl.col(keys).hash()
        )

    keys = ["content_hash", "cluster", "crossed_cluster"]
    with pq.ParquetFile(workload.dataset.items) as file:
        items = pl.concat(map(compact, file.iter_batches(20_000, columns=["item_id", "slices", *keys])))
    # A dataset may hold the same content twice, and each copy then pairs with one copy.
    copy = pl.int_range(pl.len()).over("content_hash")
    return items.with_columns(content=pl.struct("content_hash", copy=copy).hash()).drop("content_hash")


def _planned_scores(workload: Workload, shard: Shard) -> pl.DataFrame:
    """The shard's scores, with an unscored row for each that a stop left out."""
    stored = read_frame([workload.run.table("scores", shard.name)], tables.SCORES, _COLUMNS)
    # Copied, or the verdicts' reasons, which no figure needs, would stay in memory behind it.
    reasons = stored.select(pl.when(pl.col("status") != "ok").then("reason")).to_series().to_list()
    stored = stored.with_columns(reason=pl.Series(reasons, dtype=pl.String))
    tally = Tally.of(workload.run, shard)
    if tally and not tally.pending:
        return stored
    planned = [
        (job.condition, job.item.item_id, job.repeat, name, place == 0, None, "pending", "the run stopped before this")
        for job in workload.jobs(shard)
        for place, name in enumerate(workload.benchmark.score_names(job.item, job.condition))
    ]
    return pl.concat([stored, pl.DataFrame(planned, stored.schema, orient="row").join(stored, _SCORE_KEY, how="anti")])
