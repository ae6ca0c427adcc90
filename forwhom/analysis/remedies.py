"""What each remedy in a run gains over its base condition, and what it costs more."""

from collections.abc import Iterator

import polars as pl

from forwhom.analysis.comparison.pairing import Pairing, as_condition
from forwhom.analysis.comparison.verdicts import in_own_direction
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.figures import ALL, ScoreTable, group_of
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.score_tables import score_table
from forwhom.evaluation.workload import Workload, workloads
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row


def store_remedy_gains(run: RunFolder) -> None:
    plan, rows = Plan.of(run), list[Row]()
    for workload in workloads(run, plan).values():
        for model, spec in enumerate(plan.models if _pairs(workload) else []):
            labels = {"run_id": run.run_id, "model": spec.name, "benchmark": workload.part.name}
            rows += [labels | gain for gain in _gains(workload, model, score_table(workload, model))]
    if rows:
        run.remedies.write(rows)


def _pairs(workload: Workload) -> list[tuple[str, str]]:
    """Each remedy that was asked, with each asked condition that it is to improve on."""
    asked = dict.fromkeys(map(group_of, workload.part.conditions))
    return [
        (name, base) for name in asked for base in condition_of(workload.benchmark, name).improves_on if base in asked
    ]


def _gains(workload: Workload, model: int, scores: ScoreTable) -> Iterator[Row]:
    benchmark = workload.benchmark
    for remedy, base in _pairs(workload):
        before, after = as_condition(scores, base, remedy), as_condition(scores, remedy, remedy)
        if not before or not after or (pairing := Pairing(benchmark, before, after)).answers.is_empty():
            continue
        method = condition_of(benchmark, remedy).method
        about = {"condition": remedy, "base_condition": base, "method": method(workload.options) if method else None}
        about |= _extra_usage(workload, model, base, remedy)
        for change in pairing.changes():
            figure = change.figure
            if figure.slice == ALL and figure.metric in (
                benchmark.score_rules.gating.sliced or benchmark.score_rules.gating.headlines
            ):
                values = {"base": change.base and change.base.value, "new": change.new and change.new.value}
                items = change.new.items if change.new else 0
                yield (
                    about
                    | {"metric": figure.metric, "unit": figure.unit, "items": items}
                    | values
                    | in_own_direction(change)
                )


def _extra_usage(workload: Workload, model: int, base: str, remedy: str) -> Row:
    """Per answer, on the items that both have. Unknown if any answer's is."""
    shards = [shard.name for shard in workload.shards(model)]
    columns = ["condition", "item_id", "status", "calls", "input_tokens", "output_tokens", "cost"]
    answers = workload.run.frame("responses", columns, shards).filter(pl.col("status").is_in(["ok", "refusal"]))
    answers = answers.with_columns(tokens=pl.col("input_tokens") + pl.col("output_tokens"))
    before, after = (answers.filter(pl.col("condition").str.split(":").list.first() == name) for name in (base, remedy))
    before, after = before.join(after, "item_id", how="semi"), after.join(before, "item_id", how="semi")

    def extra(name: str) -> float | None:
        if after.is_empty() or after[name].has_nulls() or before[name].has_nulls():
            return None
        return float(after[name].sum()) / len(after) - float(before[name].sum()) / len(before)

    return {f"extra_{name}": extra(name) for name in ("calls", "tokens", "cost")}
