"""A suite or a regression set as tests. They show a night's decision, and move no baseline and post to no webhook."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from forwhom.analysis import case_wording, must_pass
from forwhom.analysis.comparison.sides import Side
from forwhom.api.launcher import Launcher
from forwhom.benchmarks import ways
from forwhom.benchmarks.figures import ALL
from forwhom.benchmarks.scoring import HEADLINE, PART
from forwhom.config.locations import open_lake
from forwhom.config.settings import Config
from forwhom.evaluation.partial_request import Choice, of_regression_set
from forwhom.evaluation.plan import AnswerKey, Plan, Wanted
from forwhom.evaluation.request import RunRequest
from forwhom.evaluation.score_tables import score_table
from forwhom.gate.checks.must_pass import MustPass, must_pass_cases
from forwhom.gate.deciding import decide
from forwhom.gate.decision import Decision, sentence
from forwhom.gate.reading import GateRequest, read_evidence
from forwhom.gate.recording import recorded
from forwhom.lake.datasets import Dataset
from forwhom.lake.decisions import Finding, GateVerdict
from forwhom.lake.findings import MustPassCase
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.lake.sharing import TEAM
from forwhom.nights.judge_upkeep import drift_of
from forwhom.nights.ledger import Ledger
from forwhom.nights.suite import NightlySuite
from forwhom.reports.example import example_of, failure_of
from forwhom.reports.transcripts import transcript_text


class CaseTest(NamedTuple):
    source: str  # the regression set's name, or empty for the suite's own datasets
    key: AnswerKey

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
    name: str  # floors; or comparison, which passes only if every check does


Test = CaseTest | FigureTest | WholeTest


class Outcome(NamedTuple):
    failure: str | None = None
    skipped: str | None = None


class SuiteTests:
    def __init__(self, suite: str | None, sets: Collection[str], lake: str | None, config: str | None) -> None:
        """With `sets`, only those regression sets, asked of the suite's models. It calls no model."""
        configured = Config(config)
        self._suite = own = NightlySuite.of(configured, open_lake(lake, config), configured.suite_named(suite))
        self._requests: dict[str, RunRequest] = {} if sets else {"": own.request}
        for name in sets or own.set_names:
            self._requests[name] = own.request_of(of_regression_set(own.lake, name))
        with Launcher(configured) as launcher:
            self._plans = {name: request.plan(launcher.dataset) for name, request in self._requests.items()}
        self._cases: dict[CaseTest, MustPassCase] = {}
        self._decision = Decision(GateVerdict.FAILED)

    @property
    def name(self) -> str:
        return self._suite.name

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
            if self._suite.table.floors or self._suite.table.group_floors:
                yield WholeTest("floors")
            yield WholeTest("comparison")

    def ask(self, tests: Collection[Test]) -> None:
        """Make the runs that these tests need, within the suite's cost cap. Cases alone need no whole run."""
        suite, is_whole = self._suite, any(not isinstance(test, CaseTest) for test in tests)
        with Launcher(suite.config) as launcher:
            ledger = Ledger(suite.lake, suite.config, {"max_cost": suite.run_settings.max_cost}, launcher.try_to_finish)
            baseline = suite.baseline if is_whole else None
            drift = drift_of(suite, ledger, baseline) if baseline and not suite.judge_change(baseline) else None
            runs: dict[str, RunFolder] = {}
            for source in sorted(self._requests, reverse=True):  # the suite's own run last, as the lake's latest
                request, plan = self._requests[source], self._plans[source]
                if not is_whole:
                    if not (
                        own := [test.key for test in tests if isinstance(test, CaseTest) and test.source == source]
                    ):
                        continue
                    plan = (request := self._of_cases(plan, own)).plan(launcher.dataset)
                runs[source] = run = ledger.run(source, partial(request.new_run, plan.with_pace(ledger.pace)))
                if not run.manifest().scored or run.manifest().status == RunStatus.STOPPED:
                    ledger.require_complete(run)
            *sets, last = runs.values()
            names = suite.table.regression_sets
            asked = GateRequest(
                Side(baseline) if baseline else None, Side(last), suite.gate_settings, sets, names, drift=drift
            )
            ask = partial(ledger.ask, again=f"forwhom compare {suite.baseline_name} {last.run_id} --confirm")
            decision, evidence = decide(read_evidence(asked), ask, None if is_whole else [MustPass()])
        self._decision = recorded(asked, decision, evidence)
        self._cases = {CaseTest(c["regression_set"] or "", must_pass.key_of(c)): c for c in must_pass_cases(evidence)}

    def _of_cases(self, plan: Plan, keys: Collection[AnswerKey]) -> RunRequest:
        wanted: dict[Dataset, list[Wanted]] = {}
        for model, benchmark, way, condition, item_id in keys:
            dataset = plan.part(benchmark).dataset_in(self._suite.lake)
            wanted.setdefault(dataset, []).append(Wanted(item_id, condition, way, model))
        return self._suite.request_of(Choice("the must-pass cases that pytest chose", wanted))

    def outcome(self, test: Test) -> Outcome:
        decision = self._decision
        if isinstance(test, CaseTest):
            # A suite's own dataset may be a regression set too.
            return self._of_case(self._cases.get(test) or next(c for t, c in self._cases.items() if t.key == test.key))
        if test == WholeTest("comparison") or decision.verdict == GateVerdict.FAILED:
            lines = [decision.title, *decision.lines(TEAM), *self._transcripts(decision)]
            return Outcome("\n".join(lines) if decision.exit_code else None)
        if isinstance(test, WholeTest):
            return self._of_findings([each for each in decision.findings if each.check.endswith("floors")])
        figures = (each for each in decision.findings if each.check == "figures")
        own = [each for each in figures if all(getattr(each, name) == value for name, value in test._asdict().items())]
        return (
            self._of_findings(own) if own else Outcome(skipped="the baseline lacks it. The test `comparison` has more")
        )

    def _of_case(self, case: MustPassCase) -> Outcome:
        if case["outcome"] in (must_pass.PASSED, must_pass.FLAKY):
            return Outcome()
        answer = failure_of(case, self._suite.lake)
        shown = f"\n\n{transcript_text(answer)}" if answer else ""
        return Outcome(f"{case_wording.sentence(case)}, in run {case['run_id']}.{shown}")

    def _of_findings(self, findings: Sequence[Finding]) -> Outcome:
        if not (trouble := [each for each in findings if not each.status.passes]):
            return Outcome()
        lines = [sentence(each, TEAM) for each in trouble]
        return Outcome("\n".join([*lines, *self._transcripts(self._decision, trouble[0])]))

    def _transcripts(self, decision: Decision, about: Finding | None = None) -> list[str]:
        if (example := example_of(decision, self._suite.lake, about)) is None:
            return []
        return [
            "",
            "An answer that got worse:",
            transcript_text(example.after),
            "",
            "The baseline's:",
            transcript_text(example.before),
        ]
