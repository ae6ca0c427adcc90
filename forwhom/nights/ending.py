"""What a night keeps of the gate's decision, and the baseline that a person asked it to pin."""

from dataclasses import replace

from forwhom.analysis.must_pass import PASSED as CASE_PASSED
from forwhom.analysis.wording import caveat, doubted
from forwhom.core.text import counted, dollars
from forwhom.evaluation.confirming import confirming_runs
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.resampling import samples_of
from forwhom.evaluation.workload import workloads
from forwhom.gate.checks.must_pass import must_pass_cases
from forwhom.gate.deciding import all_checks
from forwhom.gate.decision import Decision, sentence
from forwhom.gate.evidence import Evidence
from forwhom.gate.reading import GateRequest
from forwhom.gate.recording import recorded
from forwhom.lake import baselines
from forwhom.lake.decisions import GateVerdict, Status
from forwhom.lake.nights import NightFile, NightRecord
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.lake.sharing import TEAM
from forwhom.nights.suite import NightlySuite


def ended(
    suite: NightlySuite, night: NightFile, request: GateRequest, decision: Decision, evidence: Evidence
) -> NightRecord:
    """The night's record with its verdict, which is not stored yet."""
    run = request.new.run
    _note_caveats(night, run, request.base.run if request.base else None)
    lacks_answers = any(check.needs(evidence) for check in all_checks())
    if (
        request.is_pinning and decision.verdict == GateVerdict.INCONCLUSIVE and lacks_answers
    ):  # they may yet show a regression
        night.note("The baseline has not moved. `forwhom resume` moves it, once the checks have their answers.")
    elif request.is_pinning and decision.verdict in (GateVerdict.PASSED, GateVerdict.INCONCLUSIVE):
        _pin(suite, night, run, decision)
    decision = recorded(request, decision, evidence, night_id=night.night_id)
    decision = (
        replace(decision, verdict=GateVerdict.PINNED)
        if request.is_pinning and decision.verdict == GateVerdict.PASSED
        else decision
    )
    limits = {check.name for check in all_checks() if not check.compares}
    cases, record = must_pass_cases(evidence), night.read()
    record = record.changed(notes=[note for note in record.notes if not note.startswith(_STOPPED_EARLY)])
    return _with_savings(run, record).changed(
        verdict=decision.verdict,
        findings=[finding.row() for finding in decision.findings],
        run_id=run.run_id,
        comparison_id=decision.comparison.comparison_id if decision.comparison else None,
        breaches=[sentence(each, TEAM) for each in decision.having(Status.REGRESSED) if each.check in limits],
        lacks_answers=lacks_answers,
        must_pass_cases=len(cases),
        cases=[case for case in cases if case["outcome"] != CASE_PASSED],
    )


def _pin(suite: NightlySuite, night: NightFile, run: RunFolder, decision: Decision) -> None:
    if not night.read().has_pinned:  # or a resume would undo what a person has pinned since
        if baselines.current_baselines(suite.lake).get(suite.baseline_name) != run.run_id:
            baselines.pin(suite.lake, suite.baseline_name, run.run_id, f"a night of the suite {suite.name}, with --pin")
        night.update(has_pinned=True)
    if decision.verdict != GateVerdict.PASSED:
        night.note(f"Run {run.run_id} is now the baseline {suite.baseline_name}, though not every check was settled.")


def _note_caveats(night: NightFile, run: RunFolder, baseline: RunFolder | None) -> None:
    """One that the baseline has too is no news."""
    known = {(row["benchmark"], cause) for row, cause in doubted(baseline.metric_rows() if baseline else [])}
    for row, cause in doubted(run.metric_rows()):
        night.note(caveat(row, cause), is_news=(row["benchmark"], cause) not in known)


_STOPPED_EARLY = "The night stopped early"


def _with_savings(run: RunFolder, night: NightRecord) -> NightRecord:
    """What stopping early saved. A whole night is taken to cost as much for each item as the sample did."""
    if not run.manifest().stopped_early or run.manifest().status != RunStatus.COMPLETED:
        return night.changed(saved_calls=None, saved_cost=None)
    samples, parts = samples_of(run), [run, *confirming_runs(run)]
    asked = sum(len(each.asked) for each in samples.values())
    planned = sum(len(each.column("item_id")) for each in workloads(run, Plan.of(run)).values())
    manifests, whole = [each.manifest() for each in parts], planned / asked
    calls = [sum(row["calls"] for row in each.usage or []) for each in manifests]
    costs = [each.cost for each in manifests]
    saved = max(round(calls[0] * whole) - sum(calls), 0)
    money = None if None in costs else max((costs[0] or 0) * whole - sum(filter(None, costs)), 0)
    others = {row for each in parts[1:] for row in each.frame("responses", ["benchmark", "item_id"]).iter_rows()}
    more = len(others - {(name, item_id) for name, sample in samples.items() for item_id in sample.asked})
    note = (
        f"{_STOPPED_EARLY}, after {asked:,} of {counted(planned, 'item')}"
        f"{f' and {more:,} more for groups and single cases' if more else ''}. "
        f"That saved about {counted(saved, 'call')}{f' and {dollars(money)}' if money else ''}."
    )
    return night.changed(saved_calls=saved, saved_cost=money, notes=[*night.notes, note])
