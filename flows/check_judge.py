"""cases ─ judge ─ measure against their labels, if they have any"""

from pathlib import Path

from prefect import flow

from forwhom.analysis.calibration.judge_check import CheckPlan
from forwhom.engine.record import require_done
from forwhom.engine.session import open_session
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.runtime.runner import current_watch
from forwhom.tasks.check_judge import judge_cases, measure_judge


@flow(name="forwhom-check-judge", flow_run_name="check-judge-{run_id}", persist_result=False)
async def check_judge(lake_path: str, run_id: str, expectations: Path | None, with_report: bool) -> None:
    """It has no results to validate or report."""
    run = RunFolder(Lake.open(lake_path), run_id)
    async with open_session(run, CheckPlan, current_watch()) as session:
        await judge_cases(session)
        measure_judge(session)
    require_done(run)
