"""A score that rests on more blocked, cut-short or unparsed replies than before says less of the model."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from forwhom.analysis.comparison.pairing import CASE, PAIR_KEY
from forwhom.benchmarks.figures import ScoreTable
from forwhom.evaluation.plan import Ask
from forwhom.gate.deciding import Check
from forwhom.gate.evidence import ROUND, Evidence, Tested
from forwhom.gate.figures import ALARM
from forwhom.gate.looks import may_have_fallen, next_look
from forwhom.lake.decisions import Finding, Status
from forwhom.stats.changes import Shift

_CAUSES = {
    "blocked": ("were blocked by a filter", "Check the filter."),
    "truncated": ("were cut short", "Raise max_tokens."),
    "unparsed": ("could not be parsed", "Check the reply format that the prompt asks for."),
}


@dataclass(frozen=True)
class _Rise:
    tested: Tested
    condition: str
    metric: str
    cause: str
    base: float
    new: float
    shift: Shift


def _rises(evidence: Evidence) -> list[_Rise]:
    found = []
    for tested, base, _ in evidence.paired():
        new = tested.fair.frame.filter("main")
        for cause in (each for each in _CAUSES if new[each].any()):
            for (condition, metric), rows in new.group_by(ROUND, maintain_order=True):
                sides = base.scores.frame.join(rows, PAIR_KEY, how="semi"), rows
                flags = (side.with_columns(value=pl.col(cause).cast(pl.Float64), case=CASE) for side in sides)
                before, after = (ScoreTable(side).mean().estimate for side in flags)
                assert before and after
                shift = Shift.of(before, after, higher_is_better=False)
                if may_have_fallen(shift, evidence.margin):
                    found.append(_Rise(tested, condition, metric, cause, before.value, after.value, shift))
    return found


class Replies(Check):
    name, place, compares = "replies", 40, True

    def needs(self, evidence: Evidence) -> list[Ask]:
        rises = evidence.once(_rises)
        if any(each.shift.chance_of_fall() < ALARM for each in rises):
            return []
        return [ask for each in rises for ask in next_look(each.tested, each.metric, each.shift, evidence.margin)]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        for rise in evidence.once(_rises):
            what, remedy = _CAUSES[rise.cause]
            yield self.finding(
                f"{rise.cause} replies",
                Status.UNSETTLED,
                f"{rise.new:.0%} of the replies behind {rise.metric} {what}, against {rise.base:.0%} before "
                f"({rise.tested.where(rise.condition)}).",
                f"{remedy} If it is as it should be: {evidence.to_accept}",
                **rise.tested.labels(condition=rise.condition, metric=rise.metric),
                base=rise.base,
                new=rise.new,
                threshold=evidence.margin,
                answers=rise.shift.answers,
            )
        if not evidence.once(_rises) and any(evidence.paired()):
            text = "the shares that are blocked, cut short or unparsed rose by no more than the margin."
            yield self.finding("the replies", Status.PASSED, text)
