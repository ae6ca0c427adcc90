"""Raw rows and a builder model to a draft dataset."""

from collections.abc import Awaitable, Callable

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.lake import draft as drafts
from forwhom.lake.datasets import Dataset
from forwhom.synthesis.rebuilding import Rebuilding


@task(cache_policy=NO_CACHE)
def select_seeds(rebuilding: Rebuilding) -> None:
    rebuilding.select()


@task(cache_policy=NO_CACHE, task_run_name="synthesize-{name}")
async def synthesize(name: str, work: Callable[[], Awaitable[object]]) -> None:
    """One stage of a recipe."""
    await work()


@task(cache_policy=NO_CACHE)
def publish_rebuilt(rebuilding: Rebuilding, draft: drafts.Draft, dataset: Dataset) -> None:
    drafts.publish(draft, dataset, rebuilding.provenance())
    rebuilding.finish("completed", dataset=dataset)
