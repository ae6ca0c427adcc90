"""ingest ─ rebuild ─ build ─ check the judge ─ regression sets ─ evaluate until sure ─ confirm ─ gate ─ report"""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from forwhom.analysis.calibration.judge_check import CheckPlan, new_check, outcomes_of
from forwhom.analysis.wording import with_verdict
from forwhom.config.settings import Config
from forwhom.core.clock import new_id
from forwhom.core.errors import UsageError
from forwhom.dataset.validator import start_validator
from forwhom.engine.record import new_run, reopen
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.request import rejudging
from forwhom.flows.build import build
from forwhom.flows.ingest import ingest
from forwhom.flows.night_runs import ask_until_sure, confirm, finish, go_on
from forwhom.lake import baselines
from forwhom.lake.call_cache import StaleVerdicts, forget_verdicts
from forwhom.lake.nights import night_of
from forwhom.lake.raw import raw_tables
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.models.client import verdict_prefix
from forwhom.nights import fresh_datasets, messages, sampling
from forwhom.nights.drift import AnchorSample, AnswerKeys
from forwhom.nights.false_starts import fail_misconfigured, never_unheard
from forwhom.nights.night import Night
from forwhom.tasks.gate import gate
from forwhom.tasks.report_night import publish_summary, report_night

log = logging.getLogger(__name__)

CLOSER_LOOK = 10  # times as many answers


def _run_name() -> str:
    return f"{flow_run.parameters['suite']}-{datetime.now(UTC):%Y-%m-%d-%H%M}"


@flow(name="forwhom-nightly", flow_run_name=_run_name, persist_result=False)
def nightly(
    suite: str,
    config_path: str,
    lake_path: str,
    night_id: str | None = None,
    run_id: str | None = None,
    require_baseline: bool = False,
) -> State[Any]:
    """With `run_id`, it gates that run, which an earlier night left unfinished. A scheduled night has no `night_id`."""
    is_scheduled, night_id = night_id is None, night_id or new_id()
    # The command that starts any other night sees to what stops it.
    with never_unheard(Path(config_path), suite, night_id) if is_scheduled else nullcontext():
        lake = Lake.open(lake_path)
        try:
            night = Night(Config(config_path), lake, suite, night_id, require_baseline)
        except UsageError as error:
            fail_misconfigured(Path(config_path), lake, suite, error, night_id)
            raise
        return _take_turn(night, run_id, is_scheduled)


def _take_turn(night: Night, run_id: str | None, is_scheduled: bool) -> State[Any]:
    with night.turn() as is_ours:
        # Nights that were missed, as in a power cut, all start at once, and one does for all.
        if is_scheduled and night.is_covered(flow_run.scheduled_start_time):
            return Completed(name="Covered", message="Another night of the suite has started since this one was due.")
        try:
            if is_ours and run_id:
                _gate_resumed(night, run_id)
            elif is_ours:
                _test(night)
        except Exception as error:
            night.fail(error)
        try:
            report_night(night)
        finally:
            night.close()
    publish_summary(night)
    state = Failed if night.record["exit_code"] else Completed
    return state(name=night.record["verdict"].capitalize(), message=messages.headline(night.record))


def _test(night: Night) -> None:
    night.begin("checking its settings")
    request, expectations = night.request, night.config.own_expectations()
    night.require_baseline()
    start_validator()
    night.begin("making its datasets")
    for kind, files, selection in fresh_datasets.ingests(night):
        try:
            ingest(night.lake, kind, files, selection, expectations, None, request.settings.dask)
        except UsageError as error:
            if not raw_tables(night.lake, kind):
                raise
            log.warning("%s", error)
            night.note(f"New {kind} files could not be ingested, so earlier ones are used. See the log.", is_news=True)
    for rebuilding, prompts in fresh_datasets.rebuilds(night):
        with new_run(night.lake, night.capped(rebuilding), prompts, suite=night.name) as run:
            finish(night, run)
        night.require_complete(run)
    plan = request.plan(partial(build, expectations=expectations))
    night.check_plan(plan)

    night.begin("checking the judge")
    is_rejudged = _mend_baseline(night)

    night.begin("evaluating")
    _ask_regression_sets(night)  # first, so that the night's own run is the lake's latest
    with request.new_run(night.capped(plan), stop_early=sampling.may_stop_early(night)) as night.run:
        night.begin("evaluating")  # again with the run's id, so that a resume knows whose run it is
        finish(night, night.run)
    _gate(night, is_rejudged)


