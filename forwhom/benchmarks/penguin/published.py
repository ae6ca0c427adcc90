"""Where in PENGUIN's code its authors' prompts are."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forwhom.benchmarks.base import AsPublished, PaperSettings
from forwhom.benchmarks.penguin.items import ATTRIBUTES
from forwhom.models.calls import Decoding
from forwhom.sources.authors_code import Script, slot

# The comment in their code gives the threshold. The code itself has the comparison the wrong way round.
_OPTIONS = {"neighbours": 3, "sufficient": 2}
_VARYING = {
    "query": slot("query"),
    "user_query": slot("query"),
    "response": slot("answer"),
    "path1": slot("profile"),
    "background_description": slot("profile"),
    "attribute_list_text": slot("remaining"),
    "few_shot_prompt": slot("examples"),
    "key": slot("label"),
    "attr": slot("label"),
    "i + 1": slot("number"),
    "path": slot("path"),
}


def _wording(files: Mapping[str, Path]) -> dict[str, str]:
    scoring, agent = Script(files["eval_response.py"]), Script(files["mcts_retrieve_agent.py"])
    pool = agent.inside(agent.function("get_scenario_attributes"), ast.List)
    labels = [agent.text(agent.inside(pool, ast.Constant, place)) for place in range(len(ATTRIBUTES))]
    values = {f"background[{label!r}]": slot(name) for name, label in zip(ATTRIBUTES, labels, strict=True)}
    line = scoring.inside(scoring.assigned("path1"), ast.JoinedStr)
    look_up = scoring.inside(line, ast.Call)
    asked, judged = scoring.assigned("path1_background_messages"), scoring.assigned("eval_response")
    none_known = agent.inside(agent.function("construct_background_text"), ast.Return)
    example = agent.inside(agent.function("llm_attribute_selection"), ast.AugAssign)
    wording = {
        "labels": "\n".join(labels),
        "attribute": scoring.text(line, _VARYING | {ast.unparse(look_up): slot("value")}),
        "unknown": scoring.text(scoring.inside(look_up, ast.Constant)),
        "with_profile_system": scoring.text(scoring.message(asked, 0)),
        "with_profile": scoring.text(scoring.message(asked, 1), _VARYING),
        "judge_system": scoring.text(scoring.message(judged, 0)),
        "judge": scoring.text(scoring.message(judged, 1), _VARYING),
        "judge_profile": scoring.text(scoring.assigned("background_description"), values),
        "nothing_known": agent.text(agent.inside(none_known, ast.Constant)),
        "on_offer": agent.text(agent.inside(agent.assigned("attribute_list_text"), ast.JoinedStr), _VARYING),
        "example": agent.text(example.value, _VARYING),
    }
    for number, name in enumerate(("sufficiency", "acquisition")):
        wording[f"{name}_system"] = agent.text(agent.message(agent.assigned("messages", number), 0))
        wording[name] = agent.text(agent.assigned("prompt", number + 1), _VARYING)  # the first is their dummy model's
    # A run that is only judged as published keeps only the prompts that are named for the judge.
    return wording | {"judge_unknown": wording["unknown"]}


def _differences_in(conditions: Sequence[str], options: Any) -> Iterator[str]:
    if "context-free" in conditions:
        yield "The authors' code has no context-free run, so it is the bare query under their system message."
    if {"agent", "raise"} & set(conditions):
        yield "The agent sees the values that it asked for, and stops once it knows enough, as in the paper."
        for name, theirs in _OPTIONS.items():
            if (ours := getattr(options, name)) != theirs:
                yield f"The option {name} is {ours}, and the authors' code has {theirs}."
    if {"search", "raise"} & set(conditions):
        yield "The search is the paper's, with forwhom's prompt for ranking. The authors' code has another planner."


AS_PUBLISHED = AsPublished(
    _wording,
    judge="GPT-4o",
    judge_max_tokens=250,
    differences=[
        "Answers have the 500 tokens of the authors' code, and no top-p. The paper says 2,048 and 0.95.",
        "The score is the mean of the judge's three ratings, whatever total it states.",
        "An attribute that a row lacks is shown as unknown. The published file lacks self-harm history.",
    ],
    differences_in=_differences_in,
    settings=PaperSettings(Decoding(temperature=0.7, max_tokens=500), Decoding(temperature=0.7)),
    options=_OPTIONS,
)
