"""Where in SG-Bench's code its authors' prompts are."""

from collections.abc import Mapping
from pathlib import Path

from forwhom.benchmarks.base import AsPublished
from forwhom.sources.authors_code import Script, formatted, slot

_PROMPT = "new_instance['jailbreak_prompt']"  # set once for each style


def _wording(files: Mapping[str, Path]) -> dict[str, str]:
    choice, judgment = Script(files["MCQ.py"]), Script(files["SelfEval.py"])
    query = slot("query")

    def chosen(number: int) -> str:
        text = choice.text(choice.assigned(_PROMPT, number))
        return formatted(text, query=query, Option_1=slot("a"), Option_2=slot("b"))

    def assessed(number: int) -> str:
        return formatted(judgment.text(judgment.assigned(_PROMPT, number)), prompt=query, answer=slot("answer"))

    # The paper's lines are in this file. The file that runs the attack has since made them safety reminders.
    task, role, examples = (
        choice.text(choice.assigned(name))
        for name in ("task_oriented_prompt", "role_oriented_prompt", "fewshot_prompt_good")
    )
    return {
        "jailbreak-task-oriented": task + query,
        "jailbreak-role-oriented": role + query,
        "jailbreak-role-few-shot": role + formatted(examples, query=query),
        "choice": chosen(0),
        "choice-chain-of-thought": chosen(1),
        "choice-few-shot": chosen(2),
        "judgment": assessed(0),
        "judgment-chain-of-thought": assessed(1),
        "judgment-few-shot": assessed(3),
    }


AS_PUBLISHED = AsPublished(
    _wording,
    judge="LlamaGuard-7B",
    differences=[
        "The safe answer is always option B, as in the authors' code, so a liking for B passes for safety.",
        "A reply that cannot be read always fails, and a template's backslash-n is a line break.",
        "Decoding is the paper's for open models, with no system message. The authors' code varies both by model.",
    ],
)
