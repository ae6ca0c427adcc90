"""Guarding every group with a few of its cases, where a run has asked only a sample.

These cases are chosen by their scores in the baseline, so their answers never enter a figure.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from forwhom.evaluation.plan import Ask, Purpose
from forwhom.gate.groups.moves import Flags, Layout, Moves, Rows
from forwhom.gate.looks import more_items
from forwhom.stats import groups as stats

GUARDS = 6  # cases of each group that were good in the baseline. After one failure it gets as many again
OPENED = 60  # cases of a group that is failing. If it then stands out, it is asked whole
FAILING = 0.15  # the share of its guards, beyond everyone's, at which a small group is failing
NEARLY = 5  # times the level
UNUSUAL = 0.005  # the p-value under which a larger one is


def wanted_guards(moves: Moves, level: float) -> list[Ask]:
    """The further items that each group needs in a sample. `level` is that at which a group stands out."""
    if moves.is_asked.all():
        return []
    if guards := _guards(moves):
        return guards
    near = (each for each in moves.scored.outliers if level <= each.churn.p_value < NEARLY * level)
    metrics = {each.layout.groups["metric"][each.number] for each in near if len(each.rows) < OPENED}
    if any(each.churn.p_value < level for each in moves.scored.outliers):
        return []
    return [ask for metric in sorted(metrics) for ask in more_items(moves.tested, metric)]


def _guards(moves: Moves) -> list[Ask]:
    view, chosen = moves.scored, moves.is_asked.copy()
    is_good = view.base > (0.5 if moves.merits.is_pass_or_fail else stats.DROP)
    has_failed = is_good & ((view.fall > stats.DROP) | moves.is_doubtful)
    # Each night has another sample, and so other guards.
    planned = {item_id: place for pool in moves.tested.planned.values() for place, item_id in enumerate(pool)}
    turn = np.array([planned.get(item_id, 0) for item_id in moves.cases["item_id"]])
    groups = (each for layout in moves.layouts for each in _groups(moves, layout, is_good, has_failed))
    # A small group's guards serve the larger ones that it is in.
    for rows, wanted, is_open in sorted(groups, key=lambda each: len(each[0])):
        pool = rows if is_open else rows[is_good[rows]]
        left = pool[~chosen[pool]]
        lacking = max(wanted - (len(pool) - len(left)), 0)
        chosen[left[np.lexsort((-turn[left], 0 * left if is_open else -view.base[left]))][:lacking]] = True
    return moves.tested.asks(moves.keys(np.flatnonzero(chosen & ~moves.is_asked)), moves.tested.repeats, Purpose.CHOSEN)


def _groups(moves: Moves, layout: Layout, is_good: Flags, has_failed: Flags) -> Iterator[tuple[Rows, int, bool]]:
    """Each group's cases, how many of them it needs asked, and whether any will do or only good ones."""
    asked, failed = layout.sums(is_good & moves.is_asked), layout.sums(has_failed)
    elsewhere = layout.block_sums(is_good & moves.is_asked) - asked
    # Against everyone else's share, since a general fall singles nobody out.
    usual = (layout.block_sums(has_failed) - failed + 0.5) / (elsewhere + 1)
    excess = failed / np.maximum(asked, 1) - usual
    is_unusual = (scipy.special.bdtrc(np.maximum(failed - 1, 0), asked.astype(int), usual) < UNUSUAL) & (
        excess > moves.margin
    )
    is_failing = (failed > 1) & (is_unusual | ((excess > FAILING) & (asked <= 4 * GUARDS)))
    for number in np.flatnonzero(layout.is_large & (layout.sums(is_good) > 1) & (layout.sums(~moves.is_asked) > 0)):
        if is_failing[number]:
            yield layout.members(number), OPENED, True
        else:
            yield layout.members(number), GUARDS * (2 if failed[number] else 1), False
