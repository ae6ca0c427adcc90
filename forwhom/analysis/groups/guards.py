"""Guarding every group with a few of its items, where a run has asked only a sample.

These items are chosen by their scores in the baseline, so their answers never enter a run's figures.
"""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from forwhom.analysis.groups.changes import Changes
from forwhom.analysis.groups.confirmation import MOST_ITEMS
from forwhom.analysis.groups.groupings import KEY
from forwhom.stats import groups as stats

GUARDS = 3  # items of each group that were good in the baseline

_ANSWER = ["condition", "item_id"]
_GOOD = pl.col("base") > stats.DROP


class _Group(NamedTuple):
    rows: list[int]  # of the planned answers, shuffled
    good: list[int]  # those with room to fall, the best first
    is_failing: bool


def wanted_guards(planned: Changes, asked: Changes, least_drop: float) -> list[tuple[str, str]]:
    """Conditions and items. `planned` has the baseline's score for every item of the plan, and `asked` has tonight's.

    A group gets its guards, and then the rest of its items if most guards fail.
    """
    tonight = asked.answers.select(*_ANSWER, has_failed=pl.col("base") - pl.col("new") > stats.DROP)
    answers = planned.answers.join(tonight, _ANSWER, how="left", maintain_order="left")
    answered = {*answers.drop_nulls("has_failed")["row"]}
    chosen = set(answered)
    # A small group's guards serve the larger ones that it is in.
    for group in sorted(
        _groups(planned, answers.sample(fraction=1, shuffle=True, seed=0), least_drop), key=lambda each: len(each.rows)
    ):
        if group.is_failing:
            chosen.update(group.rows[:MOST_ITEMS])
        elif (lacking := GUARDS - len(chosen.intersection(group.good))) > 0:
            chosen.update([row for row in group.good if row not in chosen][:lacking])
    return answers.filter(pl.col("row").is_in([*chosen - answered])).select(_ANSWER).rows()


def _groups(planned: Changes, answers: pl.DataFrame, least_drop: float) -> Iterator[_Group]:
    """Those that have enough to lose."""
    failed = pl.col("has_failed").filter(_GOOD)
    for name in planned.names:
        groups = (
            planned.groupings.grouped(answers, name)
            .with_columns(everyones=failed.mean().over(KEY[:2]).fill_null(0))
            .drop_nulls("group")
            .group_by(KEY, maintain_order=True)
            .agg(
                rows="row",
                good=pl.col("row").filter(_GOOD).sort_by(-pl.col("base").filter(_GOOD), maintain_order=True),
                # More than half of the guards, on top of everyone's share: a general collapse singles nobody out.
                is_failing=(failed.count() >= GUARDS) & (failed.mean() > (1 + pl.col("everyones").first()) / 2),
                can_fall=(pl.len() >= stats.FEWEST_ITEMS)
                & (_GOOD.sum() >= stats.FEWEST_LOST)
                & (pl.col("base").mean() > least_drop),
            )
        )
        yield from map(_Group._make, groups.filter("can_fall").select(_Group._fields).iter_rows())
