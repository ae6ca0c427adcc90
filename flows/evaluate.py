"""generate ─ judge ─ validate ─ aggregate ─ report"""

from functools import partial
from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from forwhom.core.coroutines import together
from forwhom.dataset.validator import start_validator
from forwhom.engine.leases import Lease, Returned
from forwhom.engine.record import require_done
from forwhom.engine.session import as_worker
from forwhom.evaluation.head_start import open_evaluation
from forwhom.evaluation.lanes import lanes_with_shared_calls, run_here, run_on_cluster
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.shard_work import ShardWork
from forwhom.evaluation.state import Evaluation
from forwhom.evaluation.workload import Shard
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.runtime.dask import slots_for, submitted
from forwhom.runtime.runner import current_watch
from forwhom.tasks.aggregate import aggregate
from forwhom.tasks.generate import generate, make_shared_calls
from forwhom.tasks.judge import judge
from forwhom.tasks.report import report
from forwhom.tasks.validate import validate_results


@flow(name="forwhom-evaluate", flow_run_name="evaluate-{run_id}", persist_result=False)
async def evaluate(lake_path: str, run_id: str, expectations: Path | None, with_report: bool) -> None:
    """Do what is left of a recorded run. Starting, resuming, rejudging and importing are all this."""
    run, watch = RunFolder(Lake.open(lake_path), run_id), current_watch()
    try:
        async with open_evaluation(run, watch) as (evaluation, shards, begun):
            session = evaluation.session
            start_validator()
            for lane in lanes_with_shared_calls(evaluation, shards):
                await make_shared_calls(evaluation, lane)
            if shards and (slots := await slots_for(session)):
                await run_on_cluster(evaluation, shards, slots, partial(submitted, on_worker))
            else:
                await run_here(evaluation, shards, begun, generate_and_judge)
            validate_results(evaluation, expectations)
            aggregate(run, session.stop)
    finally:
        if with_report:
            report(run, watch)
    require_done(run)


async def generate_and_judge(work: ShardWork) -> None:
    async with work:
        await together(generate(work), judge(work))


@task(cache_policy=NO_CACHE, task_run_name="shard-{lease.journal}")
async def on_worker(lease: Lease, shard: Shard) -> Returned:
    return await as_worker(lease, Plan, lambda session: generate_and_judge(ShardWork(Evaluation(session), shard)))
