"""Items to responses."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.evaluation import generation
from forwhom.evaluation.shard_work import ShardWork
from forwhom.evaluation.state import Evaluation
from forwhom.evaluation.workload import Shard


@task(cache_policy=NO_CACHE)
async def make_shared_calls(evaluation: Evaluation, lane: list[Shard]) -> None:
    await generation.make_shared_calls(evaluation, lane)


@task(cache_policy=NO_CACHE, task_run_name="generate-{work.shard.name}")
async def generate(work: ShardWork) -> None:
    await work.doing(generation.generate)
