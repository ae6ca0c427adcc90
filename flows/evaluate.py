"""dataset ─ shared calls ─ generate and judge ─ validate ─ aggregate"""

import asyncio
from functools import partial
from pathlib import Path

from prefect import flow

from forwhom.analysis.summary import DONE
from forwhom.core.errors import ForwhomError
from forwhom.dataset.validation_process import warm_up
from forwhom.engine.session import Session, opened
from forwhom.evaluation.lanes import groups_with_shared_calls, run_shards, spread_shards
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.runtime.dask import ready_slots, submitted
from forwhom.tasks.aggregate import aggregate
from forwhom.tasks.generate import generate_and_judge, generate_and_judge_on_worker, make_shared_calls
from forwhom.tasks.validate import validate_results


@flow(name="forwhom-evaluate", flow_run_name="evaluate-{run_id}", persist_result=False)
async def evaluate(lake_path: str, run_id: str) -> None:
    """Do what is left of a recorded run. Starting, resuming, rejudging and importing are all this."""
    async with opened(Session, RunFolder(Lake.open(Path(lake_path)), run_id)) as session:
        shards = session.remaining_shards()
        warm_up()  # now, since its imports would slow those that the first call waits for
        for group in groups_with_shared_calls(session, shards):
            await make_shared_calls(group)
        if session.plan.cluster and shards:
            slots = await asyncio.to_thread(ready_slots, session.run.lake)
            await spread_shards(session, shards, slots, partial(submitted, generate_and_judge_on_worker))
        else:
            await run_shards(session, shards, generate_and_judge)
        validate_results()
        status = aggregate()
    if status not in DONE:
        raise ForwhomError(f"Run {run_id} ended as {status}. `forwhom show {run_id}` says why.")
