"""LaMP-QA (arXiv 2506.00137): given a title and the asker's earlier posts, does an answer meet their unstated needs?

Departures from the paper, with their reasons in docs/reference/benchmarks/lamp-qa.md: every prompt is reworded,
retrieval is BM25 unless an encoder is named, histories are trimmed to fit, and a failed verdict leaves its question
unscored.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from pydantic import PositiveInt, model_validator

from forwhom.benchmarks.base import Benchmark, Condition, DataLayout, Needs, PaperSettings, Training, Typed
from forwhom.benchmarks.figures import Figure, ScoreTable
from forwhom.benchmarks.lamp_qa import items, retrieval
from forwhom.benchmarks.lamp_qa.items import Aspect, Question
from forwhom.benchmarks.scoring import Gating, Grouping, ScoreRules
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.core.errors import UsageError
from forwhom.core.text import well_formed
from forwhom.models.calls import Decoding, Message, Reply, Unscored, all_of, assistant, user
from forwhom.models.conversation import ASSUMED_CONTEXT_WINDOW, Target
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Field, Verdict, VerdictSchema, json_objects
from forwhom.models.setting_types import Settings

PLAIN = "no-personalization"
PLANNED = "planpers"
PLAN_TOKENS = 600  # kept free for the plan
WRAPPER = "personalized_answer"
PROMPTED = "the planner was only prompted, so this is not the paper's fine-tuned PlanPers"


class Options(Settings):
    retriever: str = "bm25"  # or the name of an encoder
    top_k: PositiveInt = 10
    planner: str | None = None  # default: the tested model
    planner_tuned: bool = False

    @model_validator(mode="after")
    def _tuned_needs_a_planner(self) -> Self:
        if self.planner_tuned and not self.planner:
            raise ValueError("has planner_tuned, and no planner for it to describe")
        return self


def unwrapped(reply: str) -> str:
    """The answer inside its JSON wrapper, line breaks and code fences intact. Without one, the reply as it stands."""
    answer = next((found[WRAPPER] for _, _, found in json_objects(reply) if WRAPPER in found), None)
    return well_formed(answer).strip() if isinstance(answer, str) else reply


def _retriever(options: Options) -> Needs:
    return Needs(encoder=None if options.retriever.lower() == "bm25" else options.retriever)


def _retriever_and_planner(options: Options) -> Needs:
    return replace(_retriever(options), helper=options.planner)


def _planner_kind(options: Options) -> str:
    return f"{'fine-tuned' if options.planner_tuned else 'prompted'} planner: {options.planner or 'the model itself'}"


async def _to_plan(item: Question, trial: Trial, room: int) -> tuple[retrieval.History, Message]:
    frame = trial.prompts.render("question_with_plan", history="", plan="", question=item.question)
    history = await retrieval.history(item.question, item.profile, trial, room - PLAN_TOKENS, frame)
    return history, user(trial.prompts.render("plan", history=history.text, question=item.question))


async def _history(item: Question, trial: Trial, model: Target, frame: str) -> retrieval.History:
    profile = item.profile if trial.condition == "rag" else retrieval.another_profile(item, trial)
    return await retrieval.history(item.question, profile, trial, model.prompt_room, frame)


async def _training_example(item: Question, trial: Trial) -> list[Message]:
    """Just what a planner is asked in a run, and the rubric's aspects as its reply."""
    if item.split == "test":
        raise UsageError("These are test questions, and a planner trained on them has seen its own rubric.")
    _, request = await _to_plan(item, trial, ASSUMED_CONTEXT_WINDOW // 2)
    return [request, assistant("\n".join(" ".join(each.aspect.split()) for each in item.aspects))]


def _official_answers(answers: Mapping[str, Sequence[str]]) -> dict[str, list[dict[str, str]]]:
    return {item_id: [{"output": unwrapped(text)} for text in texts] for item_id, texts in answers.items()}


class LampQa(Benchmark[Question]):
    name = "lamp-qa"
    item_type = Question
    load = staticmethod(items.load)
    verdict_schema = VerdictSchema((Field.scale("match_score", 0, 2),))
    conditions = {
        PLAIN: Condition(reveals=False, is_control=True),
        "rag": Condition(needs=_retriever),
        "random-profile": Condition(needs=_retriever, is_control=True),
        PLANNED: Condition(
            "all", needs=_retriever_and_planner, improves_on=["rag", PLAIN], method=_planner_kind, is_framed=True
        ),
    }
    options_type = Options
    score_rules = ScoreRules.of(
        verdict_schema,
        gating=Gating(["rubric_score"], ["category"]),
        score_range=(0, 1),
        averaged_over="category",
        groupings=[Grouping("site", is_free_text=False)],
    )
    paper_settings = PaperSettings(Decoding(temperature=0.1, top_p=0.95, max_tokens=4096))
    data_layout = DataLayout(
        recipe="forwhom.benchmarks.lamp_qa.recipe:LampQaRecipe",
        imports_verdicts=False,
        official_answers=_official_answers,
        training=Training("train", _training_example),
    )

    async def respond(self, item: Question, trial: Trial, model: Target) -> Reply:
        # The narrative and the rubric are for the judge alone.
        if trial.condition == PLAIN:
            reply = await model.ask([user(trial.prompts.render("question", question=item.question))])
        elif trial.condition == PLANNED:
            reply = await self._ask_with_plan(item, trial, model)
        else:
            message = partial(trial.prompts.render, "question_with_history", question=item.question)
            history = await _history(item, trial, model, frame=message(history=""))
            reply = history.noted_on(await model.ask([user(message(history=history.text))]))
        if reply.tool_calls:
            return reply
        if reply.status == "ok" and not unwrapped(reply.text):
            raise Unscored(replace(reply, status="empty", error="the JSON wrapper holds no answer"))
        return replace(reply, text=unwrapped(reply.text))

    async def typed(self, item: Question, trial: Trial, model: Target) -> Typed:
        if trial.condition == PLAIN:
            return Typed("", item.question)
        history = await _history(item, trial, model, frame=item.question)
        return Typed(history.text, item.question, notes=history.notes)

    async def _ask_with_plan(self, item: Question, trial: Trial, model: Target) -> Reply:
        """The planner and the model see the same posts."""
        planner = trial.helper or model
        history, request = await _to_plan(item, trial, min(model.prompt_room, planner.prompt_room))
        planned = await planner.ask([request])
        if planned.declined:
            raise Unscored(replace(planned, status="error", error="the planner declined, so there is no plan"))
        lines = filter(None, map(str.strip, planned.text.splitlines()))
        plan = "\n".join(retrieval.trimmed(list(lines), PLAN_TOKENS))
        message = trial.prompts.render("question_with_plan", history=history.text, plan=plan, question=item.question)
        reply = history.noted_on(await model.ask([user(message)])).noting(plan=plan)
        return reply if trial.options.planner_tuned else reply.noting(warning=PROMPTED)

    async def judge(self, item: Question, trial: Trial, answer: Reply, judge: Judge) -> Scores:
        # An imported answer may still have its wrapper, and what a tool was called for stands outside it.
        text = answer.said if answer.tool_calls else unwrapped(answer.said)

        async def on(aspect: Aspect) -> Verdict:
            about = {"question": item.question, "narrative": item.narrative, "answer": text}
            question = trial.prompts.render("judge", **about, **aspect.model_dump())
            return await judge.verdict([user(question)], self.verdict_schema, judged=text)

        verdicts = await all_of(map(on, item.aspects))
        matches = [verdict.values["match_score"] for verdict in verdicts]
        reasons = (
            f"{aspect.aspect}: {match}. {verdict.reason or ''}".strip()
            for aspect, match, verdict in zip(item.aspects, matches, verdicts, strict=True)
        )
        return Scores({"rubric_score": sum(matches) / (2 * len(matches))}, "\n".join(reasons), {"match_score": matches})

    def score_names(self, item: Question, condition: str) -> list[str]:
        return ["rubric_score"]

    def figures(self, scores: ScoreTable) -> Iterator[Figure]:
        for condition, table in scores.by_condition():
            metrics = [("rubric_score", table, (0, 1))]
            if condition != PLAIN and (gains := table.minus(scores.under(PLAIN))):
                metrics.append(("gain", gains, (-1, 1)))
            for name, rows, scale in metrics:
                for label, part in rows.whole_and_by_slice("category"):
                    yield Figure(condition, name, part.mean_over("category", scale), label, "score")
