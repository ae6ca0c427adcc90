"""The recorded plan of a run of any kind."""

from forwhom.analysis.calibration.judge_check import CheckPlan
from forwhom.dataset.rebuild import RebuildPlan
from forwhom.engine.plan import BasePlan
from forwhom.evaluation.plan import Plan
from forwhom.lake.runs import RunFolder
from forwhom.logs.plan import ReviewPlan

_PLANS: dict[str, type[BasePlan]] = {  # by flow
    "evaluate": Plan,
    "rebuild": RebuildPlan,
    "check_judge": CheckPlan,
    "review_logs": ReviewPlan,
}


def plan_of(run: RunFolder) -> BasePlan:
    manifest = run.manifest()
    return _PLANS[manifest.kind.flow].model_validate(manifest.plan)
