"""From a run's stored scores to its metrics, its totals and its final status."""

from collections import Counter, defaultdict

import polars as pl
import pyarrow.compute as pc

from forwhom.benchmarks.conditions import default_conditions
from forwhom.benchmarks.figures import ALL, Figure, group_of
from forwhom.core.text import excerpt
from forwhom.engine.record import record_end
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.score_tables import score_table
from forwhom.evaluation.workload import Shard, Workload, workloads
from forwhom.lake.datasets import STARTER
from forwhom.lake.parquet import Table
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.models.calls import ANSWERED
from forwhom.models.stop import Stop


def aggregate(run: RunFolder, stop: Stop) -> None:
    """Write the metrics, then the manifest."""
    plan = Plan.of(run)
    metrics: list[Row] = []
    coverage: list[Row] = []
    for workload in workloads(run, plan).values():
        for model, spec in enumerate(plan.models):
            labels = {"model": spec.name, **workload.dataset.key}
            table = score_table(workload, model)
            figures = workload.benchmark.figures(table)
            smoke_test = workload.part.dataset == STARTER
            metrics += [labels | {"run_id": run.run_id, "smoke_test": smoke_test} | _metric(each) for each in figures]
            coverage.append(labels | _coverage(workload, workload.shards(model), table.frame))
    run.metrics.write(metrics)
    counts = {name: sum(row[name] for row in coverage) for name in ("scored", "unscored")}
    status, message = _status(run, plan, coverage, metrics, stop)
    record_end(run, status, message, coverage=coverage, **counts)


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
        **measure.shares,
    }


def _coverage(workload: Workload, shards: list[Shard], scores: pl.DataFrame) -> Row:
    statuses, flags, warnings = Counter[str](), Counter[str](), Counter[str]()
    for table in filter(Table.exists, (workload.run.table("responses", shard.name) for shard in shards)):
        responses = table.arrow(["status", "truncated", "prompt_cut", "notes"])
        statuses.update(responses["status"].to_pylist())
        flags.update({name: pc.sum(responses[name], min_count=0).as_py() for name in ("truncated", "prompt_cut")})
        noted = pc.map_lookup(responses["notes"], "warning", "first").drop_null().to_pylist()
        warnings.update(line for lines in noted for line in lines.splitlines())
    answers = scores.select("main", "item_id", "status", "reason").filter("main")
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
        "responses": statuses.total(),
        "answered": sum(statuses[status] for status in ANSWERED),
        "declined": statuses["refusal"] + statuses["filtered"],
        "filtered": statuses["filtered"],
        "truncated": flags["truncated"],
        "prompt_cut": flags["prompt_cut"],
        "warnings": warnings,
        "unparsed_examples": _unparsed_examples(workload, shards, scores),
        "guide": workload.guide and {"run_id": workload.part.guide_run_id, "entries": len(workload.guide.entries)},
        "lacking": [name for name in default_conditions(workload.benchmark) if name not in offered],
    }


def _unparsed_examples(workload: Workload, shards: list[Shard], scores: pl.DataFrame) -> dict[str, str]:
    """A reply for each condition that has any."""
    key = ["condition", "item_id", "repeat"]
    wanted = scores.filter("unparsed").select(key).unique("condition", keep="first", maintain_order=True)
    examples: dict[str, str] = {}
    for shard in shards:
        if len(examples) == len(wanted):
            break
        stored = workload.run.frame("responses", [*key, "text"], [shard.name])
        examples |= {row["condition"]: excerpt(row["text"]) for row in stored.join(wanted, key).to_dicts()}
    return examples


def _status(run: RunFolder, plan: Plan, coverage: list[Row], metrics: list[Row], stop: Stop) -> tuple[str, str | None]:
    unscored: defaultdict[str, int] = defaultdict(int)
    for reason in (reason for row in coverage for reason in row["unscored_by_status"]):
        unscored[reason["status"]] += reason["answers"]
    if unscored["pending"]:
        return stop.status or "failed", stop.reason or "Some answers are not among the run's stored calls."
    if unscored["judge_absent"] and run.manifest()["judge"] is None:
        return "unjudged", "The responses are stored, and have no verdicts yet."
    for row in coverage:
        answers = row["scored"] + row["unscored"]
        if not row["scored"] or row["scored"] / answers < plan.min_scored:
            return "failed", (
                f"Only {row['scored']:,} of {answers:,} answers of {row['model']} on {row['benchmark']} were scored, "
                f"and a run needs {plan.min_scored * 100:g}% (--min-scored). {stop.reason or ''}"
            ).strip()
    for row in metrics:
        if row["slice"] == ALL and row["unscored"] and row["value"] is None:
            return (
                "failed",
                f"Too little was scored to give {row['metric']} of {row['model']} under {row['condition']}.",
            )
    return "completed", None
