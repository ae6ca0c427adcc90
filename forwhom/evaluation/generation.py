"""Getting a shard's answers from the tested model."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from forwhom.benchmarks import ways
from forwhom.benchmarks.conditions import condition_of
from forwhom.benchmarks.lines import ENGLISH
from forwhom.benchmarks.trial import Trial
from forwhom.core.coroutines import results
from forwhom.evaluation.shard_work import ShardWork
from forwhom.evaluation.state import Evaluation
from forwhom.evaluation.workload import Job, Shard, by_job
from forwhom.lake import tables
from forwhom.lake.tables import Row
from forwhom.models.applications.visits import Visit
from forwhom.models.calls import ANSWERED, Reply, Unscored
from forwhom.models.client import Place
from forwhom.models.conversation import Target
from forwhom.models.encoder import Encoder
from forwhom.models.stop import Stopped

_STORED: tuple[str, ...]
_STORED = ("status", "text", "reasoning", "error", "truncated", "prompt_cut", "messages", "notes", "tool_calls")
_STORED += ("sessions",)


async def generate(work: ShardWork) -> None:
    """Write the shard's responses. Even after a stop every job is gone through, to store all that its journal holds."""
    run, shard, jobs = work.session.run, work.shard, _jobs(work)
    responses: list[Row | None] = [None] * len(jobs)

    async def answer(number: int, job: Job) -> Reply | None:
        place = work.place(job)
        try:
            reply = _given(work, job.given) if job.given else await _respond(work, job, place)
        except Stopped:
            return None
        usage = {name: job.given.get(name) for name in tables.USAGE} if job.given else place.usage()
        key = work.workload.key(shard, job) | work.workload.dataset.key
        responses[number] = key | {name: getattr(reply, name) for name in _STORED} | usage
        return reply

    await work.is_judging.wait()
    work.has_begun.set()
    tasks = []
    for number, job in enumerate(jobs):
        await work.enter_window()
        tasks.append(work.session.start(answer(number, job)))
        work.answers.put_nowait((job, tasks[-1]))
    work.answers.put_nowait(None)
    work.has_asked_all.set()
    await results(tasks)
    run.mark(shard.name, None)
    await asyncio.to_thread(run.table("responses", shard.name).write, list(filter(None, responses)))
    work.has_stored_responses.set()


async def make_shared_calls(evaluation: Evaluation, lane: Sequence[Shard]) -> None:
    """Make, once, the calls that several shards of a lane would each make."""

    async def make(job: Job, prepare: Callable[..., Awaitable[object]]) -> None:
        try:
            with suppress(Unscored, Stopped):  # the answers that need this call meet the same end
                await prepare(job.item, *_trial_and_target(work, job, work.place(job)))
        finally:
            work.leave_window()

    async with ShardWork(evaluation, lane[0], lane[0].shared_journal) as work:
        benchmark, tasks = work.workload.benchmark, []
        for job in (job for shard in lane for job in work.workload.jobs(shard)):
            if prepare := condition_of(benchmark, job.condition).prepare:
                await work.enter_window()
                tasks.append(work.session.start(make(job, prepare)))
        await results(tasks)


def _jobs(work: ShardWork) -> list[Job]:
    """Where a shard's calls are gone and its responses are not, these are kept, and not asked for again."""
    run, name, jobs = work.session.run, work.shard.name, work.workload.jobs(work.shard)
    if not work.evaluation.targets or run.table("calls", name).exists():
        return jobs
    rows = run.table("responses", name).rows()
    kept = by_job(row for row in rows if row["status"] in ANSWERED)
    return [replace(job, given=kept.get(job.key)) for job in jobs]


def _given(work: ShardWork, response: Row) -> Reply:
    return Reply(**{n: response[n] for n in _STORED if n in response}, block_notice=work.prompts.block_notice)


async def _respond(work: ShardWork, job: Job, place: Place) -> Reply:
    trial, target = _trial_and_target(work, job, place)

    async def ask(visit: Visit | None = None) -> Reply:
        return await ways.respond(work.workload.benchmark, job.item, trial, replace(target, visit=visit))

    try:
        if target.client.spec.application:
            from forwhom.models.applications.attempts import answer_of

            reply = await answer_of(target.client, place, job.key, ask)
        else:
            reply = await ask()
    except Unscored as failure:
        reply = failure.reply
    work.evaluation.answered.count(failed=reply.status not in ANSWERED)
    return reply


def _trial_and_target(work: ShardWork, job: Job, place: Place) -> tuple[Trial, Target]:
    evaluation, plan, part, models = work.evaluation, work.session.plan, work.workload.part, dict[str, Any]()
    if client := evaluation.encoders.get(part.name):
        models["encoder"] = Encoder(client, place, work.session.cache, evaluation.embeddings_under_way)
    if client := evaluation.helpers.get(part.name):
        models["helper"] = Target(client, place, part.decoding[client.spec.name])
    if condition_of(work.workload.benchmark, job.condition).most_calls:
        models["judge"] = work.judge(job)
    client, has_papers_caps = evaluation.targets[work.shard.model], plan.paper_settings and plan.max_tokens is None
    target = Target(
        *(client, place, part.decoding[client.spec.name], has_papers_caps, work.prompts.block_notice),
        with_actions=work.workload.benchmark.judges_actions,
    )
    if (language := work.workload.language_of(job.item)) != ENGLISH:
        about = work.workload.dataset, language, work.prompts, place, part.judge_decoding
        models["translated"] = partial(evaluation.translator.lines, *about)
        target = replace(target, blocked_turn="[…]")
    return work.workload.trial(job, work.shard.model, work.prompts, **models), target
