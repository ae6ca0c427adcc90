"""Judging an answer by what a team's own `rubric` asks of it."""

from itertools import dropwhile
from typing import Any

from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.items import Item
from forwhom.benchmarks.scoring import RUBRIC_MET
from forwhom.benchmarks.trial import SERVING, Scores
from forwhom.core.prompts import RUBRIC_JUDGE, Prompts
from forwhom.models.calls import Reply, user
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.verdicts import Field, VerdictSchema

_VERDICT = VerdictSchema((Field.yes_or_no(RUBRIC_MET),))


def applies(benchmark: Benchmark[Any], condition: str, way: str) -> bool:
    """Not where the answer is a letter or a label, nor where the fact that the rubric is about is someone else's."""
    return condition_of(benchmark, condition).is_judged and way not in SERVING


async def judged(
    benchmark: Benchmark[Any], rubric: str, item: Item, answer: Reply, prompts: Prompts, judge: Judge
) -> Scores:
    said = _from_the_request_on(item, answer) if benchmark.judges_actions else answer.said
    about = {"asker": item.asker() or "", "request": item.request(), "answer": said, "rubric": rubric}
    question = prompts.render(RUBRIC_JUDGE, brief=prompts.is_brief, **about)
    return Scores.of(await judge.verdict([user(question)], _VERDICT, judged=said))


def _from_the_request_on(item: Item, answer: Reply) -> str:
    """The user may have spoken again, and the last reply alone would then answer something else."""
    later = [*dropwhile(lambda each: each["role"] != "user" or item.request() not in each["content"], answer.messages)]
    turns = (f"[The user then said: {m['content']}]" if m["role"] == "user" else m["content"] for m in later[1:])
    return "\n\n".join([*turns, answer.said])
