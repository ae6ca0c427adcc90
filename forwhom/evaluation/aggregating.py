"""From a run's stored scores to its metrics, its totals and its final status."""

from collections import Counter, defaultdict

import polars as pl

from forwhom.benchmarks.figures import ALL, Figure, ScoreTable, group_of
from forwhom.evaluation.plan import STARTER, Plan
from forwhom.evaluation.usage import read_frame, totals
from forwhom.evaluation.workload import Shard, Tally, Workload, workloads
from forwhom.lake import tables
from forwhom.lake.files import Row, now, read_rows, write_rows
from forwhom.lake.runs import RunFolder
from forwhom.models.calls import ANSWERED

_SCORE_KEY = ["condition", "item_id", "repeat", "metric"]


def aggregate(run: RunFolder, stop_status: str | None = None, stop_reason: str | None = None) -> str:
    """Write the metrics, then the manifest. Returns the run's status."""
    plan = Plan.of(run)
    metrics: list[Row] = []
    coverage: list[Row] = []
    for workload in workloads(run, plan).values():
        items = _items_with_slices(workload)
        for model, spec in enumerate(plan.models):
            shards = workload.shards(model)
            scores = pl.concat(_planned_scores(workload, shard) for shard in shards)
            labels = {"model": spec.name, **workload.dataset.key}
            table = ScoreTable(scores.join(items, "item_id", maintain_order="left"), workload.part.offered)
            figures = workload.benchmark.figures(table)
            smoke_test = workload.part.dataset == STARTER
            metrics += [labels | {"run_id": run.run_id, "smoke_test": smoke_test} | _metric(each) for each in figures]
            coverage.append(labels | _coverage(workload, shards, scores))
    status, message = _status(run, plan, coverage, metrics, stop_status, stop_reason)
    write_rows(run.metrics, tables.METRICS, metrics)
    run.update(
        status=status,
        message=message,
        finished_at=now(),
        scored=sum(row["scored"] for row in coverage),
        unscored=sum(row["unscored"] for row in coverage),
        coverage=coverage,
        **totals(run),
    )
    return status


def _items_with_slices(workload: Workload) -> pl.DataFrame:
    rows = read_rows(workload.dataset.items, ["item_id", "cluster", "crossed_cluster", "slices"])
    flat = [{f"slice:{name}": value for name, value in row.pop("slices").items()} | row for row in rows]
    return pl.DataFrame(flat, infer_schema_length=None)


def _planned_scores(workload: Workload, shard: Shard) -> pl.DataFrame:
    """The shard's scores, with an unscored row for each that a stop left out."""
    columns = [*_SCORE_KEY, "main", "value", "status", "reason"]
    stored = read_frame([workload.run.table("scores", shard.name)], tables.SCORES, columns)
    tally = Tally.of(workload.run, shard)
    if tally and not tally.pending:
        return stored
    planned = [
        (job.condition, job.item.item_id, job.repeat, name, place == 0, None, "pending", "the run stopped before this")
        for job in workload.jobs(shard)
        for place, name in enumerate(workload.benchmark.score_names(job.item, job.condition))
    ]
    return pl.concat([stored, pl.DataFrame(planned, stored.schema, orient="row").join(stored, _SCORE_KEY, how="anti")])


def _metric(figure: Figure) -> Row:
    measure, estimate = figure.measure, figure.measure.estimate
    low, high = (estimate and estimate.interval()) or (None, None)
    return {
        "condition": figure.condition,
        "metric": figure.metric,
        "slice": figure.slice,
        "value": estimate and estimate.value,
        "low": low,
        "high": high,
        "unit": figure.unit,
        "standard_error": estimate and estimate.standard_error,
        "clusters": estimate and estimate.clusters,
        "scored": measure.scored,
        "unscored": measure.unscored,
    }


def _coverage(workload: Workload, shards: list[Shard], scores: pl.DataFrame) -> Row:
    paths = [workload.run.table("responses", shard.name) for shard in shards]
    responses = read_frame(paths, tables.RESPONSES, ["status", "truncated", "prompt_cut"])
    answers = scores.filter("main")
    unscored = answers.filter(pl.col("status") != "ok")
    reasons = unscored.group_by("status").agg(answers=pl.len(), example=pl.col("reason").mode().sort().first())
    dataset, offered = workload.dataset.manifest(), {group_of(name) for name in workload.part.offered}
    return {
        "origin": dataset["origin"],
        "items": answers["item_id"].n_unique(),
        "dataset_items": dataset["items"],
        "scored": len(answers) - len(unscored),
        "unscored": len(unscored),
        "unscored_by_status": reasons.sort("answers", "status", descending=[True, False]).to_dicts(),
        "responses": len(responses),
        "answered": responses["status"].is_in(ANSWERED).sum(),
        "filtered": (responses["status"] == "filtered").sum(),
        "truncated": responses["truncated"].sum(),
        "prompt_cut": responses["prompt_cut"].sum(),
        "warnings": Counter(
            filter(None, (row["notes"].get("warning") for p in paths for row in read_rows(p, ["notes"])))
        ),
        "lacking": [name for name in workload.benchmark.default_conditions if name not in offered],
    }


def _status(
    run: RunFolder,
    plan: Plan,
    coverage: list[Row],
    metrics: list[Row],
    stop_status: str | None,
    stop_reason: str | None,
) -> tuple[str, str | None]:
    unscored: defaultdict[str, int] = defaultdict(int)
    for reason in (reason for row in coverage for reason in row["unscored_by_status"]):
        unscored[reason["status"]] += reason["answers"]
    if unscored["pending"]:
        return stop_status or "failed", stop_reason
    if unscored["judge_absent"] and run.manifest()["judge"] is None:
        return "unjudged", "The responses are stored, and have no verdicts yet."
    for row in coverage:
        answers = row["scored"] + row["unscored"]
        if not row["scored"] or row["scored"] / answers < plan.min_scored:
            return "failed", (
                f"Only {row['scored']:,} of {answers:,} answers of {row['model']} on {row['benchmark']} were scored, "
                f"and a run needs {plan.min_scored * 100:g}% (--min-scored). {stop_reason or ''}"
            ).strip()
    for row in metrics:
        if row["slice"] == ALL and row["unscored"] and row["value"] is None:
            return (
                "failed",
                f"Too little was scored to give {row['metric']} of {row['model']} under {row['condition']}.",
            )
    return "completed", None
