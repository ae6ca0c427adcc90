"""Rows that the baseline has no score for may not be clearly worse than its other rows, as a whole or in any group."""

from collections.abc import Iterator
from typing import cast

import polars as pl

from forwhom.analysis.groups import wording
from forwhom.benchmarks.merits import Merits
from forwhom.core.text import counted
from forwhom.evaluation.plan import Ask, Purpose
from forwhom.gate.deciding import Check
from forwhom.gate.evidence import ROUND, Base, Evidence, Tested
from forwhom.lake.decisions import Finding, Status
from forwhom.lake.groups import Group
from forwhom.lake.sharing import NOBODY, TEAM
from forwhom.stats.gate import ALPHA, chance_of_so_few
from forwhom.stats.groups import FEWEST_ITEMS


def _by_case(tested: Tested, scores: pl.DataFrame) -> pl.DataFrame:
    merits = Merits(tested.benchmark).gated(scores)
    return merits.group_by(*ROUND, "item_id", maintain_order=True).agg(pl.col("merit").mean())


def _new_cases(tested: Tested, base: Base) -> pl.DataFrame:
    """Each beside the baseline's cases of its kind. One with no score counts as the worst."""
    if (unpaired := tested.unpaired).is_empty():
        return unpaired
    before = _by_case(tested, base.whole.frame).drop_nulls("merit")
    others = before.group_by(ROUND).agg(base=pl.col("merit").mean(), base_items=pl.len())
    # A case that neither side could score was accepted with the baseline.
    known = base.scores.frame.select("condition", "item_id").unique().with_columns(is_known=True)
    cases = _by_case(tested, unpaired).join(known, ["condition", "item_id"], how="left", maintain_order="left")
    cases = cases.filter(pl.col("merit").is_not_null() | pl.col("is_known").is_null())
    return cases.with_columns(pl.col("merit").fill_null(0)).join(others, ROUND, maintain_order="left")


def _tallies(evidence: Evidence) -> list[tuple[Tested, pl.DataFrame]]:
    """The new rows as a whole, and then by each grouping."""
    found, sums = [], [pl.col("base", "base_items").first(), pl.col("merit").mean(), pl.len().alias("items")]
    sums.append(pl.col("item_id").get(pl.col("merit").arg_min()))
    for tested in evidence.tested:
        if tested.base and len(cases := _new_cases(tested, tested.base)):
            found.append((tested, cases.group_by(ROUND, maintain_order=True).agg(sums)))
            for name in tested.groupings.names(evidence.settings.groups):
                grouped = tested.groupings.grouped(cases, name).drop_nulls("group")
                groups = grouped.group_by("within", "metric", "group", maintain_order=True).agg(sums)
                found.append((tested, tested.groupings.described(groups, name)))
    return found


class NewRows(Check):
    name, place, compares = "new-rows", 35, True

    def needs(self, evidence: Evidence) -> list[Ask]:
        """Even after an early stop, ask every row that the baseline lacks, and the rubrics if they are few."""
        return [ask for each in evidence.tested for ask in each.asks(each.owed, each.repeats, Purpose.CHOSEN)]

    def findings(self, evidence: Evidence) -> Iterator[Finding]:
        rows = [(tested, row) for tested, tallies in evidence.once(_tallies) for row in tallies.to_dicts()]
        groups = sum("group" in row for _, row in rows)
        named: set[tuple[object, ...]] = set()
        for tested, row in rows:
            chance = chance_of_so_few(row["merit"], row["items"], row["base"], row["base_items"])
            is_group = "group" in row
            level = ALPHA / (groups if is_group else len(rows) - groups)
            # Beside a small baseline no test can tell, but it must not pass that every one of them fails.
            all_fail = not row["merit"] and (1 - row["base"]) ** row["items"] < ALPHA and row["items"] >= FEWEST_ITEMS
            is_worse = row["base"] - row["merit"] > evidence.margin + 1e-9 and (chance < level or all_fail)
            if is_group and (not is_worse or (tested, row["metric"], row["items"], row["merit"]) in named):
                continue  # the same rows, under another name
            named.add((tested, row["metric"], row["items"], row["merit"]) if is_group else ())
            names = {"subject": "new rows"}
            if is_group:
                subject, stand_in = (f"new rows of {wording.name(cast(Group, row), shown)}" for shown in (TEAM, NOBODY))
                names = {"subject": subject, "subject_kind": row["name_kind"], "subject_id": stand_in}
            example = f"`forwhom show {tested.run_id} --item {tested.pseudonym(row['item_id'])}` has one that failed."
            yield self.finding(
                status=Status.UNSETTLED if is_worse else Status.PASSED,
                text=f"on {row['metric']}, {counted(row['items'], 'new item')} scored {row['merit']:.0%} of the best "
                f"possible, and the baseline's items {row['base']:.0%} ({tested.where(row['condition'])}).",
                advice=f"{example} To accept these scores: {evidence.to_accept}" if is_worse else None,
                **names,
                **tested.labels(condition=row["condition"], metric=row["metric"], group_id=row.get("group_id")),
                base=row["base"],
                new=row["merit"],
                p_value=chance,
                threshold=evidence.margin,
                items=row["items"],
            )
