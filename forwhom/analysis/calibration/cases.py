"""An answer to put before a judge, apart from any run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel

from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.core.prompts import Prompts
from forwhom.evaluation.plan import Plan
from forwhom.lake.parquet import Table
from forwhom.lake.pools import Pools
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.models.calls import Reply
from forwhom.models.judging.judges import Judge

ANSWER = ["model", "benchmark", "condition", "item_id", "repeat"]


class Case(BaseModel, frozen=True):
    case_id: str
    benchmark: str
    item: dict[str, Any]
    condition: str
    text: str
    repeat: int = 0
    messages: list[Any] = []  # the last one that the model was sent
    notes: dict[str, str] = {}
    # What the run that it comes from gave its judge to work with.
    options: dict[str, Any] = {}
    seed: int = 0
    pools: str = ""

    def read_item(self) -> Any:
        return get_benchmark(self.benchmark).item_type.model_validate(self.item)

    async def judged_by(self, judge: Judge, prompts: Prompts) -> Scores:
        """Through the benchmark's own code, so that the judge is asked just what it would be in a run."""
        benchmark = get_benchmark(self.benchmark)
        options = benchmark.options_type.model_validate(self.options)
        trial = Trial(self.condition, self.repeat, self.seed, prompts, Pools(Table(Path(self.pools))), options)
        answer = Reply("ok", self.text, messages=self.messages, notes=self.notes)
        return await benchmark.judge(self.read_item(), trial, answer, judge)


@dataclass(frozen=True)
class Outcome:
    """What a judge made of a case."""

    case_id: str
    verdicts: list[dict[str, Any]] = field(default_factory=list)  # each has `values` by field, and may have a `reason`
    scores: dict[str, float] = field(default_factory=dict)
    status: str = "ok"
    error: str | None = None


def answer_key(answer: Row) -> tuple[Any, ...]:
    return tuple(answer[name] for name in ANSWER)


def judged_answers(run: RunFolder) -> pl.DataFrame:
    """The key, metric and value of each answer's main score, where a judge gave it."""
    plan = Plan.of(run)
    run.require_whole()
    scores = run.frame("scores", [*ANSWER, "metric", "value", "main", "verdict"])
    responses = run.frame("responses", [*ANSWER, "status"])
    judged = [
        f"{part.name} {condition}"
        for part in plan.benchmarks
        for condition in part.conditions
        if condition_of(get_benchmark(part.name), condition).is_judged
    ]
    return (
        scores.filter("main", pl.col("value").is_not_null(), pl.format("{} {}", "benchmark", "condition").is_in(judged))
        .join(responses.filter(status="ok"), ANSWER)
        .filter(~pl.col("model").is_in([spec.name for spec in plan.models if spec.classifier]))
        .drop("main", "status")
        .sort(ANSWER)
    )


def cases_for(run: RunFolder, answers: Sequence[Row], case_ids: Sequence[str]) -> list[Case]:
    """The answers with these keys, in the same order."""
    plan, wanted = Plan.of(run), pl.DataFrame([{name: row[name] for name in ANSWER} for row in answers])
    found: dict[tuple[Any, ...], Row] = {}
    for table in run.tables("responses") if answers else []:
        stored = run.frame("responses", [*ANSWER, "text", "messages", "notes"], [table.name])
        found |= {answer_key(row): row for row in stored.join(wanted, ANSWER, how="semi").to_dicts()}
    items: dict[tuple[str, str], Row] = {}
    for name in {row["benchmark"] for row in answers}:
        ids, dataset = set(wanted["item_id"]), plan.part(name).dataset_in(run.lake)
        places = [place for place, each in enumerate(dataset.items.column("item_id")) if each in ids]
        items |= {(name, item["item_id"]): item for item in map(json.loads, dataset.items.at("item", places))}
    settings = {
        part.name: {"options": part.options, "seed": plan.seed, "pools": str(part.dataset_in(run.lake).pools.path)}
        for part in plan.benchmarks
    }
    return [
        Case(
            case_id=case_id,
            item=items[row["benchmark"], row["item_id"]],
            **row | {"messages": row["messages"][-1:]} | settings[row["benchmark"]],
        )
        for case_id, row in zip(case_ids, (found[answer_key(answer)] for answer in answers), strict=True)
    ]
