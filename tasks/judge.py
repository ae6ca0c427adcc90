"""Judging given cases. A run's own answers are judged in `generate`, as they arrive."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.analysis.calibration.judge_check import Checking


@task(cache_policy=NO_CACHE)
async def judge_cases(checking: Checking) -> None:
    await checking.judge_cases()


@task(cache_policy=NO_CACHE)
def measure_judge(checking: Checking) -> str:
    return checking.finish()
