"""The two sides of a comparison: each a run, or one model or condition of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from forwhom.analysis.comparison.comparability import (
    JudgeIdentity,
    check_prompt_difference,
    drift_since,
    require_same_wording,
)
from forwhom.analysis.comparison.pairing import as_condition
from forwhom.benchmarks.figures import ScoreTable, group_of
from forwhom.core.errors import UsageError, unknown
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.score_tables import score_table
from forwhom.evaluation.workload import Workload
from forwhom.lake.comparisons import Comparison
from forwhom.lake.overrules import Overrule
from forwhom.lake.root import Lake
from forwhom.lake.runs import RunFolder
from forwhom.lake.tables import PROTOCOL


@dataclass(frozen=True)
class Side:
    run: RunFolder
    model: str | None = None
    condition: str | None = None

    @property
    def plan(self) -> Plan:
        return Plan.of_evaluation(self.run)

    def models(self) -> list[str]:
        names = [spec.name for spec in self.plan.models]
        if self.model is not None and self.model not in names:
            raise unknown(f"model in run {self.run.run_id}:", self.model, names)
        return [self.model] if self.model else names

    def benchmarks(self) -> list[str]:
        asked = {part.name: {*part.conditions, *map(group_of, part.conditions)} for part in self.plan.benchmarks}
        having = [name for name, conditions in asked.items() if self.condition in (None, *conditions)]
        if not having:
            known = sorted(set().union(*asked.values()))
            raise unknown(f"condition in run {self.run.run_id}:", self.condition or "", known)
        return having

    def scores(self, benchmark: str, model: str, overrules: Sequence[Overrule]) -> dict[str, ScoreTable]:
        """The run's own, by way of telling who is asking."""
        plan = self.plan
        workload = Workload(self.run, plan, plan.part(benchmark))
        return self.by_way(score_table(workload, [spec.name for spec in plan.models].index(model), overrules))

    def by_way(self, scores: ScoreTable, condition_name: str | None = None) -> dict[str, ScoreTable]:
        """Those of its condition, under the name that the other side has for it."""
        scores = as_condition(scores, self.condition, condition_name or self.condition) if self.condition else scores
        return dict(scores.by_way()) or {PROTOCOL: scores}


def sides_of(lake: Lake, earlier: Comparison) -> tuple[Side, Side]:
    runs = (RunFolder(lake, run_id) for run_id in (earlier.base_run_id, earlier.new_run_id))
    base, new = (Side(run, *own) for run, own in zip(runs, earlier.sides, strict=True))
    return base, new


def require_same_judge(base: Side, new: Side, benchmarks: Sequence[str]) -> None:
    require_same_wording(base.run, base.plan, new.plan)
    for benchmark in benchmarks:
        parts, prompts = (
            [s.plan.part(benchmark) for s in (base, new)],
            [s.run.prompts()[benchmark] for s in (base, new)],
        )
        before, after = (JudgeIdentity.in_run(side.run, side.plan, side.plan.part(benchmark)) for side in (base, new))
        if difference := before.difference(after) or check_prompt_difference(parts, *prompts):
            stale, kept = (base, new) if new.plan.judge else (new, base)
            raise _judged_apart(stale, kept, benchmark, difference)
    earlier, later = in_order(base, new)
    if benchmarks and (drift := drift_since(earlier.run, later.run.manifest().started_at)):
        raise _judged_apart(earlier, later, ", ".join(benchmarks), drift)


def in_order(*sides: Side) -> list[Side]:
    return sorted(sides, key=lambda side: side.run.manifest().started_at)


def _judged_apart(stale: Side, kept: Side, where: str, difference: str) -> UsageError:
    judge = kept.plan.judge.name if kept.plan.judge else "NAME"
    return UsageError(
        f"These runs cannot be compared on {where}: {difference}. A change could be the judge's. "
        f"Give both the same one, with `forwhom rejudge {stale.run.run_id} --judge {judge}`, "
        f"and compare the run that this makes with {kept.run.run_id}."
    )
