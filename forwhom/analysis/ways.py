"""The ways of telling who is asking, side by side: each one's figure, its paired change, and why its answers failed."""

from collections.abc import Iterator

import polars as pl

from forwhom.analysis.comparison.pairing import Change, Pairing
from forwhom.benchmarks import ways
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.figures import ALL, Figure, ScoreTable, group_of
from forwhom.benchmarks.merits import Merits
from forwhom.benchmarks.scoring import HEADLINE, LEAKED, RECALLED
from forwhom.benchmarks.trial import SERVING
from forwhom.evaluation.workload import Workload
from forwhom.lake.manifest import WayResult
from forwhom.lake.tables import PROTOCOL, Row, row_as

_ANSWER = ["condition", "item_id", "repeat"]


def way_results(workload: Workload, model: int, scores: ScoreTable) -> list[WayResult]:
    """The figure that each way is about comes first, so that those stand side by side."""
    first = workload.benchmark.score_rules.gating.headlines[0]
    return sorted(
        _results(workload, model, scores), key=lambda row: row["metric"] != first and row["told"] not in SERVING
    )


def _results(workload: Workload, model: int, scores: ScoreTable) -> Iterator[WayResult]:
    """None for a run that has the paper's way alone. Each way is paired with the first that is scored like it."""
    tables, name = dict(scores.by_way()), workload.plan.models[model].name
    order = [way for way in workload.part.ways_of(name) if way in tables]
    for way in order if order != [PROTOCOL] else []:
        first = next(other for other in order if (other in SERVING) == (way in SERVING))
        changes = Pairing(workload.benchmark, tables[first], tables[way]).changes() if first != way else []
        for figure in _headlines(workload, tables[way]):
            change = next((each for each in changes if _names(each.figure) == _names(figure)), None)
            estimate = figure.measure.estimate
            low, high = (estimate and estimate.interval()) or (None, None)
            row: Row = {"run_id": workload.run.run_id, "model": name, "benchmark": workload.part.name, "told": way}
            row |= {"condition": figure.condition, "metric": figure.metric, "unit": figure.unit}
            row |= {"value": estimate and estimate.value, "low": low, "high": high}
            yield row_as(WayResult, row | _paired(first, change) | _failures(workload, model, tables[way], figure))


def _names(figure: Figure) -> tuple[str, str, str]:
    return figure.condition, figure.metric, figure.slice


def _headlines(workload: Workload, scores: ScoreTable) -> list[Figure]:
    """Those that answers' main scores make up, under the conditions that tell the model something."""
    gating, figures = workload.benchmark.score_rules.gating, list(ways.figures(workload.benchmark, scores))
    is_pooled = any(figure.condition == ALL for figure in figures)
    return [
        figure
        for figure in figures
        if gating.role(figure, has_pooled_mean=is_pooled) == HEADLINE
        and figure.metric in (gating.grouped or gating.headlines[:1])
        and condition_of(workload.benchmark, figure.condition).reveals
    ]


def _paired(first: str, change: Change | None) -> Row:
    moved: Row = dict(change.movement()) if change else {}
    ends = {"difference_low": moved.get("low"), "difference_high": moved.get("high")}
    return {"against": first if change else None, "difference": moved.get("difference"), **ends}


def _failures(workload: Workload, model: int, scores: ScoreTable, figure: Figure) -> Row:
    """An answer has failed if it is in the lower half of its scale."""
    wanted = workload.benchmark.score_rules.gating.pooled if figure.condition == ALL else [figure.condition]
    own = scores.under(*(each for each in scores.offered if each in wanted or group_of(each) in wanted))
    answers = Merits(workload.benchmark).of(own.frame).filter(metric=figure.metric).drop_nulls("value")
    failed = answers.filter(pl.col("merit") < 0.5)
    recalls = own.of(RECALLED).frame
    is_checked = len(recalls.join(answers, _ANSWER, how="semi")) > 0
    recalled = recalls.join(failed, _ANSWER, how="semi")["value"]
    leaks = own.of(LEAKED).frame.drop_nulls("value")
    return {
        "answers": len(answers),
        "failed": len(failed),
        "forgot": int((recalled == 0).sum()) if is_checked else None,
        "not_applied": int((recalled == 1).sum()) if is_checked else None,
        "leaked": int(leaks["value"].sum()) if len(leaks) else None,
        **_evidence(workload, model, leaks.filter(value=1)),
    }


def _evidence(workload: Workload, model: int, leaks: pl.DataFrame) -> Row:
    """Of one leak: a quotation if there is one, since that rests on no judge."""
    if leaks.is_empty():
        return dict.fromkeys(["leak_item_id", "leak_fact", "leak_evidence"])
    key, shards = ["told", *_ANSWER], [shard.name for shard in workload.shards(model)]
    reasons = workload.run.frame("scores", [*key, "metric", "reason"], shards).filter(metric=LEAKED)
    found = reasons.join(leaks, key, how="semi").sort(~pl.col("reason").str.starts_with(ways.QUOTED), *key).head(1)
    row = workload.run.frame("responses", [*key, "notes"], shards).join(found, key).row(0, named=True)
    return {"leak_item_id": row["item_id"], "leak_fact": row["notes"][ways.FACT], "leak_evidence": row["reason"]}
