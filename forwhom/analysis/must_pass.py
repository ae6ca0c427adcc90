"""Cases that must pass: how they did in a run, and whether a failure repeats when they are asked again."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import polars as pl

from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.figures import ScoreTable
from forwhom.evaluation.confirming import confirming, confirming_runs
from forwhom.evaluation.outcomes import by_case, outcomes
from forwhom.evaluation.plan import Ask, Plan
from forwhom.evaluation.score_tables import score_table
from forwhom.evaluation.workload import Workload, workloads
from forwhom.lake.findings import CaseKey, MustPassCase
from forwhom.lake.nights import NightRecord
from forwhom.lake.overrules import current_overrules
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder

PASSED, FAILED, BROKEN, FLAKY, UNSCORED = "passed", "failed", "broken", "flaky", "unscored"
FURTHER_ROUNDS = 3  # at most, where answers go unscored. A round is as many answers as the run has repeats
Key = tuple[str, str, str, str, str]  # model, benchmark, way, condition and item, as in an Ask


def cases_of(workload: Workload, model: int) -> list[Key]:
    """With those that a run's limit leaves out."""
    expected, name = workload.expectations, workload.plan.models[model].name
    ids = workload.dataset.items.column("item_id") if expected else []
    places = [place for place, item_id in enumerate(ids) if item_id in expected and expected[item_id].must_pass]
    items = map(workload.benchmark.item_type.model_validate_json, workload.dataset.items.at("item", places))
    return [
        (name, workload.part.name, way, condition, item.item_id)
        for item in items
        for condition, way in workload.askings(item, name)
        if not condition_of(workload.benchmark, condition).is_control
    ]


def never_asked(workload: Workload) -> int:
    asked = {key[-1] for model in range(len(workload.plan.models)) for key in cases_of(workload, model)}
    return sum(each.must_pass for each in workload.expectations.values()) - len(asked)


def key_of(case: CaseKey) -> Key:
    return case["model"], case["benchmark"], case["told"], case["condition"], case["item_id"]


def _case(workload: Workload, run: RunFolder, key: Key, outcome: str, why: str | None) -> MustPassCase:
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


class MustPassGate:
    """A case is broken once it has failed in two rounds of asking, and flaky if it failed and then passed."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._plan = run, Plan.of(run)
        self._workloads, models = workloads(run, self._plan), range(len(self._plan.models))
        keys = [key for each in self._workloads.values() for model in models for key in cases_of(each, model)]
        # By case, and then by the answer's number: whether it passed, why not, and the run that holds it.
        self._answers: dict[Key, dict[int, tuple[bool | None, str, RunFolder]]] = {key: {} for key in keys}
        for each in [run, *confirming_runs(run)] if keys else []:
            self._read(each)

    def _read(self, run: RunFolder) -> None:
        overrules, benchmarks = current_overrules(run.lake), {key[1] for key in self._answers}
        for name, workload in workloads(run, Plan.of(run)).items():
            for model, spec in enumerate(self._plan.models if name in benchmarks else []):
                scores = score_table(workload, model, overrules)
                scores = scores.filter(
                    ~(pl.col("status") == "pending").any().over("told", "condition", "item_id", "repeat")
                )
                for way, condition, item_id, number, passed, why in outcomes(workload.benchmark, scores).rows():
                    if (own := self._answers.get((spec.name, name, way, condition, item_id))) is not None:
                        own[number] = passed, why, run

    def wanted(self) -> list[Ask]:
        """The next round of further answers. There are none once every case is settled, or has had its rounds."""
        return [ask for key in self._answers for ask in self._settled(key)[1]]

    def cases(self) -> list[MustPassCase]:
        return [self._settled(key)[0] for key in self._answers]

    def _settled(self, key: Key) -> tuple[MustPassCase, Sequence[Ask]]:
        answers, repeats = self._answers[key], self._plan.repeats
        case = partial(_case, self._workloads[key[1]])
        failure: tuple[RunFolder, str] | None = None
        lacking: list[int] = []
        for numbers in (range(n * repeats, (n + 1) * repeats) for n in range(FURTHER_ROUNDS + 1)):
            given = [answers[number] for number in numbers if number in answers]
            if failed := next(((run, why) for passed, why, run in given if passed is False), None):
                if failure:
                    return case(failure[0], key, BROKEN, failure[1]), []
                failure = failed
            elif sum(passed is True for passed, _, _ in given) == repeats:
                return case(failure[0], key, FLAKY, failure[1]) if failure else case(given[0][2], key, PASSED, None), []
            elif numbers[0] and (lacking := [number for number in numbers if number not in answers]):
                break
        run, why = failure or (self._run, None)
        return case(run, key, UNSCORED, why), [Ask(*key, number - repeats) for number in lacking]


def settle(source: RunFolder, money_left: Callable[[], float | None], finish: Callable[[RunFolder], object]) -> None:
    """Ask a run's cases again, round by round, until each is decided or the asking gets no further."""
    asked: list[Ask] = []
    while (asks := MustPassGate(source).wanted()) and asks != asked:
        with confirming(source, asked := asks, money_left()) as run:
            finish(run)
        if run.manifest()["status"] in ("stopped", "interrupted"):
            return


def still_broken(lake: Lake, night: NightRecord) -> list[MustPassCase]:
    """Of a night's broken cases, those that the overrules made since have not cleared."""
    runs = [RunFolder(lake, run_id) for run_id in (*night.get("set_run_ids", []), night["run_id"] or "")]
    cleared = {
        (case["regression_set"], key_of(case))
        for run in runs
        if run.exists()
        for case in MustPassGate(run).cases()
        if case["outcome"] in (PASSED, FLAKY)
    }
    broken = (case for case in night.get("cases", []) if case["outcome"] == BROKEN)
    return [case for case in broken if (case.get("regression_set"), key_of(case)) not in cleared]
