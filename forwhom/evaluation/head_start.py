"""Beginning an evaluation while Prefect starts. Its flow then takes over, with the calls still in flight."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar

from forwhom.core.coroutines import together
from forwhom.core.errors import explain
from forwhom.engine.progress import Watch
from forwhom.engine.session import open_session
from forwhom.evaluation import generation, scoring
from forwhom.evaluation.lanes import Begun, first_shards
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.shard_work import ShardWork
from forwhom.evaluation.state import Evaluation
from forwhom.evaluation.workload import Shard
from forwhom.lake.run_kinds import RunStatus
from forwhom.lake.runs import RunFolder
from forwhom.models.stop import Stop

FIRST_VERDICT_SECONDS = 2  # a refusal of a key comes sooner
Opened = tuple[Evaluation, list[Shard], Begun]  # with the shards that are left to do
_STAGES = generation.generate, scoring.score

# A flow's parameters cannot carry it.
_begun: ContextVar[tuple[Opened, AsyncExitStack]] = ContextVar("begun")


@asynccontextmanager
async def open_evaluation(run: RunFolder, watch: Watch) -> AsyncIterator[Opened]:
    """The one that had a head start, or else a new one. Either way its session ends with the block."""
    if begun := _begun.get(None):
        async with begun[1]:
            yield begun[0]
    else:
        async with open_session(run, Plan, watch) as session:
            evaluation = Evaluation(session)
            yield evaluation, evaluation.remaining_shards(), {}


@asynccontextmanager
async def head_start(run: RunFolder, watch: Watch) -> AsyncIterator[Stop | None]:
    """Begin the run's calls. Yields the stop of one that failed at once, as with a wrong key, and needs no flow."""
    async with AsyncExitStack() as session:
        evaluation, _, begun = opened = await session.enter_async_context(open_evaluation(run, watch))
        await session.enter_async_context(_first_shards_begun(*opened))
        _begun.set((opened, session))
        stop, judged, deadline = evaluation.session.stop, evaluation.judged, time.monotonic() + FIRST_VERDICT_SECONDS
        while begun and not (stop.status or judged.done) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        yield stop if stop.status == RunStatus.FAILED and judged.done == judged.errors else None


@asynccontextmanager
async def _first_shards_begun(evaluation: Evaluation, shards: list[Shard], begun: Begun) -> AsyncIterator[None]:
    for shard in first_shards(evaluation, shards):
        begun[shard] = ShardWork(evaluation, shard)
        for stage in _STAGES:
            begun[shard].doing(stage)
    try:
        yield
    except Exception as error:
        evaluation.session.stop.trip("failed", explain(error))
        raise
    finally:
        await asyncio.gather(*map(_wind_up, begun.values()), return_exceptions=True)


async def _wind_up(work: ShardWork) -> None:
    """A shard that no flow took over. Its calls are paid for."""
    async with work:
        await together(*map(work.doing, _STAGES))
