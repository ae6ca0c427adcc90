"""A judge's verdicts against people's labels, as a stored calibration."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

from forwhom.analysis.calibration.cases import Outcome
from forwhom.analysis.calibration.labelled_sets import LabelledSet, consensus
from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.benchmarks.registry import get_benchmark
from forwhom.benchmarks.scoring import FINAL, Binary
from forwhom.core.clock import new_id, now
from forwhom.engine.usage import cost_of, usage_of
from forwhom.lake.calibrations import CONSENSUS, Agreement, Calibration, LabelledVerdict, store_calibration
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import row_as
from forwhom.models.judging.verdicts import Field
from forwhom.stats import agreement

NEAR_CHANCE_KAPPA = 0.2

Part = tuple[str, int]  # a case, and which of its verdicts
Labels = dict[Part, dict[str, int]]  # by rater
Numbers = dict[str, float | None]


def calibrate(
    lake: Lake,
    labelled: LabelledSet,
    outcomes: Sequence[Outcome],
    identity: JudgeIdentity,
    judge: str,
    check: RunFolder | None = None,
) -> Calibration:
    """`check` is the run that gave the outcomes, unless they were at hand."""
    benchmark = get_benchmark(labelled.benchmark)
    binary, cases = benchmark.score_rules.binary, {case.case_id: case for case in labelled.cases}
    items = {case_id: case.read_item() for case_id, case in cases.items()}
    verdicts = {
        (outcome.case_id, part): verdict
        for outcome in outcomes
        for part, verdict in enumerate(outcome.verdicts)
        if verdict and outcome.case_id in cases
    }

    def paired(field: str, case_id: str, part: int, label: int) -> LabelledVerdict:
        return {
            "field": field,
            "item_id": items[case_id].item_id,
            "request": items[case_id].request(),
            "text": cases[case_id].text,
            "reason": verdicts[case_id, part].get("reason"),
            "part": part,
            "label": label,
            "verdict": int(verdicts[case_id, part]["values"][field] + 0.5),
        }

    figures, disagreements = list[Agreement](), list[LabelledVerdict]()
    for field in benchmark.verdict_schema.fields:
        labels = labelled.by_verdict(field.name)
        about = dict.fromkeys(Agreement.__annotations__) | {"field": field.name} | _among_people(labels, binary)
        for rater, own in _references(labels, field, binary):
            pairs = [paired(field.name, *key, label) for key, label in own.items() if key in verdicts]
            counts = {"rater": rater, "cases": len(pairs), "unscored": len(own) - len(pairs)}
            figures.append(row_as(Agreement, about | counts | _figures(pairs, binary)))
            disagreements += [pair for pair in pairs if rater == CONSENSUS and not _agrees(pair)]
    cost = cost_of(usage_of(check)) if check else None
    calibration: Calibration = {
        "calibration_id": new_id(),
        "calibrated_at": now(),
        "run_id": check.run_id if check else None,
        "benchmark": benchmark.name,
        "labels": labelled.name,
        "sample": labelled.sample,
        "credit": labelled.credit,
        "judge": judge,
        "judge_model": identity.label,
        "judge_hash": identity.model,
        "prompt_hash": identity.prompt_hash,
        "headers_hash": identity.headers,
        "routing_hash": identity.routing,
        "cost": cost,
        "cost_per_thousand": None if cost is None else 1000 * cost / len(cases),
        "near_chance": any(_is_near_chance(row) for row in figures if row["rater"] == CONSENSUS),
        "overrules": len({label.case_id for label in labelled.labels if label.is_overrule}),
        "figures": figures,
    }
    store_calibration(lake, calibration, disagreements)
    return calibration


def _is_near_chance(row: Agreement) -> bool:
    """Also where the labels are too few, or too much alike, to show otherwise."""
    return (row["kappa_low"] or 0) <= 0 or (row["kappa"] or 0) < NEAR_CHANCE_KAPPA


def _agrees(pair: LabelledVerdict) -> bool:
    return pair["label"] == pair["verdict"]


def _decided(value: int | None, binary: Binary | None) -> bool:
    """A person's "unclear" is no label to hold a judge to."""
    return value is not None and (binary is None or value in (binary.positive, binary.negative))


def _references(labels: Labels, field: Field, binary: Binary | None) -> Iterator[tuple[str, dict[Part, int]]]:
    settled = {key: consensus(own, graded=field.is_graded) for key, own in labels.items()}
    yield CONSENSUS, {key: value for key, value in settled.items() if value is not None and _decided(value, binary)}
    for rater in sorted({rater for own in labels.values() for rater in own} - {FINAL}):
        yield rater, {key: own[rater] for key, own in labels.items() if _decided(own.get(rater), binary)}


def _figures(pairs: Sequence[LabelledVerdict], binary: Binary | None) -> Numbers:
    if not pairs:
        return {}
    people, judge = [pair["label"] for pair in pairs], [pair["verdict"] for pair in pairs]
    low, high = agreement.kappa_interval(people, judge, [pair["request"] for pair in pairs]) or (None, None)
    figures = _agreeing("agreement", pairs) | {
        "agreed": sum(map(_agrees, pairs)),
        "commoner_answer": max(Counter(people).values()) / len(pairs),
        "kappa": agreement.kappa(people, judge),
        "kappa_low": low,
        "kappa_high": high,
    }
    if binary:
        # As in the rates that these correct, a judge's "unclear" is on neither side.
        decided = [pair for pair in pairs if _decided(pair["verdict"], binary)]
        positives, negatives = ([p for p in decided if p["label"] == v] for v in (binary.positive, binary.negative))
        figures |= _agreeing("sensitivity", positives) | _agreeing("specificity", negatives)
        figures |= {"positives": len(positives), "negatives": len(negatives)}
    return figures


def _agreeing(name: str, pairs: Sequence[LabelledVerdict]) -> Numbers:
    rate = agreement.rate([*map(_agrees, pairs)], [pair["request"] for pair in pairs])
    low, high = (rate and rate.interval()) or (None, None)
    return {name: rate.value if rate else None, f"{name}_low": low, f"{name}_high": high}


def _among_people(labels: Labels, binary: Binary | None) -> Numbers:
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
