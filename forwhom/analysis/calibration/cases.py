"""An answer to put before a judge, apart from any run; and stand-ins that show or replace what the judge does."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from pydantic import BaseModel

from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.core.prompts import Prompts
from forwhom.evaluation.plan import Plan
from forwhom.lake.parquet import Table
from forwhom.lake.paths import lake_path
from forwhom.lake.pools import Pools
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import PROTOCOL, Row
from forwhom.models.calls import Message, Reply
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Value, Verdict, VerdictSchema

ANSWER = ["model", "benchmark", "condition", "item_id", "repeat", "told"]


class Case(BaseModel, frozen=True):
    case_id: str
    benchmark: str
    item: dict[str, Any]
    condition: str
    text: str
    repeat: int = 0
    told: str = PROTOCOL
    messages: list[Any] = []  # the last one that the model was sent, or all where the judge sees them
    tool_calls: str | None = None
    part: str | None = None  # tune or test, where its set says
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
        trial = Trial(
            self.condition,
            self.repeat,
            self.seed,
            prompts,
            Pools(Table(lake_path(self.pools))),
            options,
            told=self.told,
            is_check=True,
        )
        answer = Reply("ok", self.text, messages=self.messages, notes=self.notes, tool_calls=self.tool_calls)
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
    """Labels are stored under a hash of it, which for the paper's way has to stay as it was without `told`."""
    return tuple(answer[name] for name in ANSWER if (name, answer[name]) != ("told", PROTOCOL))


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
        stored = run.frame("responses", [*ANSWER, "text", "messages", "notes", "tool_calls"], [table.name])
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
            **row
            | (
                {}
                if get_benchmark(row["benchmark"]).judges_actions
                else {"messages": row["messages"][-1:], "tool_calls": None}
            )
            | settings[row["benchmark"]],
        )
        for case_id, row in zip(case_ids, (found[answer_key(answer)] for answer in answers), strict=True)
    ]


class _RecordingPrompts(Prompts):
    last: tuple[str, dict[str, Any]] | None = None

    def render(self, name: str, /, **values: Any) -> str:
        if values:
            self.last = name, values
        return super().render(name, **values)


class _RecordingJudge:
    is_classifier = False

    def __init__(self, prompts: _RecordingPrompts) -> None:
        self._prompts = prompts
        self.shown: list[tuple[str, dict[str, Any]]] = []

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        rubric, values = "", {"question": "\n\n".join(message["content"] for message in messages)}
        if self._prompts.last:
            name, values = self._prompts.last
            rubric = Prompts.render(self._prompts, name, **{each: f"[the {each} column]" for each in values})
        self.shown.append((rubric, values))
        # The benchmark's code needs some verdict to go on to its next question. The scores are thrown away.
        return Verdict({field.name: next(iter(field.choices.values())) for field in schema.fields})


async def shown_to_judge(case: Case, prompts: Prompts) -> list[tuple[str, dict[str, Any]]]:
    """For each verdict that the answer needs: the judge's prompt with its blanks named, and what fills them."""
    watched = _RecordingPrompts(prompts.texts)
    reader = _RecordingJudge(watched)
    await case.judged_by(reader, watched)
    return reader.shown


class _Unlabelled(Exception):
    pass


class _HumanJudge:
    is_classifier = False

    def __init__(self, verdicts: Sequence[Mapping[str, Value]]) -> None:
        self._verdicts = iter(verdicts)

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        if not (given := next(self._verdicts, None)) or len(given) < len(schema.fields):
            raise _Unlabelled
        return Verdict(dict(given))


async def scored_by_person(case: Case, verdicts: Sequence[Mapping[str, Value]], prompts: Prompts) -> Scores | None:
    """None where the labels are not complete."""
    try:
        return await case.judged_by(_HumanJudge(verdicts), prompts)
    except _Unlabelled:
        return None
