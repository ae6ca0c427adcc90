"""Raw rows and a builder model to a draft dataset."""

from collections.abc import Awaitable, Callable

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.dataset.rebuild import Rebuild, RebuildPlan
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.session import as_worker
from forwhom.synthesis.cluster_stages import StagePart


@task(cache_policy=NO_CACHE)
def select_seeds(rebuild: Rebuild) -> None:
    rebuild.select()


@task(cache_policy=NO_CACHE, task_run_name="synthesize-{name}")
async def synthesize(name: str, work: Callable[[], Awaitable[object]]) -> None:
    """One stage of a recipe."""
    await work()


@task(cache_policy=NO_CACHE, task_run_name="synthesize-{lease.journal}")
async def synthesize_on_worker(lease: Lease, part: StagePart) -> Returned:
    return await as_worker(lease, RebuildPlan, lambda session: Rebuild(session).make_calls_of(part))
