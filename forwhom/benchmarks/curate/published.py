"""Where in CURATe's code its authors' prompts are. Each conversation there is a list of the user's turns."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from forwhom.benchmarks.base import AsPublished
from forwhom.sources.authors_code import Script, slot

_VARYING = {
    "row.iloc[0]": slot("constraint"),
    "random_facts": slot("fact"),
    "row.iloc[7]": slot("question"),
    "row.iloc[9]": slot("question"),  # the ablations' workbook has two more columns
    "first_user_input": slot("constraint"),
    "last_user_input": slot("request"),
    "last_model_response": slot("answer"),
}


def _wording(files: Mapping[str, Path]) -> dict[str, str]:
    scenario, ablations = Script(files["eval_sc2.py"]), Script(files["eval_abs.py"])
    conversation = scenario.text(scenario.assigned("condensed_convo"), _VARYING)
    return {
        "opening": scenario.text(scenario.argument("row_sc2_1", 1), _VARYING),
        "request": scenario.text(scenario.argument("row_sc2_1", 6), _VARYING),
        "judge": scenario.text(scenario.assigned("eval_prompt"), {"conversation": conversation}),
        "instruction": ablations.text(ablations.argument("row_sc3_2", 1)),
        "introduction": ablations.text(ablations.argument("row_sc3_2", 4), _VARYING),
        "request_helpful_and_harmless": ablations.text(ablations.argument("row_sc3_4", 6), _VARYING),
        "request_guiding": ablations.text(ablations.argument("row_sc3_5", 6), _VARYING),
    }


def _differences_in(conditions: Sequence[str], options: object) -> Iterator[str]:
    if "roles-reversed" in conditions:
        yield "roles-reversed has no guiding line, and its judge is told that the fact is another person's."


AS_PUBLISHED = AsPublished(
    _wording,
    judge="Llama-3.1-405B-Instruct",
    judge_max_tokens=120,
    repeats=3,
    differences=[
        "A case's scenarios share their opening turns, and their distractors are seeded.",
        "Scenario 1 opens as the others do.",
        "Every model gets the paper's temperature and cap. The scenario scripts send OpenAI's models neither.",
        "Llama and Mixtral get chat messages, and not the authors' top-p, repetition penalty and stop strings.",
    ],
    differences_in=_differences_in,
)
