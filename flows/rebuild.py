"""raw tables ─ select ─ synthesize, stage by stage ─ validate ─ publish"""

import asyncio
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect import flow

from forwhom.core.errors import ForwhomError
from forwhom.dataset.rebuild import Rebuilding
from forwhom.engine.session import opened
from forwhom.flows.review import publish_keeping_review
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.models.stop import Stopped
from forwhom.runtime.dask import ready_slots, submitted
from forwhom.tasks.synthesize import select_seeds, synthesize, synthesize_on_worker
from forwhom.tasks.validate import validate_dataset


@flow(name="forwhom-rebuild", flow_run_name="rebuild-{run_id}", persist_result=False)
async def rebuild(lake_path: str, run_id: str) -> None:
    async with opened(Rebuilding, RunFolder(Lake.open(Path(lake_path)), run_id)) as rebuilding:
        try:
            select_seeds(rebuilding)
            slots = await asyncio.to_thread(ready_slots, rebuilding.run.lake) if rebuilding.plan.cluster else 0
            made = await rebuilding.construct(synthesize, slots, partial(submitted, synthesize_on_worker))
            with TemporaryDirectory(dir=lake_path, prefix=".building-") as scratch:
                draft, dataset = rebuilding.draft(made, Path(scratch))
                validate_dataset(draft, dataset, run_id)
                current = publish_keeping_review(draft, dataset, rebuilding.provenance())
            rebuilding.finish("completed", dataset=current)
        except (Stopped, ForwhomError) as error:
            rebuilding.finish(rebuilding.stop.status or "failed", rebuilding.stop.reason or str(error))
            raise
