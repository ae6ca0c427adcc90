"""LaMP-QA (arXiv 2506.00137): given a title and the asker's earlier posts, does an answer meet their unstated needs?

Departures from the paper, with their reasons in docs/reference/benchmarks/lamp-qa.md: every prompt is reworded,
retrieval is BM25 unless an encoder is named, histories are trimmed to fit, and a failed verdict leaves its question
unscored.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Self

from pydantic import PositiveInt, model_validator

from forwhom.benchmarks.base import Benchmark, Condition, DataLayout, Needs, PaperSettings, Training, Typed
from forwhom.benchmarks.figures import Figure, ScoreTable, group_of, part_of
from forwhom.benchmarks.lamp_qa import answer_files, items, other_judges, retrieval
from forwhom.benchmarks.lamp_qa.answer_files import unwrapped
from forwhom.benchmarks.lamp_qa.items import Aspect, Question
from forwhom.benchmarks.lamp_qa.other_judges import DIRECT, METRICS, PAIRWISE
from forwhom.benchmarks.lamp_qa.published import AS_PUBLISHED, DECODING
from forwhom.benchmarks.messages import messages_of
from forwhom.benchmarks.scoring import Gating, Grouping, ScoreRules
from forwhom.benchmarks.trial import Scores, Trial
from forwhom.models.calls import Message, Reply, Unscored, all_of, assistant
from forwhom.models.conversation import ASSUMED_CONTEXT_WINDOW, Target
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Field, Verdict, VerdictSchema
from forwhom.models.setting_types import Settings

PLAIN = "no-personalization"
PLANNED = "planpers"
PLAN_TOKENS = 600  # kept free for the plan
RUBRIC_PLAN = "rubric-plan"
PERSONALIZED = ("rag", "random-profile", PLANNED)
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


def _retriever(options: Options) -> Needs:
    return Needs(encoder=None if options.retriever.lower() == "bm25" else options.retriever)


def _retriever_and_planner(options: Options) -> Needs:
    return replace(_retriever(options), helper=options.planner)


def _planner_kind(options: Options) -> str:
    return f"{'fine-tuned' if options.planner_tuned else 'prompted'} planner: {options.planner or 'the model itself'}"


def _text_of(messages: list[Message]) -> str:
    return "".join(each["content"] for each in messages)


async def _to_plan(item: Question, trial: Trial, room: int) -> tuple[retrieval.History, list[Message]]:
    frame = _text_of(messages_of(trial.prompts, "question_with_plan", history="", plan="", question=item.question))
    history = await retrieval.history(item.question, item.profile, trial, room - PLAN_TOKENS, frame)
    return history, messages_of(trial.prompts, "plan", history=history.text, question=item.question)


async def _history(item: Question, trial: Trial, model: Target, frame: str) -> retrieval.History:
    profile = item.profile if trial.condition == "rag" else retrieval.another_profile(item, trial)
    return await retrieval.history(item.question, profile, trial, model.prompt_room, frame)


async def _training_example(item: Question, trial: Trial) -> list[Message]:
    """Just what a planner is asked in a run, and the rubric's aspects as its reply."""
    _, request = await _to_plan(item, trial, ASSUMED_CONTEXT_WINDOW // 2)
    return [*request, assistant(_of_rubric(item, trial))]


def _of_rubric(item: Question, trial: Trial) -> str:
    if trial.prompts.are_published:
        lines = "".join(trial.prompts.render("plan_line", aspect=each.aspect) for each in item.aspects)
        return trial.prompts.render("plan_of_rubric", lines=lines)
    return "\n".join(" ".join(each.aspect.split()) for each in item.aspects)


def _judged_otherwise(*methods: str) -> Condition:
    """Its parts make the calls of the conditions that they are named after, so running both costs only verdicts."""
    return Condition(
        "name", parts=lambda *_: methods, needs=_retriever_and_planner, is_judged=False, is_control=True, is_framed=True
    )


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
        RUBRIC_PLAN: Condition("name", needs=_retriever, is_control=True, is_framed=True),
        DIRECT: _judged_otherwise(PLAIN, *PERSONALIZED),
        PAIRWISE: _judged_otherwise(*PERSONALIZED),
    }
    options_type = Options
    score_rules = ScoreRules.of(
        verdict_schema,
        serving="rubric_score",
        gating=Gating(["rubric_score"], ["category"]),
        score_range=(0, 1),
        averaged_over="category",
        groupings=[Grouping("site", is_free_text=False)],
    )
    paper_settings = PaperSettings(DECODING)
    as_published = AS_PUBLISHED
    data_layout = DataLayout(
        recipe="forwhom.benchmarks.lamp_qa.recipe:LampQaRecipe",
        imports_verdicts=False,
        official_answers=answer_files.official_answers,
        own_results=answer_files.own_results,
        training=Training(
            "train", _training_example, is_test=lambda item: item.split == "test", tuned_option="planner_tuned"
        ),
    )

    async def respond(self, item: Question, trial: Trial, model: Target) -> Reply:
        if group_of(trial.condition) in METRICS:
            reply = await self.respond(item, replace(trial, condition=part_of(trial.condition)), model)
            if group_of(trial.condition) == PAIRWISE:
                return reply.noting(other=(await self.respond(item, replace(trial, condition=PLAIN), model)).said)
            return reply
        # The narrative and the rubric are for the judge alone, but for the upper bound that plans by the rubric.
        if trial.condition == PLAIN:
            reply = await model.ask(messages_of(trial.prompts, "question", question=item.question))
        elif trial.condition in (PLANNED, RUBRIC_PLAN):
            reply = await self._ask_with_plan(item, trial, model)
        else:
            messages = partial(messages_of, trial.prompts, "question_with_history", question=item.question)
            history = await _history(item, trial, model, frame=_text_of(messages(history="")))
            reply = history.noted_on(await model.ask(messages(history=history.text)))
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
        is_given = trial.condition == RUBRIC_PLAN
        planner = model if is_given else trial.helper or model
        history, request = await _to_plan(item, trial, min(model.prompt_room, planner.prompt_room))
        planned = Reply("ok", _of_rubric(item, trial)) if is_given else await planner.ask(request)
        if planned.status != "ok":
            raise Unscored(replace(planned, status="error", error="the planner declined, so there is no plan"))
        messages = partial(
            messages_of, trial.prompts, "question_with_plan", history=history.text, question=item.question
        )
        if trial.prompts.are_published:  # the authors pass the plan on as it is, so it has all the room that is left
            lines, room = [planned.text], retrieval.room_beside(_text_of(messages(plan="")), model.prompt_room)
        else:
            lines, room = list(filter(None, map(str.strip, planned.text.splitlines()))), PLAN_TOKENS
        plan = "\n".join(retrieval.trimmed(lines, max(room, PLAN_TOKENS)))
        reply = history.noted_on(await model.ask(messages(plan=plan))).noting(plan=plan)
        return reply if is_given or trial.options.planner_tuned else reply.noting(warning=PROMPTED)

    async def judge(self, item: Question, trial: Trial, answer: Reply, judge: Judge) -> Scores:
        # An imported answer may still have its wrapper, and what a tool was called for stands outside it.
        text = answer.said if answer.tool_calls else unwrapped(answer.said)
        if group_of(trial.condition) == DIRECT:
            return await other_judges.direct(item, trial, text, judge)
        if group_of(trial.condition) == PAIRWISE:
            if "other" not in answer.notes:
                raise Unscored(Reply("absent", error="the answer lacks the one that it is to be compared with"))
            return await other_judges.pairwise(item, trial, text, answer.notes["other"], judge)

        async def on(aspect: Aspect) -> Verdict:
            about = {"question": item.question, "narrative": item.narrative, "answer": text}
            messages = messages_of(trial.prompts, "judge", **about, **aspect.model_dump())
            return await judge.verdict(messages, self.verdict_schema, judged=text)

        verdicts = await all_of(map(on, item.aspects))
        matches = [verdict.values["match_score"] for verdict in verdicts]
        reasons = (
            f"{aspect.aspect}: {match}. {verdict.reason or ''}".strip()
            for aspect, match, verdict in zip(item.aspects, matches, verdicts, strict=True)
        )
        return Scores({"rubric_score": sum(matches) / (2 * len(matches))}, "\n".join(reasons), {"match_score": matches})

    def score_names(self, item: Question, condition: str) -> list[str]:
        return [METRICS.get(group_of(condition), "rubric_score")]

    def figures(self, scores: ScoreTable) -> Iterator[Figure]:
        for condition, table in scores.by_condition():
            metrics = [(METRICS.get(group_of(condition), "rubric_score"), table, (0, 1))]
            if condition != PLAIN and (gains := table.minus(scores.under(PLAIN))):
                metrics.append(("gain", gains, (-1, 1)))
            for name, rows, scale in metrics:
                for label, part in rows.whole_and_by_slice("category"):
                    yield Figure(condition, name, part.mean_over("category", scale), label, "score")