def _ask_regression_sets(night: Night) -> None:
    for request in night.set_requests:
        plan = request.plan(partial(build, expectations=night.config.own_expectations()))
        with request.new_run(night.capped(plan)) as run:
            finish(night, run, retry=False)
        night.record["set_run_ids"].append(run.run_id)
        if run.manifest()["status"] in ("stopped", "interrupted"):
            night.require_complete(run)


def _gate_resumed(night: Night, run_id: str) -> None:
    earlier = night_of(night.lake, run_id)
    asked = earlier.get("set_run_ids", []) if earlier else []
    if len(asked) == len(night.set_requests) and all(RunFolder(night.lake, each).exists() for each in asked):
        night.record["set_run_ids"] = asked
    else:
        _ask_regression_sets(night)
    night.takes_over(RunFolder(night.lake, run_id), earlier)
    night.begin("evaluating")
    night.note(f"Run {run_id}, of which an earlier night had asked only a part, was resumed.")
    _gate(night, is_rejudged=False)


def _gate(night: Night, is_rejudged: bool) -> None:
    ask_until_sure(night)
    confirm(night)
    sampling.note_size(night)
    gate(night)
    # The small check misses a slight drift, which a large run can take for a regression.
    if night.comparison and night.comparison["verdict"] == "regressed" and not is_rejudged:
        _look_again(night)


def _look_again(night: Night) -> None:
    """Where only groups regressed, the judge is checked on their answers alone."""
    comparer = night.comparer()
    assert night.run and night.comparison and comparer
    is_general = bool(with_verdict(night.comparison, "regressed"))
    try:
        if _mend_baseline(night, closely=True, among=None if is_general else comparer.behind_regressed_groups()):
            night.run = _rejudged(night, night.run)
            confirm(night)
            gate(night)
    except StaleVerdicts:
        raise
    except Exception as error:
        night.log_fault(error)
        night.note("A closer check of the judge could not be finished, so the judge may be the cause.")


def _mend_baseline(night: Night, *, closely: bool = False, among: AnswerKeys | None = None) -> bool:
    """Rejudge the baseline if the judge is not what it was. Returns whether it did."""
    if (baseline := night.baseline) is None:
        return False
    if baseline.lost_files():
        with baseline.held():
            reopen(baseline, Plan.of(baseline), replay_only=True)
            finish(night, baseline, retry=False)
        night.require_complete(baseline)
        night.note("Some of the baseline's files were missing or damaged, and were made again.", is_news=True)
    if change := night.judge_change(baseline):
        reason = f"The judge was changed: {change}."
    elif drift := _drift(night, baseline, night.settings.benchmarks, closely, among):
        reason = f"The judge has drifted: {drift}."
        night.found_drift(baseline)
    else:
        return False
    if not night.unfinished_rejudge(baseline):  # else they were dropped as it began, and what is stored is new
        forget_verdicts(night.lake, map(verdict_prefix, night.request.judge.called))
    night.note(f"{reason} Its stored verdicts are dropped, and the baseline is judged again.", is_news=not change)
    baselines.pin(night.lake, night.baseline_name, _rejudged(night, baseline).run_id, reason)
    return True


def _drift(
    night: Night, baseline: RunFolder, benchmarks: Sequence[str], closely: bool, among: AnswerKeys | None = None
) -> str | None:
    anchors = AnchorSample.of(baseline, benchmarks, night.suite.judge_check * (CLOSER_LOOK if closely else 1), among)
    if not anchors.cases:
        return None
    afresh = night.settings.model_copy(update={"no_cache": True, "min_scored": 0.5})
    plan = CheckPlan.for_judge(night.request.judge, afresh.benchmarks, afresh)
    details = {"suite": night.name, "source_run_id": baseline.run_id}
    with new_check(night.lake, plan, night.request.prompts, anchors.cases, **details) as run:
        finish(night, run, retry=False)
    night.require_complete(run)
    outcomes = outcomes_of(run)
    if (drift := anchors.drift(outcomes)) or closely:
        return drift
    # A judge that has turned lenient would hide a regression, and then nothing else prompts a closer look.
    leaning = anchors.leaning(outcomes)
    return _drift(night, baseline, leaning, closely=True) if leaning else None


def _rejudged(night: Night, source: RunFolder) -> RunFolder:
    if run := night.unfinished_rejudge(source):
        go_on(night, run)
    else:
        with rejudging(source, night.request.judge.name, night.config, night.settings) as run:
            finish(night, run)
    night.require_complete(run)
    return run
