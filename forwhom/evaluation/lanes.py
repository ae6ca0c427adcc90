"""When each shard starts."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import starmap

from forwhom.engine.cluster import Spreader
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.session import Session
from forwhom.evaluation.workload import Shard, Tally


def groups_with_shared_calls(session: Session, shards: Sequence[Shard]) -> list[list[Shard]]:
    """The shards of each model and benchmark that has calls to make in an earlier step."""
    groups: dict[tuple[str, int], list[Shard]] = {}
    for shard in shards if session.targets else []:
        workload = session.workloads[shard.benchmark]
        if set(workload.benchmark.prepared_conditions) & set(workload.part.conditions):
            groups.setdefault((shard.benchmark, shard.model), []).append(shard)
    return list(groups.values())


async def run_shards(session: Session, shards: Sequence[Shard], task: Callable[[Shard], Awaitable[object]]) -> None:
    """Each model and benchmark has a lane, so a run that stops early has some of each. A lane's next shard starts
    once its last has sent off every job, so a slow call holds up nothing.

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
            session.begun[shard].set()
            session.launched[shard].set()

    async def lane(benchmark: str, model: int) -> None:
        for shard in shards:
            if (shard.benchmark, shard.model) == (benchmark, model) and session.stop.status is None:
                running.append(asyncio.create_task(one(shard)))
                # No round of batched calls goes out while a shard with room to start is still being set up.
                with session.traffic.under_way():
                    await session.begun[shard].wait()
                await session.launched[shard].wait()

    await asyncio.gather(*starmap(lane, dict.fromkeys((shard.benchmark, shard.model) for shard in shards)))
    for result in await asyncio.gather(*running, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def spread_shards(
    session: Session, shards: Sequence[Shard], slots: int, task: Callable[[Lease, Shard], Awaitable[Returned]]
) -> None:
    by_name = {shard.name: shard for shard in shards}

    async def submit(lease: Lease) -> Returned:
        returned = await task(lease, shard := by_name[lease.journal])
        if (tally := Tally.of(session.run, shard)) and not tally.pending:
            for stage in session.watch.stages.values():
                stage.done += tally.answers
            session.watch.stages["verdicts"].errors += tally.answers - tally.scored
        return returned

    await Spreader(session, slots).spread(list(by_name), submit)
