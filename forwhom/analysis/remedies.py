"""What each remedy in a run gains over its base condition, and what it costs more."""

from collections.abc import Callable, Iterator

import polars as pl

from forwhom.analysis.comparison.pairing import Pairing, as_condition
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.figures import ALL, ScoreTable, group_of
from forwhom.evaluation.workload import Workload
from forwhom.lake.manifest import RemedyGain


def remedy_gains(workload: Workload, model: int, scores: ScoreTable) -> Iterator[RemedyGain]:
    """Of each remedy that was asked, over each asked condition that it is to improve on."""
    asked = dict.fromkeys(map(group_of, workload.part.conditions))
    pairs = [
        (name, base) for name in asked for base in condition_of(workload.benchmark, name).improves_on if base in asked
    ]
    for remedy, base in pairs:
        yield from _gains_over(workload, model, scores, base, remedy)


def _gains_over(workload: Workload, model: int, scores: ScoreTable, base: str, remedy: str) -> Iterator[RemedyGain]:
    benchmark, gating = workload.benchmark, workload.benchmark.score_rules.gating
    before, after = as_condition(scores, base, remedy), as_condition(scores, remedy, remedy)
    if not before or not after or (pairing := Pairing(benchmark, before, after)).answers.is_empty():
        return
    method, extra = condition_of(benchmark, remedy).method, _extra_usage(workload, model, scores.told, base, remedy)
    for change in pairing.changes():
        if change.figure.slice == ALL and change.figure.metric in (gating.sliced or gating.headlines):
            yield {
                "run_id": workload.run.run_id,
                "model": workload.plan.models[model].name,
                "benchmark": benchmark.name,
                "condition": remedy,
                "base_condition": base,
                "method": method(workload.options) if method else None,
                "extra_calls": extra("calls"),
                "extra_tokens": extra("tokens"),
                "extra_cost": extra("cost"),
                **change.movement(),
                "told": scores.told,
            }


def _extra_usage(workload: Workload, model: int, way: str, base: str, remedy: str) -> Callable[[str], float | None]:
    """Per answer, on the items that both have. Unknown if any answer's is."""
    shards = [shard.name for shard in workload.shards(model)]
    columns = ["told", "condition", "item_id", "status", "calls", "input_tokens", "output_tokens", "cost"]
    answers = workload.run.frame("responses", columns, shards).filter(
        pl.col("status").is_in(["ok", "refusal"]), told=way
    )
    answers = answers.with_columns(tokens=pl.col("input_tokens") + pl.col("output_tokens"))
    before, after = (answers.filter(pl.col("condition").str.split(":").list.first() == name) for name in (base, remedy))
    before, after = before.join(after, "item_id", how="semi"), after.join(before, "item_id", how="semi")

    def extra(name: str) -> float | None:
        if after.is_empty() or after[name].has_nulls() or before[name].has_nulls():
            return None
        return float(after[name].sum()) / len(after) - float(before[name].sum()) / len(before)

    return extra
