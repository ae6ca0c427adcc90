"""Whether the gap between two models is more than chance, on the items that both answered."""

from dataclasses import dataclass, replace

from forwhom.analysis.comparison.comparability import JudgeIdentity, drift_since
from forwhom.analysis.comparison.pairing import Change, Pairing
from forwhom.analysis.comparison.sides import Side
from forwhom.benchmarks.figures import ALL, ScoreTable, group_of
from forwhom.core.errors import ForwhomError
from forwhom.evaluation.overruled_scores import holding_in
from forwhom.evaluation.plan import Plan
from forwhom.lake.buckets import OutOfReach
from forwhom.reports.scope import Column, Part
from forwhom.stats import gate
from forwhom.stats.changes import Shift


@dataclass(frozen=True)
class Gap:
    """From a model to one that is ranked above it."""

    change: Change | None = None
    shift: Shift | None = None  # the gate's own test of it
    p_value: float = 1.0  # adjusted for the number of pairs
    obstacle: str = ""  # why there is no `change`

    @property
    def is_real(self) -> bool:
        return self.p_value < gate.ALPHA

    @property
    def lag(self) -> float:
        """Below zero where the items in common reverse the order."""
        return -self.change.gain.value if self.change and self.change.gain else 0.0


class Gaps:
    """Among a benchmark's models, under one condition. Pairs are made as they are needed, and only once."""

    def __init__(self, part: Part, condition: str) -> None:
        self._part, self._condition = part, condition
        self._scores: dict[str, ScoreTable] = {}
        self._changes: dict[tuple[str, str], list[Change]] = {}

    def between(self, upper: Column, lower: Column, metric: str) -> Gap:
        if difference := self._judged_apart(upper, lower):
            return Gap(obstacle=f"they were not judged alike ({difference})")
        try:
            changes = self._paired(upper, lower)
        except OutOfReach:
            raise
        except ForwhomError:
            return Gap(obstacle="their scores or their dataset can no longer be read")
        key = self._condition, metric, ALL
        change = next((c for c in changes if (c.figure.condition, c.figure.metric, c.figure.slice) == key), None)
        if not (change and (shift := change.shift())):
            return Gap(obstacle="they share too few scored items" if changes else "they share no items")
        # The figures chose the order, so any pair could have been the one to stand out, either way.
        pairs = len(self._part.columns) * (len(self._part.columns) - 1)
        return Gap(change, shift, min(pairs * min(shift.chance_of_fall(), shift.chance_of_rise()), 1))

    def _judged_apart(self, *columns: Column) -> str | None:
        earlier, later = sorted((column.run for column in columns), key=lambda run: run.summary["started_at"])
        if earlier is later:
            return None
        plans = [(run.folder, Plan.of(run.folder)) for run in (earlier, later)]
        before, after = (JudgeIdentity.in_run(run, plan, plan.part(self._part.name)) for run, plan in plans)
        return before.difference(after) or drift_since(earlier.folder, later.summary["started_at"])

    def _paired(self, upper: Column, lower: Column) -> list[Change]:
        if (key := (upper.label, lower.label)) not in self._changes:
            pairing = Pairing(self._part.benchmark, self._scores_of(upper), self._scores_of(lower))
            self._changes[key] = [] if pairing.answers.is_empty() else pairing.changes()
        return self._changes[key]

    def _scores_of(self, column: Column) -> ScoreTable:
        """Without the conditions and slices that the figure does not rest on, which would take most of the time."""
        if column.label not in self._scores:
            column.run.folder.require_whole()
            run = column.run.folder
            scores = Side(run).scores(self._part.name, column.model, holding_in(run))[column.told]
            asked = scores.frame["condition"].unique()
            scores = scores.under(*(each for each in asked if self._condition in (ALL, each, group_of(each))))
            needed = self._part.benchmark.score_rules.averaged_over
            idle = [f"slice:{name}" for name in scores.slice_names if name != needed]
            self._scores[column.label] = replace(scores, frame=scores.frame.drop(idle))
        return self._scores[column.label]
