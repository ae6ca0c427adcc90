"""The commands that measure judges, and that exchange labels with people."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from forwhom.analysis.calibration import agreement, dataset_review, run_labels
from forwhom.analysis.calibration import labelled_sets as sets
from forwhom.analysis.calibration.judge_check import CheckPlan, estimate_checks, new_check
from forwhom.analysis.calibration.sheets import check_output, write_sheet
from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.api.arguments import Names, PathLike, Paths, estimates_if_dry
from forwhom.api.launcher import Launcher
from forwhom.api.queries import Run, RunFailed, show
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.locations import open_lake
from forwhom.config.models import check_callable, judge_spec
from forwhom.config.new_lake import create_lake
from forwhom.config.prompts import prompts_for
from forwhom.config.settings import Config, explicit, settings_among
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import UsageError, unknown
from forwhom.engine.usage import budgeted
from forwhom.evaluation import planning
from forwhom.evaluation.dry_run import DryRun
from forwhom.lake.calibrations import Calibration, stored_calibrations, weakest_figure
from forwhom.lake.labels import store_sheet
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.sources.read_options import reading_as
from forwhom.sources.tables import as_paths, files_in

SHEET_ANSWERS = 100
NOT_STARTED = "An earlier judge's run was stopped."


class UnmeasuredJudge(TypedDict):
    judge: str | None
    run_id: str | None
    status: str
    message: str | None


class CalibrateResult(TypedDict):
    benchmark: str
    calibrations: list[Calibration]
    cheapest: str | None  # of the judges that reach `min_kappa`
    min_kappa: float
    run_id: str | None
    failed: list[UnmeasuredJudge]
    exit_code: int


class ImportedLabels(TypedDict):
    labels: int
    replaced: int
    raters: list[str]
    calibrations: list[Calibration]
    datasets: list[Row]  # each one's key and counts after its review


@estimates_if_dry
def calibrate(
    benchmark: str,
    *,
    judge: Names | None = None,
    files: Paths | None = None,
    encoding: str | None = None,
    labels: str | None = None,
    part: str = "all",
    balanced: bool = False,
    min_kappa: float = 0.6,
    limit: int | None = None,
    seed: int | None = None,
    paper_settings: bool | None = None,
    as_published: bool | None = None,
    authors_code: PathLike | None = None,
    judge_base_url: str | None = None,
    judge_api_key_env: str | None = None,
    judge_max_tokens: int | None = None,
    policy: PathLike | None = None,
    prompts: PathLike | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    min_scored: float | None = None,
    mirror: PathLike | None = None,
    dry_run: bool = False,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> CalibrateResult | DryRun:
    """Measure judges against labelled answers, and store the results. Returns what `--json` prints."""
    flags = settings_among(locals(), but=["judge"])
    configured, store, protocol = Config(config), open_lake(lake, config), get_benchmark(benchmark)
    chosen = configured.settings(flags | {"no_cache": True})
    if part not in sets.PARTS:
        raise unknown("part", part, sets.PARTS)
    names = dict.fromkeys([judge] if isinstance(judge, str) else judge or [])
    specs = [judge_spec(name, configured, chosen) for name in names]
    texts = [prompts_for([protocol], chosen, spec, asking=False) for spec in specs]
    for spec in specs:
        planning.check_judge(spec, [protocol])
    check_callable(specs, chosen.max_cost)
    with reading_as(encoding):
        labelled = _labelled(store, benchmark, labels, as_paths(files or ()), chosen.mirror)
    # An evaluation's default limit is not meant for this.
    labelled = labelled.sampled(part, explicit(flags).limit, chosen.seed, balanced=balanced)
    if not specs and (dry_run or not labelled.published):
        raise UsageError("Name the judges to measure with --judge, which repeats.")
    if dry_run:
        plans = [CheckPlan.for_judge(spec, [benchmark], chosen) for spec in specs]
        return run_apart(estimate_checks(plans, texts, labelled.cases))
    create_lake(store)
    found = []
    runs: list[RunFolder] = []
    if labelled.published:
        name = "the authors' judge"
        found.append(agreement.calibrate(store, labelled, labelled.published, JudgeIdentity.imported(name), name))
    with Launcher(configured) as launcher:
        for spec, own in zip(specs, texts, strict=True):
            left = chosen.max_cost and max(chosen.max_cost - sum(map(budgeted, runs)), 0)
            plan = CheckPlan.for_judge(spec, [benchmark], chosen.model_copy(update={"max_cost": left}))
            with new_check(store, plan, own, labelled) as run, contextlib.suppress(RunFailed):
                runs.append(run)
                launcher.finish(run)
            if run.manifest().status in (RunStatus.INTERRUPTED, RunStatus.STOPPED):
                break
    stored = {each["run_id"]: each for each in stored_calibrations(store)}
    found += [stored[run.run_id] for run in runs if run.run_id in stored]
    failed: list[UnmeasuredJudge] = [
        {"judge": each.judge, "run_id": each.run_id, "status": each.status, "message": each.message}
        for each in (run.manifest() for run in runs if run.run_id not in stored)
    ]
    for spec in specs[len(runs) :]:
        failed.append({"judge": spec.name, "run_id": None, "status": "not started", "message": NOT_STARTED})
    return {
        "benchmark": benchmark,
        "calibrations": found,
        "cheapest": _cheapest(found, min_kappa),
        "min_kappa": min_kappa,
        "run_id": runs[-1].run_id if runs else None,
        "failed": failed,
        "exit_code": int(bool(failed)),
    }


def _labelled(
    lake: Lake, benchmark: str, labels: str | None, files: list[Path], mirror: str | None
) -> sets.LabelledSet:
    protocol = get_benchmark(benchmark)
    public = [protocol.score_rules.public_labels.name, "public"] if protocol.score_rules.public_labels else []
    if labels not in (None, sets.OWN, *public):
        raise unknown("set of labels", labels or "", [sets.OWN, *public])
    if files and (labels == sets.OWN or not public):
        raise UsageError("--from is for a public set's files. Bring your own labels in with `forwhom labels import`.")
    if public and labels != sets.OWN:
        return sets.public_set(protocol, files, mirror)
    if not (own := sets.own_set(lake, benchmark, with_overrules=True)).cases:
        raise UsageError(f"No answer on {benchmark} has labels of yours yet. Start with `forwhom labels export RUN`.")
    return own


def _cheapest(calibrations: Sequence[Calibration], min_kappa: float) -> str | None:
    """Among those good enough. One with no price comes last, and between equals the better wins."""

    def kappa(calibration: Calibration) -> float:
        return weakest_figure(calibration)["kappa"] or 0

    good = [each for each in calibrations if each["run_id"] and not each["near_chance"] and kappa(each) >= min_kappa]
    best = min(good, key=lambda each: (each["cost"] is None, each["cost"] or 0, -kappa(each)), default=None)
    return best["judge"] if best else None


def export_labels(
    source: str | Run,
    output: PathLike,
    *,
    benchmark: str | None = None,
    dataset: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> int:
    """Write a sheet of a run's answers, or with `dataset` of a benchmark's items. Returns its number of rows."""
    explicit({"limit": limit, "seed": seed})
    check_output(path := Path(output))
    if dataset:
        store = open_lake(lake, config)
        reviewed = dataset_review.dataset_to_review(store, str(source), dataset)
        sheet, rows = dataset_review.sheet_of_dataset(reviewed, limit, seed)
    else:
        run = show(source, lake=lake, config=config)._folder
        store = run.lake
        sheet, rows = run_apart(run_labels.sheet_of_run(run, benchmark, limit or SHEET_ANSWERS, seed))
    store_sheet(store, {row_id: rows[row_id] | {"shown": shown} for row_id, shown in sheet.fingerprints().items()})
    write_sheet(sheet, path)
    return len(rows)


def import_labels(
    files: Paths,
    *,
    rater: str | None = None,
    encoding: str | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> ImportedLabels:
    """Store filled-in sheets, measure the judges of the runs in them, and revise the datasets in them."""
    configured, store = Config(config), open_lake(lake, config)
    with reading_as(encoding):
        labels, replaced = run_labels.import_labels(store, files_in(as_paths(files)), rater)
    reviewed = dict.fromkeys((label["benchmark"], label["dataset"]) for label in labels if not label["run_id"])
    calibrations = list(run_labels.calibrate_own_judges(store, labels))
    with Launcher(configured) as launcher:
        datasets = [launcher.review(store, *each) for each in reviewed]
    return {
        "labels": len(labels),
        "replaced": replaced,
        "raters": sorted({label["rater"] for label in labels}),
        "calibrations": calibrations,
        "datasets": datasets,
    }
