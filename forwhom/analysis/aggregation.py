"""All the figures that a run stores, from its scores and the overrules that hold in it."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from forwhom.analysis import must_pass
from forwhom.analysis.failures import failure_counts
from forwhom.analysis.groups.coverage import cases_by_group, coverage
from forwhom.analysis.groups.groupings import Groupings
from forwhom.analysis.groups.served import group_scores, with_guards
from forwhom.analysis.groups.worst import served
from forwhom.analysis.overrules.direction import overruled_verdicts
from forwhom.analysis.remedies import remedy_gains
from forwhom.analysis.ways import way_results
from forwhom.benchmarks.figures import ScoreTable
from forwhom.core.clock import now
from forwhom.evaluation import outcomes
from forwhom.evaluation.metrics import Totals
from forwhom.evaluation.score_tables import score_tables
from forwhom.evaluation.workload import Workload
from forwhom.lake.findings import FINDINGS, NO_FINDINGS, FailureCount, MustPassCase, Unstable
from forwhom.lake.groups import SERVED
from forwhom.lake.manifest import RemedyGain, WayResult
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row, row_as

IN_SUMMARY = 10


def store_figures(run: RunFolder) -> Totals:
    """The metrics come last, so a run that has them has the rest. The caller holds its lock."""
    totals, cases = Totals(run), _Cases()
    gains, ways, groups = list[RemedyGain](), list[WayResult](), list[pl.DataFrame]()
    counts = list[pl.DataFrame]()
    for workload, model, scores in score_tables(run):
        totals.add(workload, model, scores)
        cases.add(workload, model, scores)
        if workload.plan.kind != RunKind.CONFIRM:
            gains += (gain for _, own in scores.by_way() for gain in remedy_gains(workload, model, own))
            ways += way_results(workload, model, scores)
            grouped = run.run_id, workload.plan.models[model].name, Groupings.of(workload.dataset), scores
            groups += group_scores(*grouped)
            counts += cases_by_group(*grouped)
    run.remedies.write_if_any(gains)
    run.ways.write_if_any(ways)
    run.group_metrics.write(every := with_guards(groups))
    run.group_cases.write(coverage(counts, every))
    run.write(SERVED, served(every))
    cases.store(run)
    totals.store_metrics()
    return totals


@dataclass
class _Cases:
    """What is said of single items."""

    overruled: list[Row] = field(default_factory=list)
    unstable: list[Unstable] = field(default_factory=list)
    must_pass: list[MustPassCase] = field(default_factory=list)
    failures: list[FailureCount] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, workload: Workload, model: int, scores: ScoreTable) -> None:
        benchmark, plan = workload.benchmark, workload.plan
        key = {"run_id": workload.run.run_id, "model": plan.models[model].name, "benchmark": benchmark.name}
        if (overruled := scores.frame.filter("overruled")).height:
            self.overruled += [row | key for row in overruled.to_dicts()]
            is_up = overruled_verdicts(benchmark, scores)["is_up"]
            self.counts.update(overruled=len(is_up), overruled_up=int(is_up.sum()))
        if plan.kind == RunKind.CONFIRM:
            return
        if benchmark.judges_actions:
            self.failures += failure_counts(scores, key["model"], benchmark.name)
        if outcomes.has_repeats(scores):
            found = outcomes.unstable(benchmark, scores).select(*outcomes.CASE, "metric", "passed", "failed")
            self.unstable += [row_as(Unstable, key | row) for row in found.to_dicts()]
        self.must_pass += must_pass.in_run(workload, model, scores)
        if plan.failed_in:
            passed = outcomes.by_case(outcomes.outcomes(benchmark, scores))["passed"]
            self.counts.update(asked_again=len(passed), passed_again=int(passed.sum()))

    def store(self, run: RunFolder) -> None:
        run.overruled.write_if_any(self.overruled)
        run.unstable.write_if_any(self.unstable)
        failed = [case for case in self.must_pass if case["outcome"] == must_pass.FAILED]
        findings = {
            "figures_made_at": now(),
            "failures": self.failures,
            "must_pass_cases": len(self.must_pass),
            "must_pass_failures": len(failed),
            "must_pass_failed": failed[:IN_SUMMARY],
            "unstable_items": len(self.unstable),
            "unstable": sorted(self.unstable, key=lambda row: -row["failed"])[:IN_SUMMARY],
        }
        run.write(FINDINGS, {**NO_FINDINGS, **self.counts, **findings})
