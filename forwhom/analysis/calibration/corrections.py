"""What a run's summary says of its judge, and its figures corrected for the judge's errors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import polars as pl

from forwhom.analysis.calibration.cases import ANSWER, scored_by_person
from forwhom.analysis.calibration.labelled_sets import OWN, LabelledSet, own_set
from forwhom.analysis.calibration.run_labels import answer_id
from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.benchmarks.base import Benchmark
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.figures import ALL, ScoreTable
from forwhom.benchmarks.scoring import Binary
from forwhom.core.coroutines import run_apart
from forwhom.evaluation.metrics import metrics_of
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.score_tables import score_table
from forwhom.evaluation.workload import Workload
from forwhom.lake.calibrations import Agreement, Calibration, overall_figures
from forwhom.lake.manifest import Metric
from forwhom.lake.runs import RunFolder, origin_of
from forwhom.stats.correction import LEAST_IN_GROUP, LEAST_LABELS, Corrected, Rate, prediction_powered, rogan_gladen

# Refusals that the server marked never met the judge, so its error rates do not hold for them.
MOST_DECLINED = 0.05

Key = tuple[str, str, str, str]  # model, way, condition, metric


def matching(run: RunFolder, benchmark: str, calibrations: Sequence[Calibration]) -> Calibration | None:
    """Of this judge and prompt. The user's own labels come first if they are enough, since they fit the model."""
    plan = Plan.of(run)
    mark = JudgeIdentity.in_run(run, plan, plan.part(benchmark))
    wanted = {"benchmark": benchmark, "judge_hash": mark.model, "prompt_hash": mark.prompt_hash}

    def merit(calibration: Calibration) -> tuple[bool, float, str]:
        first = overall_figures(calibration)[0]
        fewest = first["cases"] // 2 if first["positives"] is None else min(first["positives"], first["negatives"] or 0)
        is_own = calibration["labels"] == OWN
        return is_own and fewest >= LEAST_LABELS // 2, first["cases"], calibration["calibrated_at"]

    fitting = [
        each
        for each in calibrations
        if wanted.items() <= each.items() and mark.is_routed_like(each.get("headers_hash"), each.get("routing_hash"))
        if not each.get("overrules")  # which are no random sample
    ]
    # Labels are added to and mended, so the newest measure of all of them replaces the earlier ones.
    of_all = [each["calibrated_at"] for each in fitting if (each["labels"], each["sample"]) == (OWN, "all")]
    current = [each for each in fitting if each["labels"] != OWN or each["calibrated_at"] >= max(of_all, default="")]
    return max(current, key=merit, default=None)


def corrections(
    run: RunFolder, calibration: Calibration, metrics: Sequence[Metric]
) -> tuple[dict[Key, Corrected], str]:
    """`metrics` are of whole datasets. The corrected ones, and a phrase on how they were corrected or why none was."""
    plan = Plan.of(run)
    workload = Workload(run, plan, plan.part(calibration["benchmark"]))
    if binary := workload.benchmark.score_rules.binary:
        if any(row.get("overruled") for row in metrics):  # the judge's errors would be corrected twice
            tables = ((spec.name, score_table(workload, n, overrules=[])) for n, spec in enumerate(plan.models))
            metrics = [row for each in tables for row in metrics_of(workload, *each) if row["slice"] == ALL]
        found = dict(_by_error_rates(workload, binary, overall_figures(calibration)[0], metrics))
        how = "Corrected figures assume that it errs as often on these answers."
        return found, how if found else "No figure could be corrected: that needs a judge well above chance."
    if found := dict(_by_own_labels(workload)):
        return found, "Corrected figures use the labels on this run's own answers."
    needed = f"{LEAST_LABELS} labels on its own answers, and {LEAST_IN_GROUP} in each group"
    return {}, f"Correcting a figure needs {needed}."


def _rate(value: float | None, low: float | None, high: float | None) -> Rate | None:
    return None if value is None or low is None or high is None else Rate.within(value, low, high)


