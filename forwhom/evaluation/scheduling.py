"""When each shard starts."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from forwhom.evaluation.session import Session
from forwhom.evaluation.workload import Shard


def groups_with_shared_calls(session: Session, shards: Sequence[Shard]) -> list[list[Shard]]:
    """The shards of each model and benchmark that has calls to make in an earlier step."""
    groups: dict[tuple[str, int], list[Shard]] = {}
    for shard in shards if session.targets else []:
        workload = session.workloads[shard.benchmark]
        if set(workload.benchmark.prepared_conditions) & set(workload.part.conditions):
            groups.setdefault((shard.benchmark, shard.model), []).append(shard)
    return list(groups.values())


async def run_shards(session: Session, shards: Sequence[Shard], task: Callable[[Shard], Awaitable[object]]) -> None:
    """A model's next shard starts once its last has sent off every job, so a slow call holds up nothing.

    Raises the first shard's error, after all have ended: a failed Prefect task does not fail its flow by itself.
    """
    running: list[asyncio.Task[None]] = []

    async def one(shard: Shard) -> None:
        try:
            await task(shard)
        except Exception as error:
            session.stop.trip("failed", str(error))
            raise
        finally:
            session.launched[shard].set()

    async def lane(model: int) -> None:
        for shard in shards:
            if shard.model == model and session.stop.status is None:
                session.launched[shard] = asyncio.Event()
                running.append(asyncio.create_task(one(shard)))
                await session.launched[shard].wait()

    await asyncio.gather(*map(lane, range(len(session.plan.models))))
    for result in await asyncio.gather(*running, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
