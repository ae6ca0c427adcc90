"""How each case moved between two runs, and which groups fell by more than everyone else did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

from forwhom.analysis.groups.groupings import KEY
from forwhom.benchmarks.merits import Merits
from forwhom.gate.evidence import Base, Evidence, Tested
from forwhom.lake.groups import LABEL
from forwhom.stats import groups as stats
from forwhom.stats.changes import chance_of_fall
from forwhom.stats.estimates import Answers

Rows = NDArray[np.intp]
Flags = NDArray[np.bool_]

_CASE = ["condition", "metric", "item_id", "rubric"]
PROMISING = 2.0  # standard deviations, under which no exact test is worth making


@dataclass(frozen=True, eq=False)
class Layout:
    """One grouping of the cases."""

    name: str
    rows: Rows  # the cases that it applies to
    block: Rows  # for each of those, its condition and metric, within which groups are compared
    group: Rows  # and its group, by its place in `groups`
    groups: pl.DataFrame  # within, metric and group. The cases that are in no group have a null one

    def sums(self, values: NDArray[np.float64] | Flags) -> NDArray[np.float64]:
        """Add up a value of each case, by group."""
        return np.bincount(self.group, values[self.rows], len(self.groups)).astype(np.float64)

    def block_sums(self, values: NDArray[np.float64] | Flags) -> NDArray[np.float64]:
        """For each group, the sum over everyone whom it is compared with, itself included."""
        return np.bincount(self.block, values[self.rows])[self.block_of].astype(np.float64)

    @cached_property
    def block_of(self) -> Rows:
        blocks = np.zeros(len(self.groups), np.intp)
        blocks[self.group] = self.block
        return blocks

    @cached_property
    def is_large(self) -> Flags:
        """Which groups can be tested. One that holds everyone says nothing of its own."""
        sizes, everyone = np.bincount(self.group), np.bincount(self.block)[self.block_of]
        return np.asarray(
            self.groups["group"].is_not_null().to_numpy() & (sizes >= stats.FEWEST_ITEMS) & (sizes < everyone)
        )

    def members(self, group: int | np.integer) -> Rows:
        return np.asarray(self.rows[self.group == group])


class Moves:
    """One model's cases on one benchmark that the baseline has too. A sample has yet to ask some of them."""

    def __init__(self, tested: Tested, base: Base, names: Sequence[str], margin: float) -> None:
        self.tested, self.base, self.margin, self.merits = tested, base, margin + 1e-9, Merits(tested.benchmark)
        scores = [pl.col("merit"), pl.when(~pl.col("truncated")).then("merit").fill_null(0).alias("worst")]
        by_case = self.merits.gated(base.scores.frame).group_by(_CASE, maintain_order=True)
        before = by_case.agg(pl.col("own_id").first(), *scores).rename({"merit": "base_merit", "worst": "base_worst"})
        after = self.merits.gated(tested.scores.frame).sort("repeat", maintain_order=True)
        fair = self.merits.gated(tested.fair.frame).group_by(_CASE).agg(first=pl.len())
        after = after.group_by(_CASE).agg(scores).join(fair, _CASE, how="left")
        cases = before.join(
            after.with_columns(pl.col("first").fill_null(tested.repeats)), _CASE, how="left", maintain_order="left"
        )
        planned = [item_id for pool in (*tested.planned.values(), *tested.spare.values()) for item_id in pool]
        is_asked, conditions = pl.col("merit").is_not_null(), after["condition"].unique().implode()
        to_come = cases.filter(pl.col("item_id").is_in(planned), pl.col("condition").is_in(conditions))
        to_come = to_come.join(after, ["condition", "item_id"], how="anti", maintain_order="left")
        self.cases = pl.concat([cases.filter(is_asked), to_come]).with_row_index("row")
        self.is_asked: Flags = self.cases.select(is_asked).to_series().to_numpy()
        self.layouts = [each for name in names if len((each := self._layout(name)).rows)]

    def _layout(self, name: str) -> Layout:
        grouped = self.tested.groupings.grouped(self.cases.select("row", *_CASE), name)
        groups = grouped.select(KEY).unique(maintain_order=True).with_row_index("number")
        blocks = grouped.select(KEY[:2]).unique(maintain_order=True).with_row_index("block")
        placed = grouped.join(groups, KEY, nulls_equal=True, maintain_order="left").join(
            blocks, KEY[:2], maintain_order="left"
        )
        rows, block, group = (placed[column].to_numpy().astype(np.intp) for column in ("row", "block", "number"))
        return Layout(name, rows, block, group, groups.drop("number"))

    @property
    def large_groups(self) -> int:
        return sum(int(layout.is_large.sum()) for layout in self.layouts)

    @cached_property
    def scored(self) -> "View":
        return View(self, "merit")

    @cached_property
    def worst(self) -> "View":
        """With the worst score for answers that are unscored, unclear or cut short, as harm can hide in those."""
        return View(self, "worst")

    @cached_property
    def is_doubtful(self) -> Flags:
        """The cases of which more such answers came than in the baseline."""
        worst, scored = self.worst, self.scored
        lost = np.nan_to_num(scored.new, nan=1) - worst.new
        return np.asarray(lost - (np.nan_to_num(scored.base, nan=1) - worst.base) > 1e-9)

    def keys(self, rows: Rows) -> list[tuple[str, str]]:
        return [(condition, item_id) for condition, item_id in self.cases[rows]["condition", "item_id"].rows()]


