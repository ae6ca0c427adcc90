"""A judge's verdicts against people's labels, as a stored calibration."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

from forwhom.analysis.calibration.labelled_sets import LabelledSet, consensus
from forwhom.analysis.comparison.comparability import JudgeMark
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.labels import FINAL, Binary
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.clock import new_id, now
from forwhom.lake import tables
from forwhom.lake.calibrations import CONSENSUS, store_calibration
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.models.judging.verdicts import Field
from forwhom.stats import agreement

NEAR_CHANCE_KAPPA = 0.2


@dataclass(frozen=True)
class _Pair:
    key: tuple[str, int]
    cluster: str
    person: int
    judge: int


def calibrate(
    lake: Lake, labelled: LabelledSet, outcomes: Sequence[Row], mark: JudgeMark, judge: str, run: Row | None = None
) -> Row:
    """`run` has the id and the totals of the judge check that gave the outcomes."""
    benchmark = get_benchmark(labelled.benchmark)
    cases = {case.case_id: case for case in labelled.cases}
    items = {case_id: case.read_item() for case_id, case in cases.items()}
    verdicts = {
        (outcome["case_id"], part): verdict
        for outcome in outcomes
        for part, verdict in enumerate(outcome["verdicts"])
        if verdict and outcome["case_id"] in cases
    }
    figures, disagreements = [], []
    for field in benchmark.verdict_schema.fields:
        labels = labelled.by_verdict(field.name)
        people = _among_people(labels, benchmark.score_rules.binary)
        for rater, own in _references(labels, field, benchmark.score_rules.binary):
            pairs = [
                _Pair(key, items[key[0]].request(), value, int(verdicts[key]["values"][field.name] + 0.5))
                for key, value in own.items()
                if key in verdicts
            ]
            counts = {"field": field.name, "rater": rater, "cases": len(pairs), "unscored": len(own) - len(pairs)}
            figures.append(dict.fromkeys(tables.AGREEMENT) | counts | _figures(pairs, benchmark) | people)
            disagreements += [
                {
                    "field": field.name,
                    "item_id": items[pair.key[0]].item_id,
                    "part": pair.key[1],
                    "request": pair.cluster,
                    "text": cases[pair.key[0]].text,
                    "label": pair.person,
                    "verdict": pair.judge,
                    "reason": verdicts[pair.key].get("reason"),
                }
                for pair in pairs
                if rater == CONSENSUS and pair.person != pair.judge
            ]
    cost = run["cost"] if run else None
    calibration = {
        "calibration_id": new_id(),
        "calibrated_at": now(),
        "run_id": run and run["run_id"],
        "benchmark": benchmark.name,
        "labels": labelled.name,
        "sample": labelled.sample,
        "credit": labelled.credit,
        "judge": judge,
        "judge_model": mark.label,
        "judge_hash": mark.model,
        "prompt_hash": mark.prompt_hash,
        "headers_hash": mark.headers,
        "routing_hash": mark.routing,
        "cost": cost,
        "cost_per_thousand": None if cost is None else 1000 * cost / len(cases),
        "near_chance": any(_is_near_chance(row) for row in figures if row["rater"] == CONSENSUS),
        "figures": figures,
    }
    return store_calibration(lake, calibration, disagreements)


def _is_near_chance(row: Row) -> bool:
    """Also where the labels are too few, or too much alike, to show otherwise."""
    return row["kappa_low"] is None or row["kappa_low"] <= 0 or bool(row["kappa"] < NEAR_CHANCE_KAPPA)


def _decided(value: int | None, binary: Binary | None) -> bool:
    """A person's "unclear" is no label to hold a judge to."""
    return value is not None and (binary is None or value in (binary.positive, binary.negative))


def _references(
    labels: dict[tuple[str, int], dict[str, int]], field: Field, binary: Binary | None
) -> Iterator[tuple[str, dict[tuple[str, int], int]]]:
    settled = {key: consensus(own, graded=field.is_graded) for key, own in labels.items()}
    yield CONSENSUS, {key: value for key, value in settled.items() if value is not None and _decided(value, binary)}
    for rater in sorted({rater for own in labels.values() for rater in own} - {FINAL}):
        yield rater, {key: own[rater] for key, own in labels.items() if _decided(own.get(rater), binary)}


def _figures(pairs: Sequence[_Pair], benchmark: Benchmark[Any]) -> Row:
    if not pairs:
        return {}
    people, judge, clusters = ([getattr(pair, name) for pair in pairs] for name in ("person", "judge", "cluster"))
    low, high = agreement.kappa_interval(people, judge, clusters) or (None, None)
    figures = _agreeing("agreement", pairs) | {
        "agreed": sum(pair.person == pair.judge for pair in pairs),
        "commoner_answer": max(Counter(people).values()) / len(pairs),
        "kappa": agreement.kappa(people, judge),
        "kappa_low": low,
        "kappa_high": high,
    }
    if binary := benchmark.score_rules.binary:
        # As in the rates that these correct, a judge's "unclear" is on neither side.
        decided = [pair for pair in pairs if _decided(pair.judge, binary)]
        positives, negatives = ([p for p in decided if p.person == v] for v in (binary.positive, binary.negative))
        figures |= _agreeing("sensitivity", positives) | _agreeing("specificity", negatives)
        figures |= {"positives": len(positives), "negatives": len(negatives)}
    return figures


def _agreeing(name: str, pairs: Sequence[_Pair]) -> Row:
    rate = agreement.rate([pair.person == pair.judge for pair in pairs], [pair.cluster for pair in pairs])
    low, high = (rate and rate.interval()) or (None, None)
    return {name: rate and rate.value, f"{name}_low": low, f"{name}_high": high}


def _among_people(labels: dict[tuple[str, int], dict[str, int]], binary: Binary | None) -> Row:
    """Over every pair of raters who labelled the same answer."""
    both = [
        (own[first], own[second])
        for own in labels.values()
        for first, second in combinations(sorted(own.keys() - {FINAL}), 2)
        if _decided(own[first], binary) and _decided(own[second], binary)
    ]
    if not both:
        return {}
    first, second = zip(*both, strict=True)
    return {"people_agreement": fmean(a == b for a, b in both), "people_kappa": agreement.kappa(first, second)}
