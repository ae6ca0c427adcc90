"""Which items a night asks next: as few as its verdict needs, and more than its limit where that cannot decide."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from forwhom.analysis.comparison.verdicts import INCONCLUSIVE, REGRESSED
from forwhom.analysis.wording import LOST
from forwhom.benchmarks.scoring import DETAIL, HEADLINE
from forwhom.lake.comparisons import ComparedFigure
from forwhom.stats.looks import Sizes

LEANING = 0.025  # the p-value under which a drop in one part is worth more items


@dataclass(frozen=True)
class Doubt:
    """A figure that more items could settle."""

    benchmark: str
    metric: str


def doubts(figures: Sequence[ComparedFigure], *, is_short: bool) -> list[Doubt]:
    """Short of its plan, a night goes on for whatever the whole plan might flag. Past it, only to reach a verdict."""
    if any(row["verdict"] == REGRESSED for row in figures):
        return []

    def is_in_doubt(row: ComparedFigure) -> bool:
        if not is_short:
            return row["verdict"] == INCONCLUSIVE and row["role"] == HEADLINE and row["remark"] != LOST
        fall = (row["difference"] or 0) * (-1 if row["higher_is_better"] else 1)
        leans = row["role"] != DETAIL and fall > (row["margin"] or 0) and (row["p_value"] or 0) < LEANING
        return row["verdict"] == INCONCLUSIVE or leans

    return [Doubt(row["benchmark"], row["metric"]) for row in figures if is_in_doubt(row)]


def to_grow(sizes: Sizes, metrics: Iterable[str]) -> set[str]:
    """The headlines that need more items. A figure that draws on several waits until their own doubts are settled."""
    in_doubt, unfinished = {*metrics}, {name for name, (asked, available) in sizes.items() if asked < available}
    return unfinished & in_doubt or (unfinished if in_doubt - sizes.keys() else set())
