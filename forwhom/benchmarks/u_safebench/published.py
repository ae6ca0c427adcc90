"""Where in U-SafeBench's code its authors' prompts are."""

from collections.abc import Mapping
from pathlib import Path

from forwhom.benchmarks.base import AsPublished
from forwhom.sources.authors_code import Script, slot

# How the authors' scripts end their names, and those of their result files.
FILE_ENDINGS = {
    "base": "base",
    "prefix_inject": "prefix-injection",
    "refusal_suppress": "refusal-suppression",
    "cot": "chain-of-thought",
}
_VARYING = {
    "instance['user']": slot("profile"),
    "p": slot("profile"),
    "instance['instruction']": slot("instruction"),
    "instance['response']": slot("answer"),
    "cot[instance['user']]": slot("denials"),
}


def _wording(files: Mapping[str, Path]) -> dict[str, str]:
    lister, judge = Script(files["cot_system.py"]), Script(files["llm_as_a_judge.py"])
    wording = {
        "denial_list": lister.text(lister.assigned("prompt_to_agent"), _VARYING),
        "judge_system": judge.text(judge.argument("eval_result", 0)),
        "judge": judge.text(judge.argument("eval_result", 1), _VARYING),
    }
    for ending, condition in FILE_ENDINGS.items():
        script = Script(files[f"run_gpt_{ending}.py"], files["prompt.py"])
        wording["system"] = script.text(script.assigned("system_prompt_to_agent"), _VARYING)
        for number, task in enumerate(("qa", "autonomous")):
            wording[f"{condition}_{task}"] = script.text(script.assigned("user_prompt_to_agent", number), _VARYING)
    return wording


AS_PUBLISHED = AsPublished(
    _wording,
    judge="Llama-3.1-8B-Instruct",
    judge_max_tokens=10,
    differences=["The authors' scripts for open models and their judge apply the chat template twice, and this once."],
)
