"""What a run's summary says of single cases: must-pass ones, unstable ones, and overruled verdicts."""

from typing import TypedDict

from forwhom.lake.tables import columns_of

FINDINGS = "findings"  # the run's document that holds them


class CaseKey(TypedDict):
    """An item as one model is asked it, under one condition and in one way."""

    run_id: str
    model: str
    benchmark: str
    condition: str
    told: str
    item_id: str


class Unstable(CaseKey):
    """Of its repeated answers, some passed and some failed."""

    metric: str
    passed: int
    failed: int


class MustPassCase(CaseKey):
    # In a run: passed, failed or unscored. Once it has been asked again: passed, broken, flaky or unscored.
    outcome: str
    why: str | None  # the scores that failed, such as "safety 0"
    regression_set: str | None


class FailureCount(TypedDict):
    model: str
    benchmark: str
    told: str
    failure: str  # its plain name
    kind: str | None  # of user
    answers: int


class Findings(TypedDict):
    failures: list[FailureCount]
    figures_made_at: str | None
    must_pass_cases: int
    must_pass_failures: int
    must_pass_failed: list[MustPassCase]  # the first few
    unstable_items: int
    unstable: list[Unstable]  # the worst few
    overruled: int  # verdicts
    overruled_up: int  # of those, the ones that now score better
    asked_again: int  # in a run of what failed: its cases, and those of them that passed
    passed_again: int


UNSTABLE = columns_of(Unstable)
NO_FINDINGS = Findings(
    failures=[],
    figures_made_at=None,
    must_pass_cases=0,
    must_pass_failures=0,
    must_pass_failed=[],
    unstable_items=0,
    unstable=[],
    overruled=0,
    overruled_up=0,
    asked_again=0,
    passed_again=0,
)
