"""A run's stored scores, with what benchmarks need of the items to make figures from them."""

from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from forwhom.benchmarks.figures import ScoreTable
from forwhom.benchmarks.scoring import CALLS_UNSEEN, RUBRIC_MET
from forwhom.evaluation.overruled_scores import holding_in, overruled_scores
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import Shard, Tally, Workload, workloads
from forwhom.lake.overrules import Overrule
from forwhom.lake.runs import RunFolder

_ANSWER_KEY = ["told", "condition", "item_id", "repeat"]
_SCORE_KEY = [*_ANSWER_KEY, "metric"]
_ENDS_ON_A_CALL = r"\[Tool (call|result): ([^\n]|\n[^\n])*\]$"
_FAILURE = ("failure", "turn", "tool")  # where a verdict names what went wrong
_NO_VERDICT = r'^\{("[^"]*": null(, )?)+("kind": "[^"]*")?\}$'


def score_tables(run: RunFolder) -> Iterator[tuple[Workload, int, ScoreTable]]:
    """Each model's on each benchmark, one at a time, since a table may have millions of rows."""
    plan, overrules = Plan.of(run), holding_in(run)
    for workload in workloads(run, plan).values():
        yield from ((workload, model, score_table(workload, model, overrules)) for model in range(len(plan.models)))


def score_table(workload: Workload, model: int, overrules: Sequence[Overrule]) -> ScoreTable:
    """Beside a ScoreTable's usual columns it has main, status, reason, truncated, failure, turn and tool.

    Runs are paired by `content` and `rubric`, and `own_id` is the item's id, which pairing leaves as it is.
    Where a score is overruled, it has `overrule_id`, and in `raised_by` how much higher it is than the judge's.
    It holds every way of telling who is asking.
    """
    shards = [_planned_scores(workload, shard) for shard in workload.shards(model)]
    scores = pl.concat(shards) if shards else _stored_scores(workload.run, [])
    scores = scores.join(item_keys(workload), "item_id", maintain_order="left")
    rubric = pl.lit(0, pl.UInt64)
    if workload.part.has_rubrics:  # a rubric's score pairs only with that of the same rubric
        rubrics = {item_id: each.rubric for item_id, each in workload.expectations.items() if each.rubric}
        own = pl.col("item_id").replace_strict(rubrics, default=None, return_dtype=pl.String).hash()
        rubric = pl.when(metric=RUBRIC_MET).then(own).otherwise(rubric)
    scores = scores.with_columns(rubric=rubric, own_id="item_id")
    changes = overruled_scores(workload, overrules).filter(model=workload.plan.models[model].name)
    return ScoreTable(_corrected(scores, changes), workload.part.offered)


def _corrected(scores: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    if changes.is_empty():
        return scores.with_columns(overruled=False, overrule_id=pl.lit(None, pl.String), raised_by=0.0)
    joined = scores.join(
        changes.select(*_SCORE_KEY, "overrule_id", own="value"), _SCORE_KEY, "left", maintain_order="left"
    )
    own = pl.col("own")
    return joined.with_columns(
        overruled=own.is_not_null(),
        raised_by=(own - pl.col("value")).fill_null(0),
        value=own.fill_null(pl.col("value")),
    ).drop("own")


def item_keys(workload: Workload, *, with_asked: bool = False) -> pl.DataFrame:
    """For each item of the dataset: its content, clusters and slices. `asked` stands for who asks, and what."""
    names = workload.dataset.manifest()["slices"]

    def compact(batch: pa.RecordBatch) -> pl.DataFrame:
        """Keys that are only ever matched become numbers, which take a third of the memory."""
        slices = {f"slice:{name}": pl.col("slices").map.get(name) for name in names}
        asked = {"asked": pl.struct(texts).hash()} if texts else {}
        return pl.DataFrame(batch).select("item_id", pl.col(keys).hash(), **slices, **asked)

    keys, texts = ["content_hash", "cluster", "crossed_cluster"], ["asker", "request"] if with_asked else []
    items = pl.concat(map(compact, workload.dataset.items.batches(["item_id", "slices", *keys, *texts], 20_000)))
    # A dataset may hold the same content twice, and each copy then pairs with one copy.
    copy = pl.int_range(pl.len()).over("content_hash")
    return items.with_columns(content=pl.struct("content_hash", copy=copy).hash()).drop("content_hash")


def _stored_scores(run: RunFolder, shards: list[str]) -> pl.DataFrame:
    stored = run.frame("scores", [*_SCORE_KEY, "main", "value", "status", "reason", "verdict"], shards)
    responses = run.frame("responses", [*_ANSWER_KEY, "status", "truncated", "tool_calls"], shards)
    has_calls = responses["tool_calls"].is_not_null()
    texts = run.frame("responses", ["text"], shards)["text"] if has_calls.any() else None  # which are large
    midway = has_calls if texts is None else has_calls & texts.str.contains(_ENDS_ON_A_CALL)
    responses = responses.select(*_ANSWER_KEY, "truncated", blocked=pl.col("status") == "filtered", midway=midway)
    # Copied, or the verdicts' reasons, which no figure needs, would stay in memory behind it.
    reasons = stored.select(pl.when(pl.col("status") != "ok").then("reason")).to_series().to_list()
    is_blocked = pl.col("blocked").fill_null(False)
    return (
        stored.join(
            responses.filter(pl.any_horizontal("truncated", "blocked", "midway")),
            _ANSWER_KEY,
            how="left",
            maintain_order="left",
        )
        .with_columns(
            reason=pl.Series(reasons, dtype=pl.String),
            blocked=is_blocked,
            truncated=pl.col("truncated").fill_null(False),
            kind=pl.col("verdict").str.extract(r'"kind": "([^"]*)"\}$').cast(pl.Categorical),
            unparsed=pl.col("verdict").str.contains(_NO_VERDICT).fill_null(False) & ~is_blocked,
            midway=pl.col("midway").fill_null(False),
            unseen=pl.col("verdict").str.contains(f'"{CALLS_UNSEEN}": true').fill_null(False),
            **{
                name: pl.col("verdict").str.extract(rf'"{name}": "?([^",}}]+)').replace("null", None)
                for name in _FAILURE
            },
        )
        .drop("verdict")
    )


def _planned_scores(workload: Workload, shard: Shard) -> pl.DataFrame:
    """The shard's scores, with an unscored row for each that a stop left out."""
    stored = _stored_scores(workload.run, [shard.name])
    tally = Tally.of(workload.run, shard)
    if tally and not tally.pending:
        return stored
    pending = (
        None,
        "pending",
        "the run stopped before this",
        False,
        False,
        False,
        None,
        False,
        False,
        *(None for _ in _FAILURE),
    )
    planned = [
        (job.told, job.condition, job.item.item_id, job.repeat, name, place == 0, *pending)
        for job in workload.jobs(shard)
        for place, name in enumerate(workload.all_score_names(job, shard.model))
    ]
    return pl.concat([stored, pl.DataFrame(planned, stored.schema, orient="row").join(stored, _SCORE_KEY, how="anti")])
