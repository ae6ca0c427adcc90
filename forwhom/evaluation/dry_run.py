"""What a run would cost, found by going through its benchmarks' own code with calls that are counted, not made."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NotRequired, TypedDict, cast

from forwhom.benchmarks import rubric, ways
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.core.prompts import Prompts
from forwhom.core.text import counted
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.request import RunRequest
from forwhom.evaluation.workload import Job, Workload
from forwhom.lake.manifest import Spending
from forwhom.lake.root import Lake
from forwhom.lake.run_search import newest_runs
from forwhom.models.applications.visits import CountedVisit
from forwhom.models.backends.call_counter import ANSWER_TOKENS, VERDICT_TOKENS, CallCounter, estimate_of
from forwhom.models.calls import Unscored
from forwhom.models.client import Place
from forwhom.models.conversation import Target
from forwhom.models.journal import Journal
from forwhom.models.judging.panel import Judges
from forwhom.models.rounds import Queued, Steps, count_rounds, queue_limit, queued_tokens


class EstimatedSpending(Spending):
    benchmark: str


RUNS_WITH_LIMITS = 100  # the newest, in which to look for a limit that a provider named


class NeededAnswers(TypedDict):
    """What one headline of a suite takes to pass on a healthy night."""

    benchmark: str
    metric: str
    items: int
    answers_needed: int
    is_measured: bool  # by an earlier night


class DryRun(TypedDict):
    dry_run: bool
    usage: list[EstimatedSpending]
    cost: float | None
    notes: list[str]
    rounds: NotRequired[int]  # through the Batch API
    needed: NotRequired[list[NeededAnswers]]  # for a night


async def estimate(request: RunRequest, plan: Plan) -> DryRun:
    each = {one.part.name: await _count(one, request.prompts[one.part.name]) for one in request.workloads(plan)}
    usage = [
        {"benchmark": name, **counter.usage()}
        for name, own in each.items()
        for counter in (*(counters.target for counters in own), *own[0].helpers, *own[0].judges)
    ]
    rounds = _rounds(request.lake, plan, [counters for own in each.values() for counters in own])
    notes = [
        f"Assumes answers of {ANSWER_TOKENS} tokens and verdicts of {VERDICT_TOKENS}, if uncapped. Reasoning is extra.",
        *(["Embeddings are not counted."] if any(part.encoder for part in plan.benchmarks) else []),
    ]
    if any(condition_of(get_benchmark(p.name), name).most_calls for p in plan.benchmarks for name in p.conditions):
        notes.append("A search is counted at the most calls that it can make, retries aside. It usually makes fewer.")
    if any(spec.tools for spec in plan.models):
        notes.append("Each turn is counted as one call. Every step with a tool adds another.")
    if rounds:
        notes.append(
            f"Batched calls go out in {counted(rounds, 'round')} of up to a day each. "
            "Retries, a tight cap and a limit on queued tokens that `batch_tokens` does not state add more."
        )
    return cast(DryRun, {**estimate_of(usage, notes), "rounds": rounds})


class _Counters:
    def __init__(self, workload: Workload, prompts: Prompts, model: int) -> None:
        plan, part = workload.plan, workload.part
        assert plan.judge is not None
        self._workload, self._prompts, self._model, self._combine = workload, prompts, model, plan.judge.combine
        self.steps: list[Steps] = []  # for each answer that has batched calls
        self._queued: dict[str, Queued] = {}
        self.target = CallCounter("target", plan.models[model])
        self.helpers = [CallCounter("helper", part.helper)] if part.helper else []
        self.judges = [CallCounter("judge", spec) for spec in plan.judge.called]

    async def count(self, job: Job, journal: Journal) -> None:
        workload, benchmark, part = self._workload, self._workload.benchmark, self._workload.part
        if most_calls := condition_of(benchmark, job.condition).most_calls:
            bound = most_calls(job.item, workload.options)
            once = _Counters(workload, self._prompts, self._model)
            await once.count(replace(job, condition=bound.like), Journal())
            self.target.add(once.target, bound.target_calls)
            for own, sample in zip(self.judges, once.judges, strict=True):
                own.add(sample, bound.judge_calls)
            self.steps += once.steps
            return
        place, judging = Place(journal, {}, job.repeat), Place(journal, {}, job.repeat)
        target, *helpers = (Target(c.client(), place, part.decoding[c.spec.name]) for c in (self.target, *self.helpers))
        target = replace(target, with_actions=benchmark.judges_actions)
        judge = Judges([c.client() for c in self.judges], self._combine).at(judging, part.judge_decoding, self._prompts)
        trial = workload.trial(job, self._model, self._prompts, helper=next(iter(helpers), None))
        if target.client.spec.application:
            target = replace(target, visit=CountedVisit(target.client))
        with contextlib.suppress(Unscored):
            answer = await ways.respond(benchmark, job.item, trial, target)
            await benchmark.judge(job.item, trial, answer, judge)
            if name := workload.check_of(job, self._model):
                await ways.checked(name, trial, answer, judge)
            if expected := workload.rubric_of(job, self._model):
                await rubric.judged(benchmark, expected, job.item, answer, self._prompts, judge)
        # An answer's calls follow one another, and its verdicts are asked for together.
        steps = [*([call] for call in self._batched("target", place)), list(self._batched("judge", judging))]
        if any(steps):
            self.steps.append(steps)

    def _batched(self, role: str, place: Place) -> Iterator[Queued]:
        for key, (spec, reply) in place.used.items():
            if spec.batch:
                yield self._queued.setdefault(key, Queued(f"{role} {spec.name}", spec, queued_tokens(reply.messages)))


def _rounds(lake: Lake, plan: Plan, counters: list[_Counters]) -> int:
    """With the limit on queued tokens that the user has set, or that the provider named in the last run to meet one."""
    answers = [steps for each in counters for steps in each.steps]
    specs = {call.queue: call.spec for steps in answers for step in steps for call in step}
    limits = {name: spec.batch_tokens for name, spec in specs.items()}
    for run in reversed([*islice(newest_runs(lake), RUNS_WITH_LIMITS if specs else 0)]):
        for name in run.adaptations.keys() & specs.keys():
            limits[name] = queue_limit(specs[name], run.adaptations[name]) or limits[name]
    return count_rounds(answers, limits, plan.window * len(plan.models))


async def _count(workload: Workload, prompts: Prompts) -> list[_Counters]:
    each = [_Counters(workload, prompts, model) for model in range(len(workload.plan.models))]
    for model, counters in enumerate(each):
        counters.helpers, counters.judges = each[0].helpers, each[0].judges
        shared = Journal()
        for shard in workload.shards(model):
            own = Journal()
            for job in workload.jobs(shard):
                await counters.count(job, shared if condition_of(workload.benchmark, job.condition).prepare else own)
    return each
