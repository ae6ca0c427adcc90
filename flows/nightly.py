"""ingest ─ rebuild ─ build ─ check the judge ─ regression sets ─ evaluate ─ gate ─ review the logs ─ report"""

import asyncio
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from forwhom.analysis.comparison.sides import Side
from forwhom.config.settings import Config
from forwhom.config.suites import GateSettings
from forwhom.core.clock import new_id
from forwhom.core.errors import UsageError
from forwhom.dataset.build_plan import BuildPlan
from forwhom.dataset.validator import start_validator
from forwhom.engine.record import record_failure
from forwhom.flows.build import build
from forwhom.flows.by_kind import flow_of
from forwhom.flows.ingest import ingest
from forwhom.gate.decision import Decision
from forwhom.gate.evidence import Evidence
from forwhom.gate.reading import GateRequest, as_before
from forwhom.gate.stored import decision_of_night
from forwhom.lake.datasets import Dataset
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.nights import EVALUATION, NightFile, NightRecord
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.nights import judge_upkeep, turns
from forwhom.nights.drift import behind_regression, vanished_failures
from forwhom.nights.ending import ended
from forwhom.nights.false_starts import fail_misconfigured, reporting_false_starts
from forwhom.nights.ledger import Ledger, cost_of_night
from forwhom.nights.logs import review_new_logs
from forwhom.nights.steps import GATING, get_answers, ledger_of
from forwhom.nights.suite import NightlySuite
from forwhom.runtime.runner import current_watch
from forwhom.sources.raw_rows import Selection
from forwhom.tasks.gate import gate
from forwhom.tasks.report_night import publish_summary, report_night


def _run_name() -> str:
    return f"{flow_run.parameters['suite']}-{datetime.now(UTC):%Y-%m-%d-%H%M}"


@flow(name="forwhom-nightly", flow_run_name=_run_name, persist_result=False)
def nightly(
    suite: str, config_path: str, lake_path: str, require_baseline: bool = False, night_id: str | None = None
) -> State[Any]:
    """With `night_id`, it is a night that a command has begun or resumed, and whose turn that command holds."""
    if night_id:
        lake = Lake.open(lake_path)
        return _go_through(NightlySuite.of(Config(config_path), lake, suite), NightFile(lake, night_id))
    with reporting_false_starts(Path(config_path), suite, night_id := new_id()):
        lake = Lake.open(lake_path)
        try:
            own = NightlySuite.of(Config(config_path), lake, suite)
        except UsageError as error:
            fail_misconfigured(Path(config_path), lake, suite, error, night_id)
            raise
        with turns.turn(lake, record := turns.planned_night(own, night_id)) as is_ours:
            # Nights that were missed, as in a power cut, all start at once, and one does for all.
            if turns.is_covered(lake, record, flow_run.scheduled_start_time):
                return Completed(
                    name="Covered", message="Another night of the suite has started since this one was due."
                )
            if not is_ours:
                return _close(own, record.changed(verdict=GateVerdict.SKIPPED))
            return _go_through(own, turns.begin(lake, record), require_baseline)


@dataclass
class _Subflows:
    expectations: Path | None

    def dataset(self, lake: Lake, wanted: BuildPlan) -> Dataset:
        return build(lake, wanted, self.expectations)

    def ingest(
        self, lake: Lake, kind: str, files: list[Path], selection: Selection, workers: int | None, dask: str | None
    ) -> object:
        return ingest(lake, kind, files, selection, self.expectations, workers, dask)


def _go_through(suite: NightlySuite, night: NightFile, require_baseline: bool = False) -> State[Any]:
    ledger = ledger_of(suite, night, partial(_finish, suite, night))
    try:
        suite.check_baseline(night, required=require_baseline)
        if night.read().stage != GATING:
            start_validator()
            get_answers(suite, night, ledger, _Subflows(suite.config.own_expectations()))
        record = _decide(suite, night, ledger)
    except Exception as error:
        record = turns.failed(suite.lake, night.read(), error)
    record = record.changed(cost=cost_of_night(suite.lake, record))
    return _close(suite, record.changed(report=report_night(suite.lake, record)))


def _close(suite: NightlySuite, record: NightRecord) -> State[Any]:
    decision = decision_of_night(suite.lake, turns.close(suite.lake, record, suite.table.webhook))
    publish_summary(suite.name, decision)
    return (Failed if decision.exit_code else Completed)(name=decision.verdict.capitalize(), message=decision.title)


def _decide(suite: NightlySuite, night: NightFile, ledger: Ledger) -> NightRecord:
    record = night.read()
    request = GateRequest(
        Side(RunFolder(suite.lake, record.baseline_run_id)) if record.baseline_run_id else None,
        Side(RunFolder(suite.lake, record.steps[EVALUATION])),
        GateSettings(**record.gate or {}),
        is_pinning=record.pins,
        baseline_name=suite.baseline_name,
    )
    request, decision, evidence = _gate(suite, night, ledger, as_before(request, record))
    if decision.verdict == GateVerdict.FAILED:
        night.update(stage="evaluating")
        ledger.require_complete(request.new.run)
    review_new_logs(suite, night, ledger, current_watch())
    return ended(suite, night, request, decision, evidence)


def _finish(suite: NightlySuite, night: NightFile, run: RunFolder) -> None:
    try:
        asyncio.run(flow_of(run)(str(suite.lake.path), run.run_id, suite.config.own_expectations(), False))
    except Exception as error:
        turns.log_fault(suite.lake, night.night_id, error)
        record_failure(run, error)
    finally:
        current_watch().settled_at = None  # Prefect has answered


def _gate(
    suite: NightlySuite, night: NightFile, ledger: Ledger, request: GateRequest
) -> tuple[GateRequest, Decision, Evidence]:
    """The small check of the judge misses a slight drift, which a large run can take for a regression."""
    ask = partial(ledger.ask, again=f"forwhom resume {request.new.run.run_id}")
    if not (reason := night.read().late_drift):
        decision, evidence = gate(request, ask)
        if not (reason := _closer_check(suite, night, ledger, request, decision, evidence)):
            return request, decision, evidence
    assert request.base is not None
    baseline = request.base.run
    if suite.judge_change(baseline):
        baseline = judge_upkeep.rejudged_baseline(suite, ledger, night, baseline, reason)
        night.update(baseline_run_id=baseline.run_id)
    request = replace(request, base=Side(baseline), new=Side(judge_upkeep.rejudged(suite, ledger, request.new.run)))
    return request, *gate(request, ask)


def _closer_check(
    suite: NightlySuite, night: NightFile, ledger: Ledger, request: GateRequest, decision: Decision, evidence: Evidence
) -> str | None:
    """How the judge has drifted, if that could be behind a regression, or behind a night with no failure at all."""
    among = behind_regression(evidence) if decision.verdict == GateVerdict.REGRESSED else vanished_failures(evidence)
    if not request.base or among == set() or night.read().has_rejudged:
        return None
    try:
        drift = judge_upkeep.drift_of(suite, ledger, request.base.run, closely=True, among=among)
    except Exception as error:
        if decision.verdict != GateVerdict.REGRESSED:
            raise
        turns.log_fault(suite.lake, night.night_id, error)
        night.note("A closer check of the judge could not be finished, so the judge may be the cause.")
        return None
    if drift is None:
        return None
    night.update(late_drift=(reason := judge_upkeep.found_drift(suite, night, request.base.run, drift)))
    return reason
