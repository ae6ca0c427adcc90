"""cases ─ judge ─ measure against their labels, if they have any"""

from pathlib import Path

from prefect import flow

from forwhom.analysis.calibration.judge_check import Checking
from forwhom.core.errors import ForwhomError
from forwhom.engine.session import opened
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.tasks.judge import judge_cases, measure_judge


@flow(name="forwhom-check-judge", flow_run_name="check-judge-{run_id}", persist_result=False)
async def check_judge(lake_path: str, run_id: str) -> None:
    async with opened(Checking, RunFolder(Lake.open(Path(lake_path)), run_id)) as checking:
        await judge_cases(checking)
        status = measure_judge(checking)
    if status != "completed":
        raise ForwhomError(f"Run {run_id} ended as {status}. `forwhom show {run_id}` says why.")
