"""Generating answers and judging them. The two share a task, so that judging overlaps generation."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.evaluation import answering
from forwhom.evaluation.session import current_session
from forwhom.evaluation.workload import Shard, Tally


@task(cache_policy=NO_CACHE)
async def make_shared_calls(shards: list[Shard]) -> None:
    await answering.make_shared_calls(current_session.get(), shards)


@task(cache_policy=NO_CACHE, task_run_name="generate-and-judge-{shard.name}")
async def generate_and_judge(shard: Shard) -> Tally:
    return await answering.answer_and_judge(current_session.get(), shard)
