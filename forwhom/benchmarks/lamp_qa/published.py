"""Where in LaMP-QA's code its authors' prompts are. Each conversation there is a system message and a user's."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import AsPublished, PaperSettings
from forwhom.benchmarks.figures import group_of, part_of
from forwhom.benchmarks.lamp_qa.other_judges import METRICS
from forwhom.models.calls import Decoding
from forwhom.sources.authors_code import Script, slot

DECODING = Decoding(temperature=0.1, top_p=0.95, max_tokens=4096)
RETRIEVER, POSTS = "contriever-msmarco", 10
_FORMATTERS = {
    "question": "get_baseline_no_rag_formatter",
    "question_with_history": "get_baseline_rag_formatter",
    "plan": "get_planner_formatter",
    "question_with_plan": "get_generation_with_plan_rag_formatter",
}
_ASKED = {
    "user_prompt": slot("question"),
    "profile": slot("history"),
    "plan": slot("plan"),
    "aspects": slot("lines"),
    "aspect['aspect']": slot("aspect"),
}
_JUDGED = {
    "question": slot("question"),
    "details": slot("narrative"),
    "response": slot("answer"),
    **{f"aspect['{name}']": slot(name) for name in ("aspect", "reason", "evidence")},
}


def _wording(files: Mapping[str, Path]) -> dict[str, str]:
    asking, judging = Script(files["formetters.py"]), Script(files["evaluator.py"])
    conversations = {name: (asking, function, _ASKED) for name, function in _FORMATTERS.items()}
    wording = {}
    for name, (script, function, varying) in {
        **conversations,
        "judge": (judging, "create_eval_prompt", _JUDGED),
    }.items():
        wording[f"{name}_system"] = script.text(script.message(script.function(function), 0))
        wording[name] = script.text(script.message(script.function(function), 1), varying)
    # The reply that their planner is trained to give.
    planner = asking.function(_FORMATTERS["plan"])
    return wording | {
        "plan_of_rubric": asking.text(asking.message(planner, 2), _ASKED),
        "plan_line": asking.text(asking.inside(planner, ast.AugAssign).value, _ASKED),
    }


def _differences_in(conditions: Sequence[str], options: Any) -> Iterator[str]:
    methods = {part_of(each) if group_of(each) in METRICS else each for each in conditions}
    if methods - {"no-personalization"}:
        if RETRIEVER not in options.retriever.lower():
            yield f"The retriever is {options.retriever}, and the paper's was {RETRIEVER}."
        if options.top_k != POSTS:
            yield f"The model gets {options.top_k} posts, and in the paper it got {POSTS}."
        yield "A history that does not fit the model's context_window is trimmed."
    if "random-profile" in methods:
        yield "The authors' code has no random-profile, so it has the prompt of rag, and forwhom draws the other user."
    if "planpers" in methods and options.planner_tuned:
        yield "The planner gets the authors' prompt. One from `forwhom train` was trained on forwhom's."
    elif "planpers" in methods:
        yield "The planner is only prompted, and the paper's was fine-tuned."
    if "rubric-plan" in methods:
        yield "The authors' code has no rubric-plan, so its plan is the reply that their planner is trained to give."
    if any(group_of(each) in METRICS for each in conditions):
        yield "The authors' code has no direct or pairwise judge, so these have forwhom's prompts."


AS_PUBLISHED = AsPublished(
    _wording,
    judge="Qwen2.5-32B-Instruct",
    judge_max_tokens=4096,
    differences=[
        "An answer without its JSON wrapper is judged as it stands, and keeps its line breaks and code fences.",
        "Every model gets the paper's top-p. The authors' code sends OpenAI's models none.",
    ],
    differences_in=_differences_in,
    settings=PaperSettings(DECODING, Decoding(temperature=0, top_p=0.95)),
)
