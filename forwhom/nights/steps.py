"""A night's steps up to its gate. Each keeps its run in the ledger, so a resume pays only for what is missing."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from forwhom.core.errors import UsageError
from forwhom.dataset.build_plan import BuildPlan
from forwhom.engine.record import new_run
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.resampling import items_left
from forwhom.lake.datasets import Dataset
from forwhom.lake.nights import EVALUATION, NightFile
from forwhom.lake.raw import raw_tables
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.nights import fresh_datasets, judge_upkeep
from forwhom.nights.ledger import Ledger
from forwhom.nights.suite import NightlySuite
from forwhom.sources.raw_rows import Selection

log = logging.getLogger(__name__)

GATING = "gating"  # the stage of a night that has its answers


class DatasetFlows(Protocol):
    def dataset(self, lake: Lake, wanted: BuildPlan) -> Dataset: ...

    def ingest(
        self, lake: Lake, kind: str, files: list[Path], selection: Selection, workers: int | None, dask: str | None
    ) -> object: ...


def ledger_of(suite: NightlySuite, night: NightFile, finish: Callable[[RunFolder], object]) -> Ledger:
    return Ledger(suite.lake, suite.config, night.read().pace, finish, night)


def get_answers(suite: NightlySuite, night: NightFile, ledger: Ledger, flows: DatasetFlows) -> None:
    night.update(stage="checking its settings", gate=night.read().gate or suite.gate_settings.model_dump(mode="json"))
    suite.request  # noqa: B018 - it checks the settings

    night.update(stage="making its datasets")
    plan = Plan.of(run) if (run := ledger.made(EVALUATION)) else _make_datasets(suite, night, ledger, flows)

    night.update(stage="checking the judge")
    baseline = _check_judge(suite, night, ledger)

    night.update(stage="evaluating")
    _ask_regression_sets(suite, night, ledger, flows)  # first, so that the night's own run is the lake's latest
    _evaluate(suite, night, ledger, plan, may_stop_early=baseline is not None)
    night.update(stage=GATING)


def _make_datasets(suite: NightlySuite, night: NightFile, ledger: Ledger, flows: DatasetFlows) -> Plan:
    for kind, files, selection in fresh_datasets.ingests(suite):
        try:
            flows.ingest(suite.lake, kind, files, selection, None, suite.request.settings.dask)
        except UsageError as error:
            if not raw_tables(suite.lake, kind):
                raise
            log.warning("%s", error)
            night.note(f"New {kind} files could not be ingested, so earlier ones are used. See the log.", is_news=True)
    for rebuilding, prompts in fresh_datasets.rebuilds(suite):
        start = partial(new_run, suite.lake, rebuilding.with_pace(ledger.pace), prompts, suite=suite.name)
        ledger.require_complete(ledger.run(f"rebuilding {', '.join(prompts)}", start))
    plan = suite.request.plan(flows.dataset)
    suite.check_plan(plan)
    for note in suite.notes_on(plan):
        night.note(note)
    return plan


def _check_judge(suite: NightlySuite, night: NightFile, ledger: Ledger) -> RunFolder | None:
    """Returns the baseline, as tonight's judge scores it."""
    if night.read().has_rejudged is None:
        pinned = suite.baseline
        baseline = pinned and judge_upkeep.mended_baseline(suite, ledger, night, pinned)
        night.update(baseline_run_id=baseline and baseline.run_id, has_rejudged=baseline != pinned)
    return RunFolder(suite.lake, run_id) if (run_id := night.read().baseline_run_id) else None


def _ask_regression_sets(suite: NightlySuite, night: NightFile, ledger: Ledger, flows: DatasetFlows) -> None:
    run_ids: list[str] = []
    for place, request in enumerate(suite.set_requests):
        plan = request.plan(flows.dataset)
        run = ledger.run(f"set {place}", partial(request.new_run, plan.with_pace(ledger.pace)), retry=False)
        night.update(set_run_ids=(run_ids := [*run_ids, run.run_id]))
        if run.manifest().status == RunStatus.STOPPED:
            ledger.require_complete(run)


def _evaluate(suite: NightlySuite, night: NightFile, ledger: Ledger, plan: Plan, *, may_stop_early: bool) -> None:
    record = night.read()
    stops_early = may_stop_early and suite.table.stop_early and not (suite.table.group_floors or record.pins)
    start = partial(suite.request.new_run, plan.with_pace(ledger.pace), record.sample_start if stops_early else None)
    manifest = (run := ledger.run(EVALUATION, start)).manifest()
    if manifest.status == RunStatus.FAILED and not (manifest.scored or record.set_run_ids):
        ledger.require_complete(run)  # as with a wrong key, there is nothing for the gate to read
    if record.asks_the_rest:
        if run.manifest().stopped_early and ledger.grow(run, items_left(run)) == "stopped":
            night.note(f"The cap does not cover the rest of run {run.run_id}. `forwhom resume` takes --max-cost.")
        night.update(asks_the_rest=False)
