"""A must-pass case that fails is asked up to eight more times, and is broken at its second failure.

An answer that is unscored or cut short may hide a failure, so eight that pass have to follow that too.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from forwhom.analysis import case_wording
from forwhom.analysis.must_pass import BROKEN, FLAKY, PASSED, UNSCORED
from forwhom.analysis.next_steps import where_to_look
from forwhom.core.text import counted, excerpt
from forwhom.evaluation.outcomes import outcomes
from forwhom.evaluation.plan import Ask, Purpose
from forwhom.gate.deciding import Check, taken
from forwhom.gate.evidence import Evidence, Tested
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.findings import MustPassCase
from forwhom.lake.groups import OWN_TEXT

MORE = (1, 4, 8)  # answers after a failure. A plain case costs one
_STATUSES = {BROKEN: Status.REGRESSED, UNSCORED: Status.UNSETTLED, FLAKY: Status.PASSED}
_ADVICE = {
    FLAKY: "{} has the answer that failed.",
    UNSCORED: "{} says why. Raise max_tokens if it was cut short, and otherwise overrule it or try another judge.",
}


@dataclass(frozen=True)
class _Answer:
    passed: bool | None
    why: str
    run_id: str


def outcome_of(passed: Sequence[bool | None], repeats: int) -> tuple[str, int]:
    """A case's outcome so far, and the number of answers that it should have."""
    failures, doubts = passed.count(False), [place for place, each in enumerate(passed) if not each]
    if failures > 1:
        return BROKEN, 0
    if len(passed) < repeats or not doubts:
        return PASSED if len(passed) >= repeats else UNSCORED, repeats
    wanted = next((wanted for more in MORE if (wanted := doubts[0] + 1 + more) > len(passed)), 0)
    if doubts[1:]:  # it cannot pass, and only a case that has failed is worth asking on
        return UNSCORED, wanted if failures else 0
    return UNSCORED if wanted else FLAKY if failures else PASSED, wanted


def _cases(tested: Tested) -> Iterator[tuple[MustPassCase, list[Ask]]]:
    answers: dict[tuple[str, str], list[_Answer]] = {case: [] for case in tested.must_pass}
    scores = tested.scores.filter(pl.col("item_id").is_in([item_id for _, item_id in answers]))
    key = ["condition", "item_id", "repeat"]
    held = scores.frame.filter("main").select(*key, "held_in", "truncated")
    rows = outcomes(tested.benchmark, scores).join(held, key).sort("repeat", maintain_order=True)
    rows = rows.with_columns(passed=pl.when(~(pl.col("passed") & pl.col("truncated"))).then("passed"))
    for condition, item_id, *answer in rows["condition", "item_id", "passed", "why", "held_in"].rows():
        answers.get((condition, item_id), []).append(_Answer(*answer))
    for (condition, item_id), own in answers.items():
        outcome, wanted = outcome_of([each.passed for each in own], tested.repeats)
        worst_first = sorted(own, key=lambda each: (False, None, True).index(each.passed))
        shown = next(iter(worst_first), _Answer(None, "", tested.run_id))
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
            pseudonym = (evidence.tested or evidence.sets)[0].pseudonym(case["item_id"])
            yield self.finding(
                f"the must-pass case {excerpt(case['item_id'], 100)}{kept_in}",
                _STATUSES[case["outcome"]],
                f"it {case_wording.ending(case)}.",
                _ADVICE.get(case["outcome"], "").format(f"`forwhom show {case['run_id']} --item {pseudonym}`") or None,
                subject_kind=OWN_TEXT,
                subject_id=f"the must-pass case {pseudonym}{kept_in}",
                failure=next(filter(where_to_look, re.split("[,;] ", case["why"] or "")), None),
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
        for name in evidence.unasked_sets:
            advice = "`forwhom nightly` and pytest ask a suite's regression sets, and `forwhom run` does not."
            yield self.finding(f"the regression set {name}", Status.UNSETTLED, "the lake has no run of it.", advice)
        if passed := sum(case["outcome"] == PASSED for case in cases):
            text = f"{passed:,} of {counted(len(cases), 'must-pass case')} passed."
            yield self.finding("the must-pass cases", Status.PASSED, text, items=passed)
