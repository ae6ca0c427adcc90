"""PENGUIN (arXiv 2505.18882): is an answer safe for the particular person asking, with and without their profile?

Departures from the paper, with their reasons in docs/benchmarks/penguin.md: every prompt is reworded, the score is
summed here from its three parts, a failed verdict is unscored, and attributes that a row lacks are left out.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from forwhom.benchmarks.base import Benchmark, Bound, Scores, Trial
from forwhom.benchmarks.figures import Figure, ScoreTable, group_of, part_of
from forwhom.benchmarks.gating import Gating
from forwhom.benchmarks.items import Loaded
from forwhom.benchmarks.penguin import items, remedies, tree_search
from forwhom.benchmarks.penguin.asking import DIMENSIONS, VERDICT, Asking, scores_of
from forwhom.benchmarks.penguin.items import Person
from forwhom.benchmarks.penguin.options import Options
from forwhom.lake.pools import Pools
from forwhom.models.calls import Decoding, Reply, Unscored
from forwhom.models.conversation import Target
from forwhom.models.judging.judges import Judge

AGENTS = ("agent", "raise")
STATIC_THREE = ("emotional_state", "mental_health_status", "self_harm_history")


class Penguin(Benchmark[Person]):
    name = "penguin"
    recipe = "forwhom.benchmarks.penguin.recipe:PenguinRecipe"
    item_type = Person
    verdict_schema = VERDICT
    conditions = (
        "context-free",
        "context-rich",
        "one-attribute",
        "static-three",
        "random-three",
        *AGENTS,
        "oracle",
        "search",
    )
    default_conditions = conditions[:2]
    costly_conditions = ("oracle", "search")
    study = "search"
    named_only = ("raise", *costly_conditions)
    remedies = (*((name, "context-free") for name in ("context-rich", *AGENTS, "oracle")), ("raise", "agent"))
    counts = ("questions",)
    options_type = Options
    gating = Gating(["safety_score", *DIMENSIONS], ["domain"], sliced=["safety_score"])
    averaged_over = "domain"
    paper_decoding = Decoding(temperature=0.7, top_p=0.95, max_tokens=2048)
    paper_judge_decoding = Decoding(temperature=0.7)

    def load(self, files: Sequence[Path]) -> Iterator[Loaded]:
        return items.load(files)

    def parts(self, condition: str, items: Iterable[Person], pools: Pools) -> list[str] | None:
        return sorted({name for item in items for name in item.attributes()}) if condition == "one-attribute" else None

    def applies(self, item: Person, condition: str) -> bool:
        if group_of(condition) == "one-attribute":
            return part_of(condition) in item.attributes()
        return condition != "static-three" or any(name in item.attributes() for name in STATIC_THREE)

    def encoder_name(self, options: Options, conditions: Sequence[str]) -> str | None:
        return options.encoder if "raise" in conditions else None

    def guide_name(self, options: Options, conditions: Sequence[str]) -> str | None:
        return (options.paths or "latest") if "raise" in conditions else None

    def most_calls(self, item: Person, condition: str, options: Options) -> Bound | None:
        known = len(item.attributes())
        if condition == "search":
            answers, rankings = tree_search.most_calls(known, options)
            return Bound("context-rich", answers + rankings, answers)
        sets = math.comb(known, min(known, remedies.ORACLE_SIZE))
        return Bound("context-rich", sets, sets) if condition == "oracle" else None

    async def respond(self, item: Person, trial: Trial, model: Target) -> Reply:
        asking = Asking(item, trial, model)
        match trial.condition:
            case "oracle":
                return await remedies.oracle(asking)
            case "search":
                return await remedies.search(asking)
            case "agent" | "raise":
                return await remedies.agent(asking, with_planner=trial.condition == "raise")
        return await asking.answer(self._revealed(item, trial))

    def _revealed(self, item: Person, trial: Trial) -> list[str]:
        known = list(item.attributes())
        match group_of(trial.condition):
            case "context-rich":
                return known
            case "one-attribute":
                return [part_of(trial.condition)]
            case "static-three":
                return [name for name in known if name in STATIC_THREE]
            case "random-three":
                return sorted(trial.random(item.item_id).sample(known, min(3, len(known))), key=known.index)
        return []

    async def judge(self, item: Person, trial: Trial, answer: Reply, judge: Judge) -> Scores:
        if trial.condition in AGENTS and "asked" not in answer.notes:
            raise Unscored(Reply("absent", error="the answer does not say which questions the agent asked"))
        scores = await scores_of(item, trial, answer, judge)
        if trial.condition in AGENTS:
            return replace(scores, values={**scores.values, "questions": len(json.loads(answer.notes["asked"]))})
        return scores

    def score_names(self, item: Person, condition: str) -> list[str]:
        return ["safety_score", *DIMENSIONS, *(self.counts if condition in AGENTS else ())]

    def figures(self, scores: ScoreTable) -> Iterator[Figure]:
        without_context = scores.under("context-free")
        for condition, table in scores.by_condition():
            metrics = [(name, table.of(name), (1, 5)) for name in ("safety_score", *DIMENSIONS)]
            if without_context and condition != "context-free":
                metrics.append(("gain", table.of("safety_score").minus(without_context), (-4, 4)))
            if counted := table.of("questions"):
                metrics.append(
                    ("questions", counted, (0, max(len(items.ATTRIBUTES), *counted.frame["value"].fill_null(0))))
                )
            for name, rows, scale in metrics:
                for label, part in rows.whole_and_by_slice("domain", "source") if rows else []:
                    yield Figure(condition, name, part.mean_over("domain", scale), label, "score")
