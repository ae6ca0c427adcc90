"""A suite or a regression set as tests. Unlike a night, it pins no baseline and posts to no webhook."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from forwhom.analysis import case_wording, must_pass, wording
from forwhom.analysis.groups import wording as groups
from forwhom.analysis.opening import opening
from forwhom.api.comparison import confirm_groups
from forwhom.api.launcher import Launcher
from forwhom.api.queries import RunFailed
from forwhom.benchmarks import ways
from forwhom.benchmarks.figures import ALL
from forwhom.benchmarks.scoring import HEADLINE, PART
from forwhom.config.locations import open_lake
from forwhom.config.settings import Config
from forwhom.evaluation.partial_request import Choice, of_regression_set
from forwhom.evaluation.plan import Plan, Wanted
from forwhom.evaluation.request import RunRequest
from forwhom.evaluation.score_tables import score_table
from forwhom.lake.comparisons import Comparison
from forwhom.lake.datasets import Dataset
from forwhom.lake.findings import MustPassCase
from forwhom.lake.runs import RunFolder
from forwhom.nights import floors
from forwhom.nights.night import Night
from forwhom.reports.example import example_of, failure_of
from forwhom.reports.transcripts import transcript_text


class CaseTest(NamedTuple):
    source: str  # the regression set's name, or empty for the suite's own datasets
    key: must_pass.Key

    @property
    def name(self) -> str:
        model, benchmark, way, condition, item_id = self.key
        return f"must_pass[{'-'.join(filter(None, [self.source, model, benchmark, condition, way, item_id]))}]"


class FigureTest(NamedTuple):
    model: str
    benchmark: str
    condition: str
    told: str
    metric: str
    slice: str

    @property
    def name(self) -> str:
        return f"{self.metric}[{'-'.join([*self[:4], *[self.slice] * (self.slice != ALL)])}]"


class WholeTest(NamedTuple):
    name: str  # floors, or comparison


Test = CaseTest | FigureTest | WholeTest


@dataclass(frozen=True)
class Outcome:
    failure: str | None = None
    skipped: str | None = None


class SuiteTests:
    def __init__(self, suite: str | None, sets: Collection[str], lake: str | None, config: str | None) -> None:
        """With `sets`, only those regression sets, asked of the suite's models. It calls no model."""
        configured = Config(config)
        self._night = night = Night(configured, open_lake(lake, config), configured.suite_named(suite))
        self._requests: dict[str, RunRequest] = {} if sets else {"": night.request}
        for name in sets or night.set_names:
            self._requests[name] = night.request_of(of_regression_set(night.lake, name))
        with Launcher(configured) as launcher:
            self._plans = {name: request.plan(launcher.dataset) for name, request in self._requests.items()}
        self._cases: dict[CaseTest, MustPassCase] = {}

    @property
    def name(self) -> str:
        return self._night.name

    def tests(self) -> Iterator[Test]:
        for source, request in self._requests.items():
            for workload in request.workloads(self._plans[source]):
                for model, spec in enumerate(workload.plan.models):
                    yield from (CaseTest(source, key) for key in must_pass.cases_of(workload, model))
                    for way, scores in [] if source else score_table(workload, model, overrules=[]).by_way():
                        figures = list(ways.figures(workload.benchmark, scores))  # as planned, with no values yet
                        gating, is_pooled = (
                            workload.benchmark.score_rules.gating,
                            any(f.condition == ALL for f in figures),
                        )
                        for each in figures:
                            if gating.role(each, has_pooled_mean=is_pooled) in (HEADLINE, PART):
                                yield FigureTest(
                                    spec.name, workload.part.name, each.condition, way, each.metric, each.slice
                                )
        if "" in self._requests:
            yield from [WholeTest("floors")] * bool(self._night.suite.floors or self._night.suite.group_floors)
            yield WholeTest("comparison")

    def ask(self, tests: Collection[Test]) -> None:
        """Make the runs that these tests need, within the suite's cost cap. Cases alone need no whole run."""
        night, needs_whole = self._night, any(not isinstance(test, CaseTest) for test in tests)
        with Launcher(night.config) as launcher:

            def finish(run: RunFolder) -> None:
                night.pays_for(run)
                try:
                    launcher.finish(run, with_report=False)
                except RunFailed:
                    if run.manifest()["status"] == "interrupted":
                        raise KeyboardInterrupt from None

            for source in sorted(self._requests, reverse=True):  # the suite's own run last, as the lake's latest
                request, plan = self._requests[source], self._plans[source]
                if source or not needs_whole:
                    if not (
                        own := [test.key for test in tests if isinstance(test, CaseTest) and test.source == source]
                    ):
                        continue
                    plan = (request := self._of_cases(plan, own)).plan(launcher.dataset)
                with request.new_run(night.capped(plan)) as run:
                    finish(run)
                if run.manifest()["status"] == "completed" or run.manifest()["scored"]:
                    must_pass.settle(run, lambda: night.settings.max_cost, finish)
                else:
                    night.require_complete(run)
                for case in must_pass.MustPassGate(run).cases():
                    self._cases[CaseTest(source, must_pass.key_of(case))] = case
                night.run = run if plan.is_whole else night.run

    def _of_cases(self, plan: Plan, keys: Collection[must_pass.Key]) -> RunRequest:
        wanted: dict[Dataset, list[Wanted]] = {}
        for model, benchmark, way, condition, item_id in keys:
            dataset = plan.part(benchmark).dataset_in(self._night.lake)
            wanted.setdefault(dataset, []).append(Wanted(item_id, condition, way, model))
        return self._night.request_of(Choice("the must-pass cases that pytest chose", wanted))

    @cached_property
    def _compared(self) -> Comparison | None:
        night = self._night
        assert night.run is not None
        night.require_complete(night.run)
        if (comparer := night.comparer()) is None:
            return None
        confirm_groups(comparer, night.config, night.settings.max_cost)
        return comparer.conclude()

    def outcome(self, test: Test) -> Outcome:
        if isinstance(test, CaseTest):
            return self._of_case(self._cases[test])
        night = self._night
        if test == WholeTest("floors") and night.run:
            night.require_complete(night.run)
            of_groups = floors.group_breaches(night.suite.group_floors, night.run, night.suite.groups)
            return Outcome(
                "\n".join([*floors.breaches(night.suite.floors, night.run.metric_rows()), *of_groups]) or None
            )
        if (comparison := self._compared) is None and night.suite.require_baseline:
            return Outcome(f"The lake has no baseline {night.baseline_name!r}, and the suite sets require_baseline.")
        if comparison is None:
            return Outcome(skipped=f"there is no baseline {night.baseline_name!r} yet. `forwhom nightly` pins one")
        if isinstance(test, FigureTest):
            return self._of_figure(test, comparison)
        if comparison["verdict"] == "passed" and not comparison["untested"]:
            return Outcome()
        lines = [wording.title(comparison), *opening(comparison, groups.EVERY_NAME), *wording.remarks(comparison)]
        return Outcome("\n".join([*lines, *self._transcripts(comparison)]))

    def _of_case(self, case: MustPassCase) -> Outcome:
        if case["outcome"] in (must_pass.PASSED, must_pass.FLAKY):
            return Outcome()
        answer = failure_of(case, self._night.lake)
        shown = f"\n\n{transcript_text(answer)}" if answer else ""
        return Outcome(f"{case_wording.sentence(case)}, in run {case['run_id']}.{shown}")

    def _of_figure(self, test: FigureTest, comparison: Comparison) -> Outcome:
        row = next(
            (row for row in comparison["figures"] if all(row.get(n) == v for n, v in test._asdict().items())), None
        )
        if row is None:
            return Outcome(skipped="the baseline lacks this figure")
        if row["verdict"] not in ("regressed", "inconclusive"):
            return Outcome()
        flips = [flip for flip in comparison["flips"] if (flip["model"], flip["benchmark"]) == test[:2]]
        flips.sort(
            key=lambda flip: (
                (flip["told"], flip["condition"], flip["metric"]) != (test.told, test.condition, test.metric)
            )
        )
        transcripts = self._transcripts(comparison | {"groups": [], "flips": flips})
        return Outcome("\n".join([f"{row['verdict'].capitalize()}: {wording.sentence(row)}.", *transcripts]))

    def _transcripts(self, comparison: Comparison) -> list[str]:
        if (example := example_of(comparison, self._night.lake)) is None:
            return []
        return [
            "",
            "An answer that got worse:",
            transcript_text(example.after),
            "",
            "The baseline's:",
            transcript_text(example.before),
        ]
