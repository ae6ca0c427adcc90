"""raw tables ─ select ─ synthesize, stage by stage ─ validate ─ publish ─ report"""

from functools import partial
from pathlib import Path

from prefect import flow

from forwhom.core.errors import ForwhomError
from forwhom.dataset.drafting import Drafting
from forwhom.dataset.rebuild import Rebuild, RebuildPlan
from forwhom.dataset.validator import start_validator
from forwhom.engine.session import open_session
from forwhom.flows.review import publish_keeping_review
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.models.stop import Stopped
from forwhom.runtime.dask import slots_for, submitted
from forwhom.runtime.runner import current_watch
from forwhom.tasks.report import report
from forwhom.tasks.synthesize import select_seeds, synthesize, synthesize_on_worker
from forwhom.tasks.validate import validate_dataset, validate_drafted


@flow(name="forwhom-rebuild", flow_run_name="rebuild-{run_id}", persist_result=False)
async def rebuild(lake_path: str, run_id: str, expectations: Path | None, with_report: bool) -> None:
    run, watch = RunFolder(Lake.open(lake_path), run_id), current_watch()
    try:
        async with open_session(run, RebuildPlan, watch) as session:
            await _make_dataset((Drafting if session.plan.has_a_sheet else Rebuild)(session), expectations)
    finally:
        if with_report:
            report(run, watch)


async def _make_dataset(work: Rebuild, expectations: Path | None) -> None:
    try:
        start_validator()
        select_seeds(work)
        made = await work.construct(synthesize, await slots_for(work.session), partial(submitted, synthesize_on_worker))
        with work.run.lake.scratch() as scratch:
            if isinstance(work, Drafting) and made:
                validate_drafted(work, made, scratch, expectations)
            draft, dataset = work.draft(made, scratch)
            validate_dataset(draft, dataset, expectations, work.run.run_id)
            current = publish_keeping_review(draft, dataset, work.provenance(), expectations)
        work.complete(current)
    except (Stopped, ForwhomError) as error:
        work.finish(work.session.stop.status or "failed", work.session.stop.reason or str(error))
        raise
