"""The recorded plan of a run of any kind."""

from forwhom.analysis.calibration.judge_check import CheckPlan
from forwhom.dataset.rebuild import RebuildPlan
from forwhom.engine.plan import BasePlan
from forwhom.evaluation.plan import Plan
from forwhom.lake.runs import CONFIRM, JUDGE_CHECK, RunFolder

_PLANS: dict[str, type[BasePlan]] = {
    **dict.fromkeys(["run", "rejudge", "import", CONFIRM], Plan),
    "rebuild": RebuildPlan,
    JUDGE_CHECK: CheckPlan,
}


def plan_of(run: RunFolder) -> BasePlan:
    manifest = run.manifest()
    return _PLANS[manifest["kind"]].model_validate(manifest["plan"])
