"""From a run's stored scores to its metrics, its totals and its final status."""

from collections import Counter

import polars as pl

from forwhom.benchmarks import ways
from forwhom.benchmarks.conditions import condition_of, default_conditions
from forwhom.benchmarks.figures import ALL, Figure, ScoreTable, group_of
from forwhom.benchmarks.scoring import CHECK_RATES
from forwhom.core.text import excerpt
from forwhom.engine.record import record_end
from forwhom.evaluation.outcomes import EVERY_TIME, every_time, has_repeats
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import Shard, Workload
from forwhom.lake.datasets import LOGGED, STARTER
from forwhom.lake.manifest import Coverage, Metric
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.models.calls import ANSWERED
from forwhom.models.stop import Stop


class Totals:
    """A run's metrics and coverage, gathered from one model's scores on one benchmark at a time."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._metrics, self._coverage = run, list[Metric](), list[Coverage]()

    def add(self, workload: Workload, model: int, table: ScoreTable) -> None:
        name = workload.plan.models[model].name
        if workload.plan.kind != RunKind.CONFIRM:  # whose items were chosen by their scores
            self._metrics += metrics_of(workload, name, table)
        if table or workload.plan.is_whole:
            self._coverage.append(_coverage(workload, name, workload.shards(model), table.frame))

    def store_metrics(self) -> None:
        self._run.metrics.write(self._metrics)

    def end_run(self, stop: Stop) -> None:
        run, coverage = self._run, self._coverage
        scored, unscored = sum(row["scored"] for row in coverage), sum(row["unscored"] for row in coverage)
        status = _status(run, coverage, self._metrics, stop)
        record_end(run, *status, coverage=coverage, scored=scored, unscored=unscored)


def metrics_of(workload: Workload, model: str, table: ScoreTable) -> list[Metric]:
    benchmark = workload.benchmark
    return [
        _metric(workload, model, way, figure)
        for way, own in table.by_way()
        for figure in (*ways.figures(benchmark, own), *(every_time(benchmark, own) if has_repeats(own) else []))
    ]


def _metric(workload: Workload, model: str, way: str, figure: Figure) -> Metric:
    measure, estimate, dataset = figure.measure, figure.measure.estimate, workload.dataset
    low, high = (estimate and estimate.interval()) or (None, None)
    return {
        "run_id": workload.run.run_id,
        "model": model,
        "benchmark": dataset.benchmark,
        "dataset": dataset.name,
        "version": dataset.version,
        "condition": figure.condition,
        "metric": figure.metric,
        "slice": figure.slice,
        "value": estimate.value if estimate else None,
        "low": low,
        "high": high,
        "unit": figure.unit,
        "standard_error": estimate.standard_error if estimate else None,
        "clusters": estimate.clusters if estimate else None,
        "scored": measure.scored,
        "unscored": measure.unscored,
        "smoke_test": dataset.name == STARTER,
        "blocked_share": measure.shares["blocked_share"],
        "unparsed_share": measure.shares["unparsed_share"],
        "told": way,
        "overruled": measure.overruled,
    }


def _coverage(workload: Workload, model: str, shards: list[Shard], scores: pl.DataFrame) -> Coverage:
    statuses, flags, warnings = Counter[str](), Counter[str](), Counter[str]()
    for shard in shards:
        responses = workload.run.frame("responses", ["status", "truncated", "prompt_cut", "notes"], [shard.name])
        statuses.update(responses["status"])
        flags.update({name: int(responses[name].sum()) for name in ("truncated", "prompt_cut")})
        noted = responses["notes"].map.get("warning").drop_nulls()
        warnings.update(line for lines in noted for line in lines.splitlines())
    answers = _answers(scores)
    unscored = answers.filter(pl.col("status") != "ok")
    reasons = unscored.group_by("status").agg(answers=pl.len(), example=pl.col("reason").mode().sort().first())
    dataset, offered = workload.dataset.manifest(), {group_of(name) for name in workload.part.offered}
    lacking = [name for name in default_conditions(workload.benchmark) if name not in offered]
    guide, lacking = (
        workload.guide,
        [name for name in lacking if not condition_of(workload.benchmark, name).is_optional],
    )
    return {
        "model": model,
        "benchmark": workload.dataset.benchmark,
        "dataset": workload.dataset.name,
        "version": workload.dataset.version,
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
        "guide": {"run_id": workload.part.guide_run_id, "entries": len(guide.entries)} if guide else None,
        "lacking": lacking if workload.plan.is_whole and dataset["origin"] != LOGGED else [],
    }


def _answers(scores: pl.DataFrame) -> pl.DataFrame:
    """A row for each. One counts as unscored until its rubric, and the check of what it knows, are scored too."""
    key = ["told", "condition", "item_id", "repeat"]
    main = scores.select(*key, "main", "status", "reason").filter("main")
    lacking = scores.filter(~pl.col("main"), pl.col("metric").is_in([*CHECK_RATES]), pl.col("status") != "ok")
    lacking = lacking.join(main.filter(status="ok"), key, how="semi").select(main.columns)
    return pl.concat([main.join(lacking, key, how="anti"), lacking]) if len(lacking) else main


def _unparsed_examples(workload: Workload, shards: list[Shard], scores: pl.DataFrame) -> dict[str, str]:
    """A reply for each condition that has any."""
    key = ["told", "condition", "item_id", "repeat"]
    wanted = scores.filter("unparsed").select(key).unique("condition", keep="first", maintain_order=True)
    examples: dict[str, str] = {}
    for shard in shards:
        if len(examples) == len(wanted):
            break
        stored = workload.run.frame("responses", [*key, "text"], [shard.name])
        examples |= {row["condition"]: excerpt(row["text"]) for row in stored.join(wanted, key).to_dicts()}
    return examples


def _status(run: RunFolder, coverage: list[Coverage], metrics: list[Metric], stop: Stop) -> tuple[str, str | None]:
    least, unscored = Plan.of(run).min_scored, {why["status"] for row in coverage for why in row["unscored_by_status"]}
    if "pending" in unscored:
        return stop.status or "failed", stop.reason or "Some answers are not among the run's stored calls."
    if "judge_absent" in unscored and run.manifest().judge is None:
        return "unjudged", "The responses are stored, and have no verdicts yet."
    for row in coverage:
        answers = row["scored"] + row["unscored"]
        if not row["scored"] or row["scored"] / answers < least:
            commonest = "".join(f"Most are {why['status']}." for why in row["unscored_by_status"][:1])
            return "failed", (
                f"Only {row['scored']:,} of {answers:,} answers of {row['model']} on {row['benchmark']} were scored, "
                f"and a run needs {least * 100:g}% (--min-scored). {stop.reason or commonest}"
            ).strip()
    for each in (row for row in metrics if row["metric"] not in EVERY_TIME):
        if each["slice"] == ALL and each["unscored"] and each["value"] is None:
            return "failed", "Too little was scored to give {metric} of {model} under {condition}.".format(**each)
    return "completed", None
