"""Reading the score that a person gives, and finding the verdict that it stands for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from forwhom.analysis.calibration.cases import Case, scored_by_person, shown_to_judge
from forwhom.benchmarks.merits import Merits
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import CHECK_RATES, Range
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import UsageError
from forwhom.core.prompts import Prompts
from forwhom.core.text import excerpt


@dataclass(frozen=True)
class Decided:
    scores: dict[str, float]
    verdict: dict[str, Any]
    labels: list[dict[str, int]]


def decide(case: Case, prompts: Prompts, metric: str, typed: str, verdict: Mapping[str, Any] | None) -> Decided:
    """`verdict` is the one to be changed. It is None for a score that no verdict of the benchmark's judge gives."""
    benchmark = get_benchmark(case.benchmark)
    possible = {} if verdict is None else run_apart(_possible(case, prompts, metric, verdict))
    scale = (min(possible), max(possible)) if len(possible) > 1 else (0.0, 1.0)
    if not possible and metric not in CHECK_RATES:
        scale = benchmark.score_rules.main_range
    value = _number(typed, scale, is_turned=metric in benchmark.lower_is_better)
    if value in possible:
        return possible[value]
    # A mean of several verdicts, as in LaMP-QA, can lie between theirs.
    is_mean = any(len(each.labels) > 1 for each in possible.values()) and not Merits(benchmark).is_pass_or_fail
    if value is not None and (scale[0] <= value <= scale[1] if is_mean else not possible and value in scale):
        return Decided({metric: value}, dict(verdict or {}), [])
    if len(possible) == 1:
        raise UsageError(f"No verdict can change {metric} here, as the answer broke a rule on tools.")
    numbers = (
        "a number from {:g} to {:g}".format(*scale)
        if is_mean
        else ", ".join(f"{n:g}" for n in sorted(possible) or scale)
    )
    raise UsageError(f"{excerpt(typed, 40)!r} is no score for {metric}. Give pass, fail, or {numbers}.")


def _number(typed: str, scale: Range, *, is_turned: bool) -> float | None:
    worst, best = reversed(scale) if is_turned else scale
    word = typed.strip().lower()
    if re.fullmatch(r"-?(\d{1,9}([.,]\d+)?|\.\d+)", word, re.ASCII):
        return float(word.replace(",", "."))
    return {"pass": best, "passed": best, "fail": worst, "failed": worst}.get(word)


async def _possible(case: Case, prompts: Prompts, metric: str, verdict: Mapping[str, Any]) -> dict[float, Decided]:
    """By the score that each gives, through the benchmark's own code.

    A score that is one field of the verdict changes that field. Any other sets every field, in every part, alike.
    """
    fields, parts = get_benchmark(case.benchmark).verdict_schema.fields, len(await shown_to_judge(case, prompts))
    changed = [field for field in fields if field.name == metric and parts == 1] or fields
    found = {}
    for value in sorted(set.intersection(*({*field.choices.values()} for field in changed))):
        own = {field.name: value for field in changed}
        whole: dict[str, Any] = {field.name: verdict.get(field.name) for field in fields} | own
        if scores := await scored_by_person(case, [whole] * parts, prompts):
            labels = [{name: int(each) for name, each in own.items()}] * parts
            found[scores.values[metric]] = Decided(dict(scores.values), whole, labels)
    if len(found) < 2 and parts == 1 and all(field.is_boolean for field in fields) and changed == fields:
        return await _by_fewest_changes(
            case, prompts, metric, {field.name: verdict.get(field.name) for field in fields}
        )
    return found


async def _by_fewest_changes(
    case: Case, prompts: Prompts, metric: str, given: Mapping[str, Any]
) -> dict[float, Decided]:
    """For a score that needs some fields true and others false. Only a pass tells which of them the person means."""
    found: dict[float, Decided] = {}
    verdicts = [dict(zip(given, values, strict=True)) for values in product((False, True), repeat=len(given))]
    for whole in sorted(verdicts, key=lambda each: len(each.items() - given.items())):
        if (scores := await scored_by_person(case, [whole], prompts)) and (value := scores.values[metric]) not in found:
            changed = {name: int(each) for name, each in whole.items() - given.items()} if value else {}
            found[value] = Decided(
                dict(scores.values) if value else {metric: value},
                whole if value else dict(given),
                [changed] if changed else [],
            )
    return found