@dataclass(frozen=True, eq=False)
class Outlier:
    """A group that fell by more than the margin, and perhaps by more than others."""

    layout: Layout
    number: int
    rows: Rows  # its cases that both sides scored
    everyone: Rows
    churn: stats.Churn


class View:
    """The cases' scores from 0 to 1, by one reading of the answers. Turned round, a gain looks like a fall."""

    def __init__(self, moves: Moves, column: str, *, is_turned: bool = False) -> None:
        self.moves, self.column, self.is_turned = moves, column, is_turned
        own = pl.col(column)
        self.answers = moves.cases.select(
            "row",
            *_CASE,
            "own_id",
            base_merits=pl.col(f"base_{column}").list.drop_nulls(),
            new_merits=own.list.head(pl.col("first").fill_null(0)).list.drop_nulls(),
            every=own,
            first="first",
        ).with_columns(base=pl.col("base_merits").list.mean(), new=pl.col("new_merits").list.mean())
        self.base, self.new = (self.turned(self.answers[side].cast(pl.Float64).to_numpy()) for side in ("base", "new"))
        self.fall = np.nan_to_num(self.base - self.new)
        self.is_paired: Flags = ~np.isnan(self.base - self.new)

    def turned(self, merits: NDArray[np.float64]) -> NDArray[np.float64]:
        return 1 - merits if self.is_turned else merits

    @cached_property
    def _worse(self) -> list[Flags]:
        """By each measure of having got worse that picks out other cases. Yes-or-no answers have only one."""
        measures = (self.fall > least for least in sorted({self.moves.margin, stats.DROP, 0.5 + 1e-9}))
        return [*{each.tobytes(): each for each in measures if each.any()}.values()]

    @property
    def moved_groups(self) -> int:
        """Only a group with a few cases that moved, either way, can reach a test's level on its first answers."""
        moved = np.abs(self.fall) > 1e-9
        return sum(int((each.is_large & (each.sums(moved) >= stats.FEWEST_ITEMS)).sum()) for each in self.moves.layouts)

    @cached_property
    def outliers(self) -> list[Outlier]:
        return [*self._outliers()]

    def _outliers(self) -> Iterator[Outlier]:
        """Of groups that explain a drop equally well, those with a plain label come first, and single columns."""
        kind_of = self.moves.tested.groupings.kind_of
        for layout in sorted(self.moves.layouts, key=lambda each: kind_of(each.name) != LABEL) if self._worse else []:
            sizes, worse, better = map(layout.sums, (self.is_paired, self._worse[0], -self.fall > self.moves.margin))
            fell = layout.is_large & (layout.sums(self.fall) > self.moves.margin * sizes) & (worse > 1)
            for number in np.flatnonzero(fell & self._is_promising(layout, sizes)):
                if stats.is_one_sided(int(worse[number]), int(better[number])):
                    rows, everyone = layout.members(number), layout.rows[layout.block == layout.block_of[number]]
                    rows, everyone = rows[self.is_paired[rows]], everyone[self.is_paired[everyone]]
                    yield Outlier(layout, int(number), rows, everyone, self._churn(rows, everyone))

    def _is_promising(self, layout: Layout, sizes: NDArray[np.float64]) -> Flags:
        strata = np.zeros(len(self.base), np.intp)
        strata[layout.rows] = layout.block * 5 + stats.bands(np.nan_to_num(self.base))[layout.rows]
        is_in = np.zeros(len(self.base), bool)
        is_in[layout.rows] = self.is_paired[layout.rows]
        others = 1 - sizes / np.maximum(layout.block_sums(self.is_paired), 1)
        has_room = self.is_paired & (self.base > stats.DROP)
        found = 2 * layout.sums(has_room) > layout.block_sums(has_room)
        own, everyones = ([sums(each) for each in self._moments] for sums in (layout.sums, layout.block_sums))
        found |= stats.further_fall(np.array(own), np.array(everyones)) > PROMISING
        for worse in self._worse:
            rate = (np.bincount(strata, worse & is_in) / np.maximum(np.bincount(strata, is_in), 1))[strata] * is_in
            found |= layout.sums(worse) - layout.sums(rate) > PROMISING * np.sqrt(
                layout.sums(rate * (1 - rate)) * others
            )
        return found

    def _churn(self, rows: Rows, everyone: Rows) -> stats.Churn:
        is_member, base = np.isin(everyone, rows), self.base[everyone]
        if 2 * (base[is_member] > stats.DROP).sum() > (base > stats.DROP).sum():
            base = np.ones_like(base)  # few others had as much to lose, so it is held against all of them
        best = min(stats.churn(base, worse[everyone], is_member) for worse in self._worse)
        return best._replace(p_value=min(best.p_value * len(self._worse), self._falls_alone(rows, everyone)))

    @cached_property
    def _moments(self) -> NDArray[np.float64]:
        return np.array([self.is_paired, self.fall, self.fall**2])

    def _falls_alone(self, rows: Rows, everyone: Rows) -> float:
        """The p-value of a net fall. Others whose answers flip both ways may lose as many cases, and be no worse."""
        own, everyones = (self._moments[:, each].sum(axis=1) for each in (rows, everyone))
        count, fall, _ = everyones - own
        if not count or fall > self.moves.margin * count or (excess := stats.further_fall(own, everyones)) < PROMISING:
            return 1.0
        base, new = (self.answers_of(self.answers[rows], pl.col(side)) for side in ("base_merits", "new_merits"))
        return max(float(scipy.special.ndtr(-excess)), chance_of_fall(base, new))

    def answers_of(self, cases: pl.DataFrame, merits: pl.Expr) -> Answers:
        rows = cases.select("row", merit=merits).explode("merit").drop_nulls()
        return Answers(rows["row"].cast(pl.UInt64).to_numpy(), self.turned(rows["merit"].to_numpy()))

    def stands_out_without(self, group: Outlier, left_out: Flags, level: float) -> bool:
        rows, everyone = group.rows[~left_out[group.rows]], group.everyone[~left_out[group.everyone]]
        return (
            len(rows) > 1 and self.fall[rows].mean() > self.moves.margin and self._churn(rows, everyone).p_value < level
        )

    def in_order_of_blame(self, groups: Sequence[Outlier]) -> list[Outlier]:
        """The group that fits the drop best comes first. One that only contains the harmed groups comes last."""

        def is_too_wide(group: Outlier) -> bool:
            rest = np.zeros(len(self.base), dtype=bool)
            rest[group.rows] = True
            for inner in [each for each in groups if len(each.rows) < len(group.rows) and rest[each.rows].all()]:
                rest[inner.rows] = False
            has_room = self.base > stats.DROP
            spared, own = self.fall[rest & has_room], self.fall[group.rows][has_room[group.rows]]
            return len(spared) >= stats.FEWEST_ITEMS and bool(spared.mean() < own.mean() / 4)

        return sorted(groups, key=lambda group: (is_too_wide(group), -round(group.churn.excess, 6)))


def moves_of(evidence: Evidence) -> list[Moves]:
    named = ((tested, base, tested.groupings.names(evidence.settings.groups)) for tested, base, _ in evidence.paired())
    return [Moves(tested, base, names, evidence.margin) for tested, base, names in named if names]
