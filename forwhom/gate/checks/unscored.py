"""Most of a group's cases have to have a score. Otherwise a baseline that lacks them would hide the group for good."""

from collections.abc import Iterator
from typing import cast

import polars as pl

from forwhom.analysis.groups import wording
from forwhom.analysis.groups.groupings import KEY
from forwhom.gate.deciding import Check, taken
from forwhom.gate.evidence import ROUND, Evidence, Tested
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import Group
from forwhom.lake.sharing import NOBODY, TEAM
from forwhom.lake.tables import Row
from forwhom.stats.groups import FEWEST_ITEMS


def _unseen_groups(tested: Tested, evidence: Evidence) -> Iterator[Row]:
    """A case that the baseline has a score for is left to the check of groups, unless this run is to replace that."""
    scores = tested.scores.frame.filter("main")
    if not scores["value"].has_nulls():
        return
    if tested.base and not evidence.is_pinning:
        before = tested.base.scores.frame.filter("main").join(scores, [*ROUND, "item_id"], how="semi")
        scores = pl.concat([scores, before], how="diagonal_relaxed")
    cases = scores.group_by(*ROUND, "item_id", maintain_order=True).agg(is_lost=pl.col("value").count() == 0)
    for name in tested.groupings.names(evidence.settings.groups):
        groups = tested.groupings.grouped(cases, name).drop_nulls("group").group_by(KEY, maintain_order=True)
        tallies = groups.agg(pl.col("item_id").filter("is_lost").first(), lost=pl.col("is_lost").sum(), items=pl.len())
        unseen = tallies.filter(pl.col("lost") >= FEWEST_ITEMS, 2 * pl.col("lost") > pl.col("items"))
        yield from tested.groupings.described(unseen, name).to_dicts()


class Unscored(Check):
    name, place = "unscored", 36

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        for tested in [] if evidence.unfinished else evidence.tested:
            for row in _unseen_groups(tested, evidence):
                subject, stand_in = (wording.name(cast(Group, row), shown) for shown in (TEAM, NOBODY))
                yield self.finding(
                    subject,
                    Status.UNSETTLED,
                    f"{row['lost']:,} of its {row['items']:,} items have no score ({tested.where(row['condition'])}).",
                    "The `results` view says why. Mend that, or use a judge that can score them.",
                    subject_kind=row["name_kind"],
                    subject_id=stand_in,
                    **tested.labels(**taken(row, "condition", "metric", "group_id", "item_id")),
                    items=row["items"],
                )
