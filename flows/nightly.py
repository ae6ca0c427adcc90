"""ingest ─ rebuild ─ build ─ check the judge ─ regression sets ─ evaluate ─ gate ─ report

Each step keeps its run in the night's ledger, so a resume takes the same steps, and pays only for what is missing.
"""

import logging
from dataclasses import replace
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
from forwhom.dataset.validator import start_validator
from forwhom.engine.record import new_run, record_failure
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.resampling import items_left
from forwhom.flows.build import build
from forwhom.flows.by_kind import finisher
from forwhom.flows.ingest import ingest
from forwhom.gate.decision import Decision
from forwhom.gate.evidence import Evidence
from forwhom.gate.reading import GateRequest, as_before
from forwhom.gate.stored import decision_of_night
from forwhom.lake.decisions import GateVerdict
from forwhom.lake.nights import EVALUATION, NightFile, NightRecord
from forwhom.lake.raw import raw_tables
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.nights import fresh_datasets, judge_upkeep, turns
from forwhom.nights.drift import behind_regression, vanished_failures
from forwhom.nights.ending import ended
from forwhom.nights.false_starts import fail_misconfigured, reporting_false_starts
from forwhom.nights.ledger import Ledger
from forwhom.nights.suite import NightlySuite
from forwhom.tasks.gate import gate
from forwhom.tasks.report_night import publish_summary, report_night

log = logging.getLogger(__name__)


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


def _go_through(suite: NightlySuite, night: NightFile, require_baseline: bool = False) -> State[Any]:
    ledger = Ledger(suite.lake, suite.config, night.read().pace, partial(_finish, suite, night), night)
    try:
        if (require_baseline or suite.table.require_baseline) and not night.read().pins:
            suite.require_baseline(night)
        record = _test(suite, night, ledger)
    except Exception as error:
        record = turns.failed(suite.lake, night.read(), error)
    record = record.changed(cost=ledger.cost)
    try:
        if record.run_id:
            run = RunFolder(suite.lake, record.run_id)
            record = record.changed(report=report_night(run, decision_of_night(suite.lake, record)))
    except Exception as error:  # the verdict is stored and told, whatever becomes of the report
        turns.log_fault(suite.lake, night.night_id, error)
    return _close(suite, record)


def _close(suite: NightlySuite, record: NightRecord) -> State[Any]:
    decision = decision_of_night(suite.lake, turns.close(suite.lake, record, suite.table.webhook))
    publish_summary(suite.name, decision)
    return (Failed if decision.exit_code else Completed)(name=decision.verdict.capitalize(), message=decision.title)


def _test(suite: NightlySuite, night: NightFile, ledger: Ledger) -> NightRecord:
    night.update(stage="checking its settings", gate=night.read().gate or suite.gate_settings.model_dump(mode="json"))
    suite.request  # noqa: B018 - it checks the settings
    start_validator()

    night.update(stage="making its datasets")
    plan = Plan.of(run) if (run := ledger.made(EVALUATION)) else _make_datasets(suite, night, ledger)

    night.update(stage="checking the judge")
    baseline = _check_judge(suite, night, ledger)

    night.update(stage="evaluating")
    _ask_regression_sets(suite, night, ledger)  # first, so that the night's own run is the lake's latest
    run = _evaluate(suite, night, ledger, plan, may_stop_early=baseline is not None)

    night.update(stage="gating")
    record = night.read()
    request = GateRequest(
        Side(baseline) if baseline else None,
        Side(run),
        GateSettings(**record.gate or {}),
        is_pinning=record.pins,
        baseline_name=suite.baseline_name,
    )
    request, decision, evidence = _gate(suite, night, ledger, as_before(request, record))
    if decision.verdict == GateVerdict.FAILED:
        night.update(stage="evaluating")
        ledger.require_complete(request.new.run)
    return ended(suite, night, request, decision, evidence)


def _finish(suite: NightlySuite, night: NightFile, run: RunFolder) -> None:
    try:
        finisher(run, suite.config.own_expectations(), with_report=False)()
    except Exception as error:
        turns.log_fault(suite.lake, night.night_id, error)
        record_failure(run, error)


def _make_datasets(suite: NightlySuite, night: NightFile, ledger: Ledger) -> Plan:
    expectations = suite.config.own_expectations()
    for kind, files, selection in fresh_datasets.ingests(suite):
        try:
            ingest(suite.lake, kind, files, selection, expectations, None, suite.request.settings.dask)
        except UsageError as error:
            if not raw_tables(suite.lake, kind):
                raise
            log.warning("%s", error)
            night.note(f"New {kind} files could not be ingested, so earlier ones are used. See the log.", is_news=True)
    for rebuilding, prompts in fresh_datasets.rebuilds(suite):
        start = partial(new_run, suite.lake, rebuilding.with_pace(ledger.pace), prompts, suite=suite.name)
        ledger.require_complete(ledger.run(f"rebuilding {', '.join(prompts)}", start))
    plan = suite.request.plan(partial(build, expectations=expectations))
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


def _ask_regression_sets(suite: NightlySuite, night: NightFile, ledger: Ledger) -> None:
    run_ids: list[str] = []
    for place, request in enumerate(suite.set_requests):
        plan = request.plan(partial(build, expectations=suite.config.own_expectations()))
        run = ledger.run(f"set {place}", partial(request.new_run, plan.with_pace(ledger.pace)), retry=False)
        night.update(set_run_ids=(run_ids := [*run_ids, run.run_id]))
        if run.manifest().status == RunStatus.STOPPED:
            ledger.require_complete(run)


def _evaluate(suite: NightlySuite, night: NightFile, ledger: Ledger, plan: Plan, *, may_stop_early: bool) -> RunFolder:
    record = night.read()
    stops_early = may_stop_early and suite.table.stop_early and not (suite.table.group_floors or record.pins)
    start = partial(suite.request.new_run, plan.with_pace(ledger.pace), record.sample_start if stops_early else None)
    run = ledger.run(EVALUATION, start)
    if record.asks_the_rest:
        if run.manifest().stopped_early and ledger.grow(run, items_left(run)) == "stopped":
            night.note(f"The cap does not cover the rest of run {run.run_id}. `forwhom resume` takes --max-cost.")
        night.update(asks_the_rest=False)
    return run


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
