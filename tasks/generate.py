"""Generating answers and judging them. The two share a task, so that judging overlaps generation."""

from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.evaluation import answering
from forwhom.evaluation.leases import Lease, Returned
from forwhom.evaluation.session import Session, as_worker, current_session
from forwhom.evaluation.workload import Shard, Tally


@task(cache_policy=NO_CACHE)
async def make_shared_calls(shards: list[Shard]) -> None:
    await answering.make_shared_calls(current_session.get(), shards)


@task(cache_policy=NO_CACHE, task_run_name="generate-and-judge-{shard.name}")
async def generate_and_judge(shard: Shard) -> Tally:
    return await answering.answer_and_judge(current_session.get(), shard)


@task(cache_policy=NO_CACHE, task_run_name="generate-and-judge-{lease.journal}")
async def generate_and_judge_on_worker(lease: Lease, shard: Shard) -> Returned:
    return await as_worker(Session, lease, partial(answering.answer_and_judge_alone, shard=shard))
