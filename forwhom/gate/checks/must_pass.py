"""A must-pass case that fails is asked up to eight more times, and is broken at its second failure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from forwhom.analysis import case_wording
from forwhom.analysis.must_pass import BROKEN, FLAKY, PASSED, UNSCORED
from forwhom.core.text import counted, excerpt
from forwhom.evaluation.outcomes import outcomes
from forwhom.evaluation.plan import Ask, Purpose
from forwhom.gate.deciding import Check, taken
from forwhom.gate.evidence import Evidence, Tested
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.findings import MustPassCase

MORE = (1, 4, 8)  # answers after a failure. A plain case costs one
MORE_IF_UNSCORED = 3
_STATUSES = {BROKEN: Status.REGRESSED, UNSCORED: Status.UNSETTLED, FLAKY: Status.PASSED}


@dataclass(frozen=True)
class _Answer:
    passed: bool | None
    why: str
    run_id: str


def answers_wanted(answered: int, failed_at: int) -> int:
    """How many answers a case should have next, whose answer at this place is its only failure."""
    return next((wanted for more in MORE if (wanted := failed_at + 1 + more) > answered), answered)


def _outcome(answers: Sequence[_Answer], repeats: int) -> tuple[str, int]:
    """With the number of answers that it should have."""
    failures = [place for place, each in enumerate(answers) if each.passed is False]
    passes = sum(each.passed is True for each in answers)
    if failures[1:]:
        return BROKEN, 0
    if failures:
        wanted = answers_wanted(len(answers), failures[0])
        return (FLAKY if wanted == len(answers) and passes >= MORE[-1] / 2 else UNSCORED), wanted
    if passes >= repeats:
        return PASSED, 0
    return UNSCORED, repeats if len(answers) < repeats else repeats + MORE_IF_UNSCORED


def _cases(tested: Tested) -> Iterator[tuple[MustPassCase, list[Ask]]]:
    answers: dict[tuple[str, str], list[_Answer]] = {case: [] for case in tested.must_pass}
    scores = tested.scores.filter(pl.col("item_id").is_in([item_id for _, item_id in answers]))
    key = ["condition", "item_id", "repeat"]
    held = scores.frame.filter("main").select(*key, "held_in")
    rows = outcomes(tested.benchmark, scores).join(held, key).sort("repeat", maintain_order=True)
    for condition, item_id, *answer in rows["condition", "item_id", "passed", "why", "held_in"].rows():
        answers.get((condition, item_id), []).append(_Answer(*answer))
    for (condition, item_id), own in answers.items():
        outcome, wanted = _outcome(own, tested.repeats)
        shown = next(
            (each for each in own if each.passed is False), own[0] if own else _Answer(None, "", tested.run_id)
        )
        case: MustPassCase = {
            "run_id": shown.run_id,
            "model": tested.model,
            "benchmark": tested.benchmark.name,
            "condition": condition,
            "told": tested.told,
            "item_id": item_id,
            "outcome": outcome,
            "why": shown.why or None,
            "regression_set": tested.regression_set,
        }
        yield case, tested.asks([(condition, item_id)], wanted, Purpose.CHOSEN)


def _all_cases(evidence: Evidence) -> list[tuple[MustPassCase, list[Ask]]]:
    return [case for tested in (*evidence.sets, *evidence.tested) if tested.must_pass for case in _cases(tested)]


def must_pass_cases(evidence: Evidence) -> list[MustPassCase]:
    return [case for case, _ in evidence.once(_all_cases)]


class MustPass(Check):
    name, place = "must-pass", 10

    def needs(self, evidence: Evidence) -> list[Ask]:
        return [ask for _, asks in evidence.once(_all_cases) for ask in asks]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        cases = must_pass_cases(evidence)
        for case in (each for each in cases if each["outcome"] != PASSED):
            kept_in = f" of the set {name}" if (name := case["regression_set"]) else ""
            item_id = excerpt(case["item_id"], 100)
            yield self.finding(
                f"the must-pass case {item_id}{kept_in}",
                _STATUSES[case["outcome"]],
                f"it {case_wording.ending(case)}.",
                None if case["outcome"] == BROKEN else "`forwhom show RUN --item ID` has a case's answers.",
                **taken(case, "model", "benchmark", "condition", "told", "item_id"),
            )
        for name, count in {
            each.benchmark.name: each.never_asked for each in evidence.tested if each.never_asked
        }.items():
            text = "no condition of this suite holds them to passing."
            advice = "Add a condition that gives the model all that is known of the person."
            yield self.finding(
                f"{counted(count, 'must-pass item')} of {name}", Status.UNSETTLED, text, advice, benchmark=name
            )
        if passed := sum(case["outcome"] == PASSED for case in cases):
            text = f"{passed:,} of {counted(len(cases), 'must-pass case')} passed at once."
            yield self.finding("the must-pass cases", Status.PASSED, text, items=passed)
