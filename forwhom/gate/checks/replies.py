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
from forwhom.stats.gate import ALPHA, chance_of_so_few

_CAUSES = {
    "blocked": ("were blocked by a filter", "Check the filter."),
    "truncated": ("were cut short", "Raise max_tokens."),
    "unparsed": ("could not be parsed", "Check the reply format that the prompt asks for."),
    "midway": ("ended on a tool call", "Check that the agent goes on to answer after its tools."),
    "unseen": ("did not show which tools were called", "Check the model's `tools`, `tool_calls` or `actions`."),
}


@dataclass(frozen=True)
class _Rise:
    tested: Tested
    condition: str
    metric: str
    cause: str
    base: float
    new: float
    answers: int
    shift: Shift | None = None  # None for new rows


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
                    found.append(
                        _Rise(tested, condition, metric, cause, before.value, after.value, shift.answers, shift)
                    )
    return found + [rise for tested in evidence.tested if tested.base for rise in _in_new_rows(tested, evidence.margin)]


def _in_new_rows(tested: Tested, margin: float) -> Iterator[_Rise]:
    """Against all of the baseline's rows."""
    for (condition, metric), rows in tested.unpaired.filter("main").group_by(ROUND, maintain_order=True):
        others = tested.base.whole.frame.filter("main", condition=condition, metric=metric) if tested.base else rows
        for cause in _CAUSES if len(others) else ():
            before, after = (len(side.filter(cause)) / len(side) for side in (others, rows))
            cases = rows["item_id"].n_unique(), others["item_id"].n_unique()
            if after - before > margin and chance_of_so_few(1 - after, cases[0], 1 - before, cases[1]) < ALPHA:
                yield _Rise(tested, condition, metric, cause, before, after, len(rows))


class Replies(Check):
    name, place, compares = "replies", 40, True

    def needs(self, evidence: Evidence) -> list[Ask]:
        shifts = [(each, each.shift) for each in evidence.once(_rises) if each.shift]
        if any(shift.chance_of_fall() < ALARM for _, shift in shifts):
            return []
        return [ask for each, shift in shifts for ask in next_look(each.tested, each.metric, shift, evidence.margin)]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        for rise in evidence.once(_rises):
            what, remedy = _CAUSES[rise.cause]
            yield self.finding(
                f"{rise.cause} replies{'' if rise.shift else ' to new rows'}",
                Status.UNSETTLED,
                f"{rise.new:.0%} of the replies behind {rise.metric} {what}, against {rise.base:.0%} before "
                f"({rise.tested.where(rise.condition)}).",
                f"{remedy} If it is as it should be: {evidence.to_accept}",
                **rise.tested.labels(condition=rise.condition, metric=rise.metric),
                base=rise.base,
                new=rise.new,
                threshold=evidence.margin,
                answers=rise.answers,
            )
        if not evidence.once(_rises) and any(evidence.paired()):
            text = "the shares that are blocked, cut short or unparsed rose by no more than the margin."
            yield self.finding("the replies", Status.PASSED, text)
