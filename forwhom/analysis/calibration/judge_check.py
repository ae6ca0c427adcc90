"""A judge check is a run that only judges given cases. It is journaled, budgeted and resumable like any other."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from forwhom.analysis.calibration import agreement
from forwhom.analysis.calibration.cases import Case
from forwhom.analysis.calibration.labelled_sets import LabelledSet
from forwhom.analysis.comparison.comparability import JudgeMark
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.settings import RunSettings
from forwhom.core.clock import now
from forwhom.core.prompts import Prompts
from forwhom.engine.plan import Paced
from forwhom.engine.progress import Stage, Watch
from forwhom.engine.session import Calling
from forwhom.engine.usage import totals
from forwhom.evaluation import planning
from forwhom.lake.files import read_json, write_json
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import Row
from forwhom.models.backends.call_counter import VERDICT_TOKENS, CallCounter, estimate_of
from forwhom.models.calls import Decoding, Message, Unscored, all_of
from forwhom.models.client import Place
from forwhom.models.journal import UnsavedJournal
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.panel import Judges
from forwhom.models.judging.verdicts import Verdict, VerdictSchema
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stopped


class CheckPlan(Paced, frozen=True):
    kind: Literal["judge-check"] = "judge-check"
    models: list[ModelSpec] = []
    judge: ModelSpec
    decoding: dict[str, Decoding]  # by benchmark

    @classmethod
    def of(cls, judge: ModelSpec, benchmarks: Sequence[str], settings: RunSettings) -> "CheckPlan":
        decoding = {name: planning.judge_decoding(get_benchmark(name), judge, settings) for name in benchmarks}
        pace = settings.model_dump(include={"concurrency", "max_cost", "min_scored", "no_cache"})
        return cls(judge=judge, decoding=decoding, **pace)

    @property
    def called_models(self) -> list[ModelSpec]:
        return self.judge.called


@contextmanager
def checking(
    lake: Lake, plan: CheckPlan, prompts: Mapping[str, Prompts], cases: Sequence[Case] | LabelledSet, **details: Any
) -> Iterator[RunFolder]:
    """Cases that have labels end as a calibration."""
    run = RunFolder.new(lake)
    with run.held():
        if isinstance(cases, LabelledSet):
            write_json(run.path / "labelled.json", cases.model_dump(mode="json", exclude={"cases"}))
            cases = cases.cases
        write_json(run.path / "cases.json", [case.model_dump(mode="json") for case in cases])
        planning.record(run, plan, prompts, **details)
        yield run


def outcomes_of(run: RunFolder) -> list[Row]:
    """For each case: its status, its scores, and each verdict that the judge gave on it."""
    outcomes: list[Row] = read_json(run.path / "outcomes.json")
    return outcomes


@dataclass
class _Noting:
    """Keeps the verdicts in the order that they were asked for."""

    judge: Judge
    verdicts: list[Row] = field(default_factory=list)

    @property
    def is_classifier(self) -> bool:
        return self.judge.is_classifier

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        noted: Row = {}
        self.verdicts.append(noted)
        verdict = await self.judge.verdict(messages, schema, judged=judged)
        noted.update(values=verdict.values, reason=verdict.reason)
        return verdict


class Checking(Calling):
    def __init__(self, run: RunFolder, watch: Watch) -> None:
        self.plan = CheckPlan.model_validate(run.manifest()["plan"])
        super().__init__(run, watch, self.plan)
        self._prompts = {name: Prompts(texts) for name, texts in read_json(run.prompts).items()}
        self._judges = self.judges(self.plan.judge)

    async def judge_cases(self) -> None:
        cases = [Case(**case) for case in read_json(self.run.path / "cases.json")]
        stage = self.watch.stages["verdicts"] = Stage(len(cases))
        journal, window = self.journal("cases"), asyncio.Semaphore(self.plan.window)

        async def one(case: Case) -> Row:
            labels = {"run_id": self.run.run_id, "benchmark": case.benchmark, "item_id": case.item["item_id"]}
            prompts, decoding = self._prompts[case.benchmark], self.plan.decoding[case.benchmark]
            judge = _Noting(self._judges.at(Place(journal, labels, case.repeat), decoding, prompts))
            outcome: Row = {"case_id": case.case_id, "status": "ok", "scores": {}, "verdicts": []}
            async with window:
                try:
                    outcome |= {"scores": (await case.judged_by(judge, prompts)).values, "verdicts": judge.verdicts}
                except Unscored as failure:
                    outcome |= {"status": f"judge_{failure.reply.status}", "error": failure.reply.error}
                except Stopped:
                    return outcome | {"status": "pending"}
            stage.count(failed=outcome["status"] != "ok")
            return outcome

        try:
            write_json(self.run.path / "outcomes.json", await all_of(map(one, cases)))
        finally:
            await asyncio.gather(*journal.calls.values(), return_exceptions=True)
            journal.close()

    def finish(self) -> str:
        """Returns the run's status."""
        outcomes = outcomes_of(self.run)
        failed = [outcome for outcome in outcomes if outcome["status"] != "ok"]
        scored, status, message = len(outcomes) - len(failed), "completed", None
        if any(outcome["status"] == "pending" for outcome in failed):
            status, message = self.stop.status or "failed", self.stop.reason
        elif not scored or scored / len(outcomes) < self.plan.min_scored:
            status = "failed"
            message = (
                f"{self.plan.judge.name} gave a verdict on only {scored:,} of {len(outcomes):,} answers, and a run "
                f"needs {self.plan.min_scored * 100:g}% (--min-scored). One failure: {failed[0]['error']}"
            )
        counts = {"scored": scored, "unscored": len(failed), **totals(self.run)}
        if status == "completed" and (path := self.run.path / "labelled.json").exists():
            labelled = LabelledSet(**read_json(path), cases=read_json(self.run.path / "cases.json"))
            name, judge = labelled.benchmark, self.plan.judge
            mark = JudgeMark.of(judge, self.plan.decoding[name], self._prompts[name])
            agreement.calibrate(
                self.run.lake, labelled, outcomes, mark, judge.name, counts | {"run_id": self.run.run_id}
            )
        self.run.update(status=status, message=message, finished_at=now(), **counts)
        return status


async def estimate_checks(
    plans: Sequence[CheckPlan], prompts: Sequence[Mapping[str, Prompts]], cases: Sequence[Case]
) -> Row:
    usage = []
    for plan, own in zip(plans, prompts, strict=True):
        counters, place = [CallCounter("judge", spec) for spec in plan.called_models], Place(UnsavedJournal(), {})
        judges = Judges([counter.client() for counter in counters], plan.judge.combine)
        for case in cases:
            name = case.benchmark
            await case.judged_by(judges.at(place, plan.decoding[name], own[name]), own[name])
        usage += [{"benchmark": cases[0].benchmark} | counter.usage() for counter in counters]
    return estimate_of(usage, [f"Assumes verdicts of {VERDICT_TOKENS} tokens. Reasoning adds to that."])
