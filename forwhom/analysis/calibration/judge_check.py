"""A judge check is a run that only judges given cases. It is journaled, budgeted and resumable like any other."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, aclosing
from dataclasses import dataclass, field
from typing import Any, cast

from forwhom.analysis.calibration import agreement
from forwhom.analysis.calibration.cases import Case, Outcome
from forwhom.analysis.calibration.labelled_sets import LabelledSet
from forwhom.analysis.comparison.comparability import JudgeIdentity
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.settings import RunSettings
from forwhom.core.prompts import Prompts
from forwhom.engine.plan import BasePlan
from forwhom.engine.progress import Stage, Watch
from forwhom.engine.record import new_run, record_end
from forwhom.engine.session import Session, open_session
from forwhom.evaluation import planning
from forwhom.evaluation.dry_run import DryRun
from forwhom.lake.root import Lake
from forwhom.lake.run_kinds import RunKind
from forwhom.lake.runs import RunFolder
from forwhom.models.backends.call_counter import VERDICT_TOKENS, CallCounter, estimate_of
from forwhom.models.calls import Decoding, Message, Unscored, each_of
from forwhom.models.client import Place
from forwhom.models.journal import Journal
from forwhom.models.judging.judges import Judge
from forwhom.models.judging.panel import Judges
from forwhom.models.judging.verdicts import Verdict, VerdictSchema
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stopped


class CheckPlan(BasePlan, frozen=True):
    kind: RunKind = RunKind.JUDGE_CHECK
    models: list[ModelSpec] = []
    judge: ModelSpec
    decoding: dict[str, Decoding]  # by benchmark

    @classmethod
    def for_judge(cls, judge: ModelSpec, benchmarks: Sequence[str], settings: RunSettings) -> "CheckPlan":
        decoding = {name: planning.judge_decoding(get_benchmark(name), judge, settings) for name in benchmarks}
        pace = settings.model_dump(include={"concurrency", "max_cost", "min_scored", "no_cache"})
        return cls(judge=judge, decoding=decoding, **pace)

    @property
    def called_models(self) -> list[ModelSpec]:
        return self.judge.called


def new_check(
    lake: Lake, plan: CheckPlan, prompts: Mapping[str, Prompts], cases: Sequence[Case] | LabelledSet, **details: Any
) -> AbstractContextManager[RunFolder]:
    """Cases that have labels end as a calibration."""

    def store_cases(run: RunFolder) -> None:
        if isinstance(cases, LabelledSet):
            run.write("labelled", cases.model_dump(mode="json", exclude={"cases"}))
        listed = cases.cases if isinstance(cases, LabelledSet) else cases
        run.write("cases", [case.model_dump(mode="json") for case in listed])

    return new_run(lake, plan, prompts, store_cases, **details)


def outcomes_of(run: RunFolder) -> list[Outcome]:
    return [Outcome(**stored) for stored in run.read("outcomes")]


@dataclass
class _RecordingJudge:
    """Keeps the verdicts in the order that they were asked for."""

    judge: Judge
    verdicts: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_classifier(self) -> bool:
        return self.judge.is_classifier

    async def verdict(self, messages: list[Message], schema: VerdictSchema, *, judged: str) -> Verdict:
        noted: dict[str, Any] = {}
        self.verdicts.append(noted)
        verdict = await self.judge.verdict(messages, schema, judged=judged)
        noted.update(values=verdict.values, reason=verdict.reason)
        return verdict


async def judge_cases(session: Session[CheckPlan]) -> None:
    run, plan = session.run, session.plan
    judges, cases = session.judges(plan.judge), [Case(**case) for case in run.read("cases")]
    stage = session.watch.stages["judge check"] = Stage(len(cases))

    async def outcome_of(case: Case) -> Outcome:
        labels = {"run_id": run.run_id, "benchmark": case.benchmark, "item_id": case.item["item_id"]}
        prompts = session.prompts[case.benchmark]
        place = Place(journal, labels, case.repeat)
        judge = _RecordingJudge(judges.at(place, plan.decoding[case.benchmark], prompts))
        try:
            scores = await case.judged_by(judge, prompts)
            outcome = Outcome(case.case_id, judge.verdicts, dict(scores.values))
        except Unscored as failure:
            outcome = Outcome(case.case_id, status=f"judge_{failure.reply.status}", error=failure.reply.error)
        except Stopped:
            return Outcome(case.case_id, status="pending")
        stage.count(failed=outcome.status != "ok")
        return outcome

    async with aclosing(session.journal("cases")) as journal:
        run.write("outcomes", [vars(outcome) for outcome in await each_of(cases, outcome_of, plan.window)])


def measure_judge(session: Session[CheckPlan]) -> None:
    """Store a calibration if the cases have labels, and end the run."""
    run, plan, outcomes = session.run, session.plan, outcomes_of(session.run)
    failed = [outcome for outcome in outcomes if outcome.status != "ok"]
    scored, status, message = len(outcomes) - len(failed), "completed", None
    if any(outcome.status == "pending" for outcome in failed):
        status, message = session.stop.status or "failed", session.stop.reason
    elif not scored or scored / len(outcomes) < plan.min_scored:
        status = "failed"
        message = (
            f"{plan.judge.name} gave a verdict on only {scored:,} of {len(outcomes):,} answers, and a run "
            f"needs {plan.min_scored * 100:g}% (--min-scored). One failure: {failed[0].error}"
        )
    elif run.has("labelled"):
        labelled = LabelledSet(**run.read("labelled"), cases=run.read("cases"))
        mark = JudgeIdentity.of(plan.judge, plan.decoding[labelled.benchmark], session.prompts[labelled.benchmark])
        agreement.calibrate(run.lake, labelled, outcomes, mark, plan.judge.name, run)
    record_end(run, status, message, scored=scored, unscored=len(failed))


async def check_without_flow(run: RunFolder, watch: Watch) -> None:
    async with open_session(run, CheckPlan, watch) as session:
        await judge_cases(session)
        measure_judge(session)


async def estimate_checks(
    plans: Sequence[CheckPlan], prompts: Sequence[Mapping[str, Prompts]], cases: Sequence[Case]
) -> DryRun:
    usage = []
    for plan, own in zip(plans, prompts, strict=True):
        counters, place = [CallCounter("judge", spec) for spec in plan.called_models], Place(Journal(), {})
        judges = Judges([counter.client() for counter in counters], plan.judge.combine)
        for case in cases:
            name = case.benchmark
            await case.judged_by(judges.at(place, plan.decoding[name], own[name]), own[name])
        usage += [{"benchmark": cases[0].benchmark, **counter.usage()} for counter in counters]
    return cast(DryRun, estimate_of(usage, [f"Assumes verdicts of {VERDICT_TOKENS} tokens. Reasoning adds to that."]))
