"""Cases that must pass: which a run has, and how they did in it."""

from collections.abc import Iterator
from typing import cast

from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.figures import ScoreTable
from forwhom.evaluation.outcomes import by_case, outcomes
from forwhom.evaluation.plan import AnswerKey
from forwhom.evaluation.workload import Workload
from forwhom.lake.findings import CaseKey, MustPassCase
from forwhom.lake.runs import RunFolder

PASSED, FAILED, BROKEN, FLAKY, UNSCORED = "passed", "failed", "broken", "flaky", "unscored"


def cases_of(workload: Workload, model: int) -> list[AnswerKey]:
    """With those that a run's limit leaves out."""
    name = workload.plan.models[model].name
    items = workload.items_named({item_id for item_id, each in workload.expectations.items() if each.must_pass})
    return [
        AnswerKey(name, workload.part.name, way, condition, item.item_id)
        for item in items
        for condition, way in workload.askings(item, name)
        if not condition_of(workload.benchmark, condition).is_control
    ]


def never_asked(workload: Workload) -> int:
    asked = {key[-1] for model in range(len(workload.plan.models)) for key in cases_of(workload, model)}
    return sum(each.must_pass for each in workload.expectations.values()) - len(asked)


def key_of(case: CaseKey) -> AnswerKey:
    return AnswerKey(case["model"], case["benchmark"], case["told"], case["condition"], case["item_id"])


def _case(workload: Workload, run: RunFolder, key: AnswerKey, outcome: str, why: str | None) -> MustPassCase:
    model, benchmark, way, condition, item_id = key
    return {
        "run_id": run.run_id,
        "model": model,
        "benchmark": benchmark,
        "condition": condition,
        "told": way,
        "item_id": item_id,
        "outcome": outcome,
        "why": why or None,
        "regression_set": workload.dataset.name if workload.expectations[item_id].asked_in else None,
    }


def in_run(workload: Workload, model: int, scores: ScoreTable) -> Iterator[MustPassCase]:
    """Those that the run itself asked."""
    if keys := {key[2:]: key for key in cases_of(workload, model)}:
        for *own, passed, why in by_case(outcomes(workload.benchmark, scores)).rows():
            if key := keys.get(cast(tuple[str, str, str], tuple(own))):
                yield _case(workload, workload.run, key, {True: PASSED, False: FAILED, None: UNSCORED}[passed], why)
