"""A verdict on each group that stands out: whether its fall repeats, and which one group to name for each fall."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from forwhom.evaluation.plan import Ask, Purpose
from forwhom.gate.evidence import Evidence
from forwhom.gate.groups.moves import Flags, Outlier, View, moves_of
from forwhom.stats import groups as stats
from forwhom.stats.changes import chance_of_fall
from forwhom.stats.looks import MOST_ANSWERS

REGRESSED, SUSPECT, IMPROVED, EXPLAINED, QUIET = "regressed", "suspect", "improved", "explained", "not flagged"
FEWEST_TO_CLEAR = 8  # further answers
CHANCE = 0.05


@dataclass(frozen=True)
class Levels:
    stand_out: float
    repeat: float
    at_once: float  # for a group that has no further answers


@dataclass(frozen=True)
class GroupVerdict:
    view: View
    group: Outlier
    verdict: str
    level: float
    p_value: float | None = None
    asked_again: int = 0  # further answers to each case that it rests on
    asks: Sequence[Ask] = ()
    remark: str | None = None
    explained_by: Outlier | None = None


def levels_of(evidence: Evidence) -> Levels:
    every = evidence.once(moves_of)
    groups = max(sum(moves.large_groups for moves in every), 1)
    moved = max(sum(moves.scored.moved_groups for moves in every), 1)
    return Levels(stats.STAND_OUT / groups, stats.ALPHA * stats.LOOK_SHARE / groups, stats.ALPHA / moved)


def group_verdicts(evidence: Evidence) -> list[GroupVerdict]:
    levels, found = evidence.once(levels_of), list[GroupVerdict]()
    for moves in evidence.once(moves_of):
        named = np.zeros(len(moves.cases), dtype=bool)
        found += _blamed(moves.scored, levels, named)
        if moves.is_doubtful.any():
            found += map(_as_doubt, _blamed(moves.worst, levels, named, among=moves.is_doubtful))
        found += map(_as_gain, _blamed(View(moves, "merit", is_turned=True), levels, np.zeros_like(named)))
    return found


def _blamed(view: View, levels: Levels, named: Flags, among: Flags | None = None) -> Iterator[GroupVerdict]:
    """One that stands out only through the cases in `named` is explained. Those of each alarm are added to them."""
    blamed: list[tuple[Outlier, Flags]] = []
    covered, items = named.copy(), view.moves.cases["item_id"]
    outliers = [each for each in view.outliers if among is None or among[each.rows].any()]
    for group in view.in_order_of_blame([each for each in outliers if each.churn.p_value < levels.stand_out]):
        if covered[group.rows].any() and not view.stands_out_without(group, covered, levels.stand_out):
            if blamed:
                cause = max(blamed, key=lambda other: other[1][group.rows].sum())[0]
                yield GroupVerdict(view, group, EXPLAINED, levels.repeat, explained_by=cause)
            continue
        yield (verdict := _tested(view, group, levels))
        covers = np.zeros_like(covered)
        covers[group.rows] = True
        # An alarm speaks for the same people under every condition. A group that was cleared does not.
        if verdict.verdict != QUIET and not view.moves.tested.groupings.is_of_parts(group.layout.name):
            covers = items.is_in(items[group.rows].implode()).to_numpy()
        blamed.append((group, covers))
        covered |= covers
        named |= covers & (verdict.verdict != QUIET)


def _tested(view: View, group: Outlier, levels: Levels) -> GroupVerdict:
    moves, cases = view.moves, view.answers[group.rows]
    suspect, members = GroupVerdict(view, group, SUSPECT, levels.repeat), group.layout.members(group.number)
    if len(unasked := members[~moves.is_asked[members]]):  # guards alone are no fair sample of it
        return replace(suspect, asks=moves.tested.asks(moves.keys(unasked), moves.tested.repeats, Purpose.CHOSEN))
    repeats = moves.tested.repeats
    look = max(each for each in (0, *stats.FURTHER) if each <= min(cases["every"].list.len()) - repeats)
    every = pl.col("every").list.head(pl.max_horizontal("first", repeats + look))
    # Whole rounds helped to choose the group, so they count as further answers only while it has no others.
    further = every.list.slice(pl.when(pl.col("first") < repeats + look).then("first").otherwise(repeats))
    base, later = view.answers_of(cases, pl.col("base_merits")), view.answers_of(cases, further)
    p_value = chance_of_fall(base, view.answers_of(cases, every))
    tested = replace(suspect, p_value=p_value, asked_again=look, asks=_next_look(view, group, look))
    if not look:
        return replace(tested, verdict=REGRESSED, level=levels.at_once) if p_value < levels.at_once else tested
    if len(later.case) < cases.select(further.list.len().sum()).item() / 2:
        return replace(tested, asks=(), remark="asked again, most of its answers went unscored")
    # The run's own answers chose this group, so the further ones have to show the fall by themselves.
    fall = float((view.base[later.case.astype(np.intp)] - later.value).mean())
    if fall > moves.margin and p_value < levels.repeat:
        return replace(tested, verdict=REGRESSED, asks=())
    has_faded = fall <= moves.margin or (look > 1 and p_value > CHANCE and fall < view.fall[group.rows].mean() / 2)
    if has_faded and len(later.case) >= FEWEST_TO_CLEAR:
        return replace(tested, verdict=QUIET, asks=(), remark="asked again, the drop did not hold up")
    if not tested.asks:
        return replace(tested, remark="asked again, it is still worse, but the baseline has too few answers to be sure")
    return tested


def _next_look(view: View, group: Outlier, look: int) -> list[Ask]:
    more = next((each for each in stats.FURTHER if each > look), None)
    if more is None or (more > stats.FURTHER[1] and more * len(group.rows) > MOST_ANSWERS):
        return []
    tested = view.moves.tested
    return tested.asks(view.moves.keys(group.rows), tested.repeats + more, Purpose.CHOSEN)


def _as_doubt(found: GroupVerdict) -> GroupVerdict:
    """Answers with no score can keep a group from passing, and prove nothing."""
    if found.verdict not in (REGRESSED, SUSPECT):
        return found
    lost = int(found.view.moves.is_doubtful[found.group.rows].sum())
    remark = (
        f"the answers to {lost:,} of its items went unscored or were unclear or cut short, and count as failed here"
    )
    return replace(found, verdict=SUSPECT, remark=remark)


def _as_gain(found: GroupVerdict) -> GroupVerdict:
    if found.verdict == REGRESSED:
        return replace(found, verdict=IMPROVED)
    return replace(found, verdict=EXPLAINED if found.verdict == EXPLAINED else QUIET, remark=None)
