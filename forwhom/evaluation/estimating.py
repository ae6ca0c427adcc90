"""What a run would cost, found by going through its benchmarks' own code with calls that are counted, not made."""

import contextlib
from collections.abc import Mapping

from forwhom.benchmarks.base import Trial
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.workload import Workload
from forwhom.lake.files import Row
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.models.calls import Unscored
from forwhom.models.client import Place
from forwhom.models.counting import ANSWER_TOKENS, VERDICT_TOKENS, CallCounter, estimate_of
from forwhom.models.journal import UnsavedJournal
from forwhom.models.panel import Judges
from forwhom.models.roles import Target
from forwhom.prompts import Prompts


async def estimate(lake: Lake, plan: Plan, prompts: Mapping[str, Prompts]) -> Row:
    usage = [
        {"benchmark": part.name} | counter.usage()
        for part in plan.benchmarks
        for counter in await _count(Workload(RunFolder(lake, "dry-run"), plan, part), prompts[part.name])
    ]
    notes = [
        f"Assumes answers of {ANSWER_TOKENS} tokens and verdicts of {VERDICT_TOKENS}. Reasoning adds to both.",
        *(["Embeddings are not counted."] if any(part.encoder for part in plan.benchmarks) else []),
    ]
    return estimate_of(usage, notes)


async def _count(workload: Workload, prompts: Prompts) -> list[CallCounter]:
    plan, part, benchmark = workload.plan, workload.part, workload.benchmark
    assert plan.judge is not None
    targets = [CallCounter("target", spec) for spec in plan.models]
    judging = [CallCounter("judge", spec) for spec in plan.judge.called]
    judges = Judges([counter.client() for counter in judging], plan.judge.combine)
    for model, counter in enumerate(targets):
        shared = UnsavedJournal()
        for shard in workload.shards(model):
            own = UnsavedJournal()
            for job in workload.jobs(shard):
                place = Place(shared if job.condition in benchmark.prepared_conditions else own, {}, job.repeat)
                trial = Trial(
                    *(job.condition, job.repeat, plan.seed, prompts, workload.pools, workload.options),
                    target_is_classifier=bool(counter.spec.classifier),
                )
                target = Target(counter.client(), place, part.decoding[counter.spec.name])
                judge = judges.at(place, part.judge_decoding, prompts)
                with contextlib.suppress(Unscored):
                    await benchmark.judge(job.item, trial, await benchmark.respond(job.item, trial, target), judge)
    return [*targets, *judging]
