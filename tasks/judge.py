"""Responses to scores."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.evaluation.scoring import score
from forwhom.evaluation.shard_work import ShardWork


@task(cache_policy=NO_CACHE, task_run_name="judge-{work.shard.name}")
async def judge(work: ShardWork) -> None:
    await work.doing(score)
