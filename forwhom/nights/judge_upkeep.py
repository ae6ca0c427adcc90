"""Keeping the baseline's verdicts those that tonight's judge would give."""

from collections.abc import Sequence
from functools import partial

from forwhom.analysis.calibration.judge_check import CheckPlan, new_check, outcomes_of
from forwhom.core.clock import now
from forwhom.evaluation.confirming import confirming_runs, judged_again
from forwhom.evaluation.request import rejudging
from forwhom.lake import baselines
from forwhom.lake.call_cache import forget_verdicts
from forwhom.lake.nights import Drift, NightFile, stored_drifts
from forwhom.lake.run_kinds import RunKind, RunStatus
from forwhom.lake.run_search import made_from
from forwhom.lake.runs import RunFolder
from forwhom.models.client import verdict_prefix
from forwhom.nights.drift import AnchorSample, AnswerKeys
from forwhom.nights.ledger import Ledger
from forwhom.nights.suite import NightlySuite

CLOSER_LOOK = 10  # times as many answers


def drift_of(
    suite: NightlySuite,
    ledger: Ledger,
    baseline: RunFolder,
    *,
    closely: bool = False,
    among: AnswerKeys | None = None,
    benchmarks: Sequence[str] = (),
) -> str | None:
    """How the judge now scores a sample of the baseline's answers, if that differs by more than chance."""
    request, size = suite.request, suite.table.judge_check * (CLOSER_LOOK if closely else 1)
    anchors = AnchorSample.of(baseline, benchmarks or request.settings.benchmarks, size, among)
    if not anchors.cases:
        return None
    afresh = request.settings.model_copy(update={"no_cache": True, "min_scored": 0.5, "max_cost": ledger.left})
    plan = CheckPlan.for_judge(request.judge, afresh.benchmarks, afresh)
    details = {"suite": suite.name, "source_run_id": baseline.run_id}
    start = partial(new_check, suite.lake, plan, request.prompts, anchors.cases, **details)
    ledger.require_complete(run := ledger.run(f"judge check {anchors.name}", start, retry=False))
    outcomes = outcomes_of(run)
    if (drift := anchors.drift(outcomes)) or closely:
        return drift
    # A judge that has turned lenient would hide a regression, and then nothing else prompts a closer look.
    leaning = anchors.leaning(outcomes)
    return drift_of(suite, ledger, baseline, closely=True, benchmarks=leaning) if leaning else None


def found_drift(suite: NightlySuite, night: NightFile, baseline: RunFolder, drift: str) -> str:
    """Stored at once, as it holds for other suites and comparisons whatever becomes of this night."""
    found = Drift(judge=suite.request.judge.model, baseline_at=baseline.manifest().started_at, found_at=now())
    night.update(judge_drifted=True, drift=found, has_news=True)
    return f"The judge has drifted: {drift}."


def mended_baseline(suite: NightlySuite, ledger: Ledger, night: NightFile, baseline: RunFolder) -> RunFolder:
    """The baseline with its lost files made again, and judged again if the judge is not what it was."""
    if baseline.lost_files():
        ledger.continue_run(baseline, replay_only=True)
        ledger.require_complete(baseline)
        night.note("Some of the baseline's files were missing or damaged, and were made again.", is_news=True)
    if change := suite.judge_change(baseline):
        return rejudged_baseline(suite, ledger, night, baseline, f"The judge was changed: {change}.")
    if drift := drift_of(suite, ledger, baseline):
        return rejudged_baseline(suite, ledger, night, baseline, found_drift(suite, night, baseline, drift))
    return baseline


def rejudged_baseline(
    suite: NightlySuite, ledger: Ledger, night: NightFile, baseline: RunFolder, reason: str
) -> RunFolder:
    """A copy with today's verdicts, to which the baseline's name moves."""
    if not _earlier_copy(suite, baseline):  # else they were dropped as that began, and what is stored is new
        forget_verdicts(suite.lake, map(verdict_prefix, suite.request.judge.called))
    night.note(f"{reason} Its stored verdicts are dropped, and the baseline is judged again.")
    copy = rejudged(suite, ledger, baseline)
    if baselines.current_baselines(suite.lake).get(suite.baseline_name) == baseline.run_id:
        baselines.pin(suite.lake, suite.baseline_name, copy.run_id, reason, is_rejudging=True)
    return copy


def rejudged(suite: NightlySuite, ledger: Ledger, source: RunFolder) -> RunFolder:
    """A copy of a run, and of its further answers, with today's verdicts. It goes on from any that a cap cut short."""
    step = f"rejudging {source.run_id} with {source.manifest().scored} scores"  # a run can grow
    if not ledger.made(step) and (earlier := _earlier_copy(suite, source)):
        ledger.take_over(step, earlier)
    settings = suite.request.settings.model_copy(update={"max_cost": ledger.left})
    copy = ledger.run(step, partial(rejudging, source, suite.request.judge.name, suite.config, settings))
    ledger.require_complete(copy)
    begun = {each.manifest().copy_of: each for each in confirming_runs(copy)}
    for further in (each for each in confirming_runs(source) if each.manifest().status == RunStatus.COMPLETED):
        step = f"rejudging {further.run_id}"
        if further.run_id in begun:
            ledger.take_over(step, begun[further.run_id])
        ledger.require_complete(ledger.run(step, partial(judged_again, further, copy, ledger.pace), retry=False))
    return copy


def _earlier_copy(suite: NightlySuite, source: RunFolder) -> RunFolder | None:
    """One that a night began, if the judge has not changed since."""
    copies = made_from(source, RunKind.REJUDGE)
    if not copies or not (copies[-1].night_id or copies[-1].status in ("stopped", "interrupted")):
        return None
    run = RunFolder(suite.lake, copies[-1].run_id)
    is_stale = suite.judge_change(run) or run.manifest().started_at < max(
        _last_drift(suite), source.manifest().finished_at or ""
    )
    return None if is_stale else run


def _last_drift(suite: NightlySuite) -> str:
    own = (each for each in stored_drifts(suite.lake) if each.judge == suite.request.judge.model)
    return max((each.found_at for each in own), default="")
