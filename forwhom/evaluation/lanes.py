"""When each shard starts. Each model and benchmark has a lane, so a run that stops early has some of each."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from forwhom.benchmarks.conditions import condition_of
from forwhom.core.coroutines import results
from forwhom.engine.cluster import spread
from forwhom.engine.leases import Lease, Returned
from forwhom.evaluation.shard_work import ShardWork, Stage
from forwhom.evaluation.state import Evaluation
from forwhom.evaluation.workload import Shard, Tally

Begun = dict[Shard, ShardWork]  # those that had a head start, until their lane takes them over


def _lanes(shards: Sequence[Shard]) -> list[list[Shard]]:
    lanes: dict[tuple[str, int], list[Shard]] = {}
    for shard in shards:
        lanes.setdefault((shard.benchmark, shard.model), []).append(shard)
    return list(lanes.values())


def lanes_with_shared_calls(evaluation: Evaluation, shards: Sequence[Shard]) -> list[list[Shard]]:
    sharing = {
        name
        for name, workload in evaluation.workloads.items()
        if evaluation.targets
        and any(condition_of(workload.benchmark, each).prepare for each in workload.part.conditions)
    }
    models = evaluation.session.plan.models  # an application's trials share nothing, as each has its own user
    return _lanes([shard for shard in shards if shard.benchmark in sharing and not models[shard.model].application])


def first_shards(evaluation: Evaluation, shards: Sequence[Shard]) -> list[Shard]:
    """Those that can start with nothing done before them."""
    plan = evaluation.session.plan
    if plan.cluster or any(spec.batch for spec in plan.called_models) or lanes_with_shared_calls(evaluation, shards):
        return []
    return [lane[0] for lane in _lanes(shards)]


async def run_here(evaluation: Evaluation, shards: Sequence[Shard], begun: Begun, do: Stage) -> None:
    """A lane's next shard starts once the last has asked for every answer, so a slow call holds up nothing."""
    session, running = evaluation.session, list[asyncio.Task[None]]()

    async def go_through(lane: list[Shard]) -> None:
        for shard in lane:
            if shard in begun or session.stop.status is None:
                # No round of batched calls goes out while a shard with room to start is still being set up.
                with session.timer.under_way():
                    work = begun.pop(shard, None) or ShardWork(evaluation, shard)
                    running.append(session.start(do(work)))
                    await work.has_begun.wait()
                await work.has_asked_all.wait()

    try:
        await results(session.start(go_through(lane)) for lane in _lanes(shards))
    finally:
        await results(running)


async def run_on_cluster(
    evaluation: Evaluation, shards: Sequence[Shard], slots: int, do: Callable[[Lease, Shard], Awaitable[Returned]]
) -> None:
    by_name = {shard.name: shard for shard in shards}

    async def submit(lease: Lease) -> Returned:
        returned = await do(lease, shard := by_name[lease.journal])
        if (tally := Tally.of(evaluation.session.run, shard)) and not tally.pending:
            evaluation.answered.done += tally.answers
            evaluation.judged.done += tally.answers
            evaluation.judged.errors += tally.answers - tally.scored
        return returned

    await spread(evaluation.session, slots, list(by_name), submit)