def _by_error_rates(
    workload: Workload, binary: Binary, errors: Agreement, metrics: Sequence[Metric]
) -> Iterator[tuple[Key, Corrected]]:
    sensitivity = _rate(errors["sensitivity"], errors["sensitivity_low"], errors["sensitivity_high"])
    specificity = _rate(errors["specificity"], errors["specificity_low"], errors["specificity_high"])
    if not sensitivity or not specificity:
        return
    benchmark = workload.benchmark
    judged_models = {
        row["model"]
        for row in workload.run.manifest().coverage or []
        if row["benchmark"] == benchmark.name and row.get("declined", 0) <= MOST_DECLINED * row["responses"]
    } - {spec.name for spec in workload.plan.models if spec.classifier}
    for row in metrics:
        conditions = benchmark.score_rules.gating.pooled if row["condition"] == ALL else [row["condition"]]
        is_judged = row["model"] in judged_models and all(condition_of(benchmark, c).is_judged for c in conditions)
        if is_judged and row["metric"] in binary.rates and (observed := _rate(row["value"], row["low"], row["high"])):
            rates = (sensitivity, specificity) if binary.rates[row["metric"]] else (specificity, sensitivity)
            if corrected := rogan_gladen(observed, *rates):
                yield (row["model"], row["told"], row["condition"], row["metric"]), corrected


def _by_own_labels(workload: Workload) -> Iterator[tuple[Key, Corrected]]:
    run, benchmark, origin = workload.run, workload.benchmark, origin_of(workload.run)
    labelled = own_set(run.lake, benchmark.name, origin)
    human, items = run_apart(_human_scores(workload, labelled)), {case.item["item_id"] for case in labelled.cases}
    for number, spec in enumerate(workload.plan.models if human else []):
        frame = score_table(workload, number, overrules=[]).frame.drop_nulls("value")
        frame = frame.filter(pl.col("metric").is_in(benchmark.score_rules.gating.headlines))
        key = {"model": spec.name, "benchmark": benchmark.name}
        labels = [
            human.get((answer_id(origin, key | row), row["metric"])) if row["item_id"] in items else None
            for row in frame.select(*ANSWER[2:], "metric").iter_rows(named=True)
        ]
        scores = frame.with_columns(human=pl.Series(labels, dtype=pl.Float64))
        for (way, condition, metric), rows in scores.group_by("told", "condition", "metric"):
            if corrected := _powered(benchmark, rows):
                yield (spec.name, str(way), str(condition), str(metric)), corrected


def _powered(benchmark: Benchmark[Any], rows: pl.DataFrame) -> Corrected | None:
    group, scale = benchmark.score_rules.averaged_over, benchmark.score_rules.metric_range
    rows = rows.with_columns(group=pl.col(f"slice:{group}") if group else pl.lit(""))
    labelled = rows.with_columns(judged="value").drop_nulls("human")
    if labelled["group"].n_unique() < rows["group"].n_unique():
        return None  # a group that counts as much as any other has no label
    others = ScoreTable(rows.filter(pl.col("human").is_null()))
    if others.frame["group"].n_unique() < rows["group"].n_unique():
        return prediction_powered(labelled, None, scale)  # the rest lack a group, so their mean is another figure
    mean = others.mean_over(group, scale) if group else others.mean(scale)
    return prediction_powered(labelled, mean.estimate, scale)


async def _human_scores(workload: Workload, labelled: LabelledSet) -> dict[tuple[str, str], float]:
    """The raters' mean, by answer and metric."""
    prompts = workload.run.prompts()[workload.benchmark.name]
    given: defaultdict[tuple[str, str], defaultdict[int, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for label in labelled.labels:
        given[label.case_id, label.rater][label.part][label.field] = label.value
    cases = {case.case_id: case for case in labelled.cases}
    values: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for (case_id, _), parts in given.items():
        scores = await scored_by_person(cases[case_id], [parts[part] for part in range(max(parts) + 1)], prompts)
        for metric, value in scores.values.items() if scores else []:
            values[case_id, metric].append(value)
    return {key: fmean(own) for key, own in values.items()}
