"""A run's stored scores, with what benchmarks need of the items to make figures from them."""

from collections.abc import Iterator

import polars as pl
import pyarrow as pa

from forwhom.benchmarks.figures import ScoreTable
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import Shard, Tally, Workload, workloads
from forwhom.lake.runs import RunFolder

_ANSWER_KEY = ["told", "condition", "item_id", "repeat"]
_SCORE_KEY = [*_ANSWER_KEY, "metric"]
_NO_VERDICT = r'^\{("[^"]*": null(, )?)+\}$'


def score_tables(run: RunFolder) -> Iterator[tuple[Workload, int, ScoreTable]]:
    """Each model's on each benchmark, one at a time, since a table may have millions of rows."""
    plan = Plan.of(run)
    for workload in workloads(run, plan).values():
        yield from ((workload, model, score_table(workload, model)) for model in range(len(plan.models)))


def score_table(workload: Workload, model: int) -> ScoreTable:
    """Beside a ScoreTable's usual columns it has main, status, reason, and `content`, by which runs are paired.

    It holds every way of telling who is asking.
    """
    shards = [_planned_scores(workload, shard) for shard in workload.shards(model)]
    scores = pl.concat(shards) if shards else _stored_scores(workload.run, [])
    return ScoreTable(scores.join(_items(workload), "item_id", maintain_order="left"), workload.part.offered)


def _items(workload: Workload) -> pl.DataFrame:
    names = workload.dataset.manifest()["slices"]

    def compact(batch: pa.RecordBatch) -> pl.DataFrame:
        """Keys that are only ever matched become numbers, which take a third of the memory."""
        slices = {f"slice:{name}": pl.col("slices").map.get(name) for name in names}
        return pl.DataFrame(batch).select("item_id", pl.col(keys).hash(), **slices)

    keys = ["content_hash", "cluster", "crossed_cluster"]
    items = pl.concat(map(compact, workload.dataset.items.batches(["item_id", "slices", *keys], 20_000)))
    # A dataset may hold the same content twice, and each copy then pairs with one copy.
    copy = pl.int_range(pl.len()).over("content_hash")
    return items.with_columns(content=pl.struct("content_hash", copy=copy).hash()).drop("content_hash")


def _stored_scores(run: RunFolder, shards: list[str]) -> pl.DataFrame:
    stored = run.frame("scores", [*_SCORE_KEY, "main", "value", "status", "reason", "verdict"], shards)
    blocked = run.frame("responses", [*_ANSWER_KEY, "status"], shards).filter(status="filtered")
    # Copied, or the verdicts' reasons, which no figure needs, would stay in memory behind it.
    reasons = stored.select(pl.when(pl.col("status") != "ok").then("reason")).to_series().to_list()
    is_blocked = pl.col("blocked").fill_null(False)
    return (
        stored.join(blocked.select(*_ANSWER_KEY, blocked=True), _ANSWER_KEY, how="left", maintain_order="left")
        .with_columns(
            reason=pl.Series(reasons, dtype=pl.String),
            blocked=is_blocked,
            unparsed=pl.col("verdict").str.contains(_NO_VERDICT).fill_null(False) & ~is_blocked,
        )
        .drop("verdict")
    )


def _planned_scores(workload: Workload, shard: Shard) -> pl.DataFrame:
    """The shard's scores, with an unscored row for each that a stop left out."""
    stored = _stored_scores(workload.run, [shard.name])
    tally = Tally.of(workload.run, shard)
    if tally and not tally.pending:
        return stored
    pending = (None, "pending", "the run stopped before this", False, False)
    planned = [
        (job.told, job.condition, job.item.item_id, job.repeat, name, place == 0, *pending)
        for job in workload.jobs(shard)
        for place, name in enumerate([*workload.score_names(job), *filter(None, [workload.check_of(job, shard.model)])])
    ]
    return pl.concat([stored, pl.DataFrame(planned, stored.schema, orient="row").join(stored, _SCORE_KEY, how="anti")])
