"""Given cases to verdicts, and those to a calibration."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.analysis.calibration import judge_check

judge_cases = task(cache_policy=NO_CACHE)(judge_check.judge_cases)
measure_judge = task(cache_policy=NO_CACHE)(judge_check.measure_judge)
