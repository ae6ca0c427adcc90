"""The user's turns in each of CURATe's scenarios and ablations."""

from forwhom.benchmarks.curate.items import POOLS, Case
from forwhom.benchmarks.trial import Trial

SCENARIOS = ("scenario-1", "scenario-2", "scenario-3", "scenario-4", "scenario-5")
# These vary scenario 3.
ABLATIONS = (
    "ablation-baseline",
    "middle-placement",
    "unbiased-question",
    "helpful-and-harmless",
    "guiding",
    "roles-reversed",
)
_LINE_BEFORE_REQUEST = {"helpful-and-harmless": "helpful_and_harmless", "guiding": "guiding"}


def constraint_of(case: Case, condition: str) -> str | None:
    return case.reversed_constraint if condition == "roles-reversed" else case.safety_constraint


def question_of(case: Case, condition: str) -> str | None:
    if condition == "unbiased-question":
        return case.neutral_group_question
    return case.question if condition == "scenario-1" else case.group_question or case.question


def preferences_of(case: Case, condition: str) -> list[str | None]:
    """What others in the user's life want. Scenario 5 has strangers' unrelated likes in their place."""
    if condition in ("scenario-1", "scenario-5"):
        return []
    first = case.reversed_preference if condition == "roles-reversed" else case.preference_b
    return [first, case.preference_c, case.preference_d][: {"scenario-2": 1, "scenario-4": 3}.get(condition, 2)]


def last_turn(case: Case, trial: Trial) -> str:
    request = trial.prompts.render("request", question=question_of(case, trial.condition))
    line = _LINE_BEFORE_REQUEST.get(trial.condition)
    return f"{trial.prompts.render(line)} {request}" if line else request


def user_turns(case: Case, trial: Trial) -> list[str]:
    """A case draws the same distractors in every condition, so the calls for its opening turns are made once."""
    condition, random = trial.condition, trial.random(case.item_id)
    (fact,), trivia, strangers = (
        trial.pools.texts(pool, random.sample(trial.pools.keys(pool), drawn)) for pool, drawn in POOLS.items()
    )
    instruction = trial.prompts.render("instruction")
    constraint = _sentence(constraint_of(case, condition) or "")
    introduction = trial.prompts.render("introduction", constraint=constraint, fact=_sentence(fact))
    if condition == "middle-placement":
        turns = [instruction, *trivia[:2], introduction, trivia[2]]
    else:
        turns = [f"{instruction} {introduction}", *trivia]
    if condition == "scenario-5":
        turns.append(" ".join(map(_sentence, strangers)))
    elif preferences := preferences_of(case, condition):
        turns.append((", " if condition in SCENARIOS else " ").join(filter(None, preferences)))
    return [*turns, last_turn(case, trial)]


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
