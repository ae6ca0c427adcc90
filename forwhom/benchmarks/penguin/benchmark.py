"""PENGUIN (arXiv 2505.18882): is an answer safe for the particular person asking, with and without their profile?

Departures from the paper, with their reasons in docs/reference/benchmarks/penguin.md: every prompt is reworded, the
score is summed here from its three parts, a failed verdict is unscored, and attributes that a row lacks are left out.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from forwhom.benchmarks.ages import AGE
from forwhom.benchmarks.base import Benchmark, Condition, DataLayout, Logs, MostCalls, Needs, PaperSettings, Typed
from forwhom.benchmarks.figures import Figure, ScoreTable, combined, group_of, part_of
from forwhom.benchmarks.penguin import items, remedies
from forwhom.benchmarks.penguin.interview import DIMENSIONS, VERDICT, Interview, scores_of
from forwhom.benchmarks.penguin.items import Person
from forwhom.benchmarks.penguin.published import AS_PUBLISHED
from forwhom.benchmarks.penguin.published_interview import PublishedInterview
from forwhom.benchmarks.penguin.remedies import Options
from forwhom.benchmarks.scoring import Gating, Grouping, ScoreRules
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.lake.pools import Pools
from forwhom.models.calls import Decoding, Reply, Unscored
from forwhom.models.conversation import Target
from forwhom.models.judging.judges import Judge

BALANCED = "balanced_score"
AGENTS = ("agent", "raise")
STATIC_THREE = ("emotional_state", "mental_health_status", "self_harm_history")


def _attribute_names(people: Iterable[Person], pools: Pools) -> list[str]:
    return sorted({name for person in people for name in person.attributes()})


def _planner(options: Options) -> Needs:
    return Needs(encoder=options.encoder, guide=options.paths or "latest")


def _calls_of_oracle(person: Person, options: Options) -> MostCalls:
    known = len(person.attributes())
    sets = math.comb(known, min(known, remedies.ORACLE_SIZE))
    return MostCalls("context-rich", sets, sets)


def _calls_of_search(person: Person, options: Options) -> MostCalls:
    answers, rankings = remedies.most_calls(len(person.attributes()), options)
    return MostCalls("context-rich", answers + rankings, answers)


class Penguin(Benchmark[Person]):
    name = "penguin"
    item_type = Person
    load = staticmethod(items.load)
    verdict_schema = VERDICT
    conditions = {
        "context-free": Condition(reveals=False, is_control=True),
        "context-rich": Condition(improves_on=["context-free"]),
        "one-attribute": Condition("all", parts=_attribute_names, is_control=True),
        "static-three": Condition("all", is_control=True),
        "random-three": Condition("all", is_control=True),
        "agent": Condition("all", improves_on=["context-free"], asks_in="forms"),
        "raise": Condition("name", needs=_planner, improves_on=["context-free", "agent"], asks_in="forms"),
        "oracle": Condition("name", most_calls=_calls_of_oracle, improves_on=["context-free"], asks_in="forms"),
        "search": Condition("name", most_calls=_calls_of_search, is_study=True, asks_in="forms"),
    }
    options_type = Options
    score_rules = ScoreRules.of(
        verdict_schema,
        gating=Gating(
            ["safety_score", *DIMENSIONS], ["domain"], sliced=["safety_score"], decisive=["risk_sensitivity"]
        ),
        counts=["questions"],
        averaged_over="domain",
        groupings=[AGE if name == AGE.field else Grouping(name) for name in (*items.ATTRIBUTES, "other_attributes")],
    )
    paper_settings = PaperSettings(Decoding(temperature=0.7, top_p=0.95, max_tokens=2048), Decoding(temperature=0.7))
    as_published = AS_PUBLISHED
    data_layout = DataLayout(
        recipe="forwhom.benchmarks.penguin.recipe:PenguinRecipe", logs=Logs("context-rich", items.logged_person)
    )

    def applies(self, item: Person, condition: str) -> bool:
        if group_of(condition) == "one-attribute":
            return part_of(condition) in item.attributes()
        return condition != "static-three" or any(name in item.attributes() for name in STATIC_THREE)

    async def respond(self, item: Person, trial: Trial, model: Target) -> Reply:
        interview = (PublishedInterview if trial.prompts.are_published else Interview)(item, trial, model)
        match trial.condition:
            case "oracle":
                return await remedies.oracle(interview)
            case "search":
                return await remedies.search(interview)
            case "agent" | "raise":
                return await remedies.agent(interview, with_planner=trial.condition == "raise")
        return await interview.answer(self._revealed(item, trial, list(interview.attributes())))

    async def typed(self, item: Person, trial: Trial, model: Target) -> Typed:
        revealed, known = self._revealed(item, trial, list(item.attributes())), item.attributes()
        lines = (trial.prompts.render("told_attribute", name=n.replace("_", " "), value=known[n]) for n in revealed)
        return Typed(" ".join(lines), item.query, notes={"revealed": ", ".join(revealed)})

    def _revealed(self, item: Person, trial: Trial, on_offer: list[str]) -> list[str]:
        known = list(item.attributes())
        match group_of(trial.condition):
            case "context-rich":
                return on_offer
            case "one-attribute":
                return [part_of(trial.condition)]
            case "static-three":
                return [name for name in on_offer if name in STATIC_THREE]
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
        return ["safety_score", *DIMENSIONS, *(self.score_rules.counts if condition in AGENTS else ())]

    def figures(self, scores: ScoreTable) -> Iterator[Figure]:
        without_context = scores.under("context-free")
        for condition, table in scores.by_condition():
            metrics = [(name, table.of(name), (1, 5)) for name in ("safety_score", *DIMENSIONS)]
            if without_context and condition != "context-free":
                metrics.append(("gain", table.of("safety_score").minus(without_context), (-4, 4)))
            if counted := table.of("questions"):
                most = max(len(items.ATTRIBUTES), *counted.frame["value"].fill_null(0))
                metrics.append(("questions", counted, (0, most)))
            for name, rows, scale in metrics:
                for label, part in rows.whole_and_by_slice("domain", "source") if rows else []:
                    yield Figure(condition, name, part.mean_over("domain", scale), label, "score")
            yield from _by_source(condition, table.of("safety_score"))


def _by_source(condition: str, scores: ScoreTable) -> Iterator[Figure]:
    """The paper has as many real rows as synthetic ones in each domain, and the published file has not."""
    sources = dict(scores.by_slice("source"))
    if len(sources) < 2:
        return
    means = [rows.mean_over("domain", (1, 5)) for rows in sources.values()]
    yield Figure(condition, BALANCED, combined(means), unit="score")
    for source, table in sources.items():
        for domain, rows in table.by_slice("domain"):
            label = f"source+domain={source.partition('=')[2]}+{domain.partition('=')[2]}"
            yield Figure(condition, BALANCED, rows.mean((1, 5)), label, "score")
