"""Generating answers and judging them. The two share a task, so that judging overlaps generation."""

from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.engine.leases import Lease, Returned
from forwhom.engine.session import Session, as_worker, current_session
from forwhom.evaluation import answers
from forwhom.evaluation.workload import Shard, Tally


@task(cache_policy=NO_CACHE)
async def make_shared_calls(shards: list[Shard]) -> None:
    await answers.make_shared_calls(current_session(), shards)


@task(cache_policy=NO_CACHE, task_run_name="generate-and-judge-{shard.name}")
async def generate_and_judge(shard: Shard) -> Tally:
    return await answers.answer_and_judge(current_session(), shard)


@task(cache_policy=NO_CACHE, task_run_name="generate-and-judge-{lease.journal}")
async def generate_and_judge_on_worker(lease: Lease, shard: Shard) -> Returned:
    return await as_worker(Session, lease, partial(answers.answer_and_judge_alone, shard=shard))
