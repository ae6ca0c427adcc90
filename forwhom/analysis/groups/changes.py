"""How each group's scores moved between two runs, and which groups fell by more than everyone else did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forwhom.analysis.comparison.pairing import Pairing
from forwhom.analysis.groups.groupings import KEY, Groupings
from forwhom.benchmarks.merits import Merits
from forwhom.lake.groups import LABEL
from forwhom.stats import groups as stats
from forwhom.stats.gate import sign_test

Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Outlier:
    """A group that fell far enough to be tested. Its rows are those of `Changes.answers`."""

    place: int  # in `Changes.tallies`
    rows: Rows
    everyone: Rows  # under the same condition and metric
    covers: Rows  # the same people under every condition
    churn: stats.Churn
    sign_p: float
    is_one_sided: bool

    def stands_out(self, level: float) -> bool:
        return self.churn.p_value < level and self.is_one_sided


class Changes:
    """One model's, on one benchmark."""

    def __init__(
        self, pairing: Pairing, groupings: Groupings, chosen: Sequence[str] | None, *, lost_as_worst: bool = False
    ) -> None:
        """`lost_as_worst` gives the worst score to an item that only one side scored. Otherwise it is left out."""
        self.pairing, self.groupings, self.names = pairing, groupings, groupings.names(chosen)
        self.merits = Merits(pairing.benchmark)
        base, new = (self.merits.by_item(side.frame, "content") for side in (pairing.base, pairing.new))
        base = base.rename({"item_id": "base_item_id", "merit": "base", "merits": "base_merits"})
        paired = new.rename({"merit": "new", "merits": "new_merits"}).join(
            base, ["condition", "metric", "content"], maintain_order="left"
        )
        paired = paired.with_columns(lost=pl.col("new").is_null() & pl.col("base").is_not_null())
        self.lost = int(paired["lost"].sum())
        if lost_as_worst:
            paired = paired.filter(pl.any_horizontal(pl.col("base", "new").is_not_null()))
            paired = paired.with_columns(pl.col("base", "new").fill_null(0))
        self.answers = paired.drop_nulls(["base", "new"]).with_row_index("row")
        self.base, self.new = (self.answers[side].to_numpy() for side in ("base", "new"))

    @cached_property
    def tallies(self) -> pl.DataFrame:
        """A row for each group, condition and metric. A group that holds everyone is left out."""
        return pl.concat([self._tallies(name) for name in self.names]) if self.names else pl.DataFrame()

    def _tallies(self, name: str) -> pl.DataFrame:
        grouped, fall = self.groupings.grouped(self.answers, name), pl.col("base") - pl.col("new")
        room, worse = (pl.col("base") > stats.DROP).sum(), (fall > stats.DROP).sum()
        whole = grouped.group_by(KEY[:2]).agg(everyone=pl.len(), everyones_room=room, everyones_worse=worse)
        counts = self.merits.counts("base_merits", "base_") | self.merits.counts("new_merits", "new_")
        tallies = (
            grouped.drop_nulls("group")
            .group_by(KEY, maintain_order=True)
            .agg(
                pl.col("base", "new").mean(),
                pl.col("lost").sum(),
                items=pl.len(),
                room=room,
                worse=worse,
                better=(-fall > stats.DROP).sum(),
                **counts,
            )
            .join(whole, KEY[:2], maintain_order="left")
            .filter(pl.col("items") < pl.col("everyone"))
        )
        return self.groupings.described(tallies, name)

    def outliers(self, least_drop: float) -> Iterator[Outlier]:
        """Of groups that explain a drop equally well, those with a plain label come first, and single columns."""
        if self.tallies.is_empty():
            return
        fell = self.tallies.with_row_index("place").filter(
            pl.col("items") >= stats.FEWEST_ITEMS,
            pl.col("worse") >= pl.col("better") + stats.FEWEST_LOST,
            pl.col("base") - pl.col("new") > least_drop,
        )
        contents = self.answers["content"].to_numpy()
        for groups in fell.sort(pl.col("name_kind") != LABEL, maintain_order=True).partition_by("grouping"):
            name = groups["grouping"][0]
            grouped = self.groupings.grouped(self.answers, name)
            for group in groups.iter_rows(named=True):
                among = grouped.filter(within=group["within"], metric=group["metric"])
                everyone = among["row"].to_numpy().astype(np.intp)
                is_member = among["group"].eq_missing(group["group"]).to_numpy()
                rows = everyone[is_member]
                covers = rows if self.groupings.is_of_parts(name) else np.flatnonzero(np.isin(contents, contents[rows]))
                churn = stats.churn(self.base[everyone], self.new[everyone], is_member)
                worse, better = group["worse"], group["better"]
                is_one_sided = stats.is_one_sided(worse, better, group["room"])
                yield Outlier(group["place"], rows, everyone, covers, churn, sign_test(worse, better), is_one_sided)

    def stands_out_without(self, group: Outlier, left_out: NDArray[np.bool_], least_drop: float, level: float) -> bool:
        rows, everyone = group.rows[~left_out[group.rows]], group.everyone[~left_out[group.everyone]]
        if not stats.is_candidate(self.base[rows], self.new[rows], least_drop):
            return False
        return stats.churn(self.base[everyone], self.new[everyone], np.isin(everyone, rows)).p_value < level

    def in_order_of_blame(self, groups: Sequence[Outlier]) -> list[Outlier]:
        """The group that fits the drop best comes first. One that only contains the harmed groups comes last."""

        def is_too_wide(group: Outlier) -> bool:
            rest = np.zeros(len(self.base), dtype=bool)
            rest[group.rows] = True
            for inner in [each for each in groups if len(each.rows) < len(group.rows) and rest[each.rows].all()]:
                rest[inner.rows] = False
            has_room, fall = self.base > stats.DROP, self.base - self.new
            spared, own = fall[rest & has_room], fall[group.rows][has_room[group.rows]]
            return len(spared) >= stats.FEWEST_ITEMS and bool(spared.mean() < own.mean() / 4)

        return sorted(groups, key=lambda group: (is_too_wide(group), -round(group.churn.excess, 6)))
