"""The rows of the `groups` view: every group's change, and its verdict."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from forwhom.analysis.groups.groupings import KEY
from forwhom.benchmarks.figures import ALL
from forwhom.gate.evidence import Evidence
from forwhom.gate.figures import figure_rows
from forwhom.gate.groups.moves import Flags, Layout, Outlier, View, moves_of
from forwhom.gate.groups.verdicts import IMPROVED, QUIET, REGRESSED, SUSPECT, GroupVerdict, group_verdicts
from forwhom.lake.groups import AND, GROUP_CHANGES, LABEL, GroupChange
from forwhom.lake.tables import arrow_schema, rows_as
from forwhom.stats import groups as stats
from forwhom.stats.gate import sign_test

UNGUARDED = "unguarded"
MOST_FALLEN = 8
_SCHEMA = pl.Schema(arrow_schema(GROUP_CHANGES))
_ROW = ["model", "benchmark", "told", "condition", "metric", "group_id"]
_ALARMS = [REGRESSED, SUSPECT, IMPROVED]


def named_groups(evidence: Evidence) -> list[GroupChange]:
    """The groups that regressed, are suspect or improved, in that order, and the largest change first."""
    if not any(each.verdict in _ALARMS for each in evidence.once(group_verdicts)):
        return []
    rows = rows_as(GroupChange, evidence.once(group_table).filter(pl.col("verdict").is_in(_ALARMS)))
    return sorted(rows, key=lambda row: _ALARMS.index(row["verdict"]))


def fell_most(evidence: Evidence) -> list[GroupChange]:
    """The labelled groups that bear an overall fall. When there are many, none stands out enough to be named."""
    key = ["model", "benchmark", "told", "condition", "metric"]
    fallen = [row for row in evidence.once(figure_rows) if (row["slice"], row["verdict"]) == (ALL, REGRESSED)]
    if not fallen or evidence.once(named_groups):
        return []
    overall = pl.from_dicts(fallen).select(*key, least=pl.col("difference").abs() + pl.col("margin"))
    fall = (pl.col("base") - pl.col("new")) * pl.when("higher_is_better").then(1).otherwise(-1)
    is_single = ~pl.col("grouping").str.contains(AND, literal=True)
    rows = evidence.once(group_table).join(overall, key, maintain_order="left")
    rows = rows.filter(fall > pl.col("least"), pl.col("worse") >= stats.FEWEST_ITEMS, is_single, name_kind=LABEL)
    once = rows.drop("least").unique("group_id", keep="first", maintain_order=True)
    return rows_as(GroupChange, once.head(MOST_FALLEN))


def group_table(evidence: Evidence) -> pl.DataFrame:
    """Every compared group with its verdict, the largest change first."""
    every, verdicts = evidence.once(moves_of), evidence.once(group_verdicts)
    groups, parts = sum(moves.large_groups for moves in every), list[pl.DataFrame]()
    for moves in every:
        own = [each for each in verdicts if each.view.moves is moves]
        doubts = [each for each in own if each.view.column == "worst" and each.verdict == SUSPECT]
        # Where a group has two verdicts, the first counts.
        others = sorted((each for each in own if each.view.column != "worst"), key=lambda each: each.view.is_turned)
        parts += [rows.filter(verdict=SUSPECT) for rows in _rows(moves.worst, doubts, groups)] if doubts else []
        parts += _rows(moves.scored, others, groups)
    if not parts:
        return _SCHEMA.to_frame()
    rows = pl.concat(parts).unique(_ROW, keep="first", maintain_order=True)
    same_group = (pl.col("explained_by") == pl.col("group_id")).sum().over(*_ROW[:3], "metric", "group_id")
    rows = rows.with_columns(other_conditions=same_group.cast(pl.Int64))
    return rows.sort("moved", "items", descending=True, maintain_order=True).drop("moved")


def _rows(view: View, verdicts: Sequence[GroupVerdict], groups: int) -> Iterator[pl.DataFrame]:
    moves, fall = view.moves, pl.col("base") - pl.col("new")
    tested, merits = moves.tested, moves.merits
    sides = {
        "model": tested.model,
        "base_model": moves.base.model,
        "told": tested.told,
        "base_told": moves.base.scores.told,
    }
    is_named = np.zeros(len(view.base), bool)
    for each in (each for each in verdicts if each.verdict == REGRESSED):
        is_named[each.group.rows] = True
    for layout in moves.layouts:
        cases = view.answers[layout.rows].with_columns(number=layout.group).drop_nulls(["base", "new"])
        counts = merits.counts("base_merits", "base_") | merits.counts("new_merits", "new_")
        moved = {"worse": (fall > stats.DROP).sum(), "better": (-fall > stats.DROP).sum()}
        tallies = cases.group_by("number").agg(pl.col("base", "new").mean(), items=pl.len(), **moved, **counts)
        is_part = np.bincount(layout.group) < np.bincount(layout.block)[layout.block_of]
        named = layout.groups.with_columns(
            number=np.arange(len(is_part)), guarded=_is_guarded(view, layout, groups, is_named)
        )
        tallies = named.filter(is_part).drop_nulls("group").join(tallies, "number", maintain_order="left")
        rows = tested.groupings.described(tallies, layout.name)
        lacking = {name: kind for name, kind in _SCHEMA.items() if name not in rows.columns}
        tests = {each.group.number: _test(each) for each in reversed(verdicts) if each.group.layout is layout}
        found = pl.from_dicts([*tests.values()], {"number": rows.schema["number"], **lacking})
        yield (
            rows.join(found, "number", how="left", maintain_order="left")
            .with_columns(
                *map(merits.in_units, ["base", "new"]),
                *merits.scale,
                pl.col("asked_again").fill_null(0),
                pl.col("level").fill_null(stats.ALPHA * stats.LOOK_SHARE / max(groups, 1)),
                pl.col("verdict").fill_null(pl.when("guarded").then(pl.lit(QUIET)).otherwise(pl.lit(UNGUARDED))),
                moved=fall.abs(),
                **{name: pl.lit(value) for name, value in sides.items()},
            )
            .select(*(pl.col(name).cast(kind) for name, kind in _SCHEMA.items()), "moved")
        )


def _is_guarded(view: View, layout: Layout, groups: int, is_named: Flags) -> pl.Series:
    """For each group, whether its collapse would be seen. The fall of a group that is named hides no other."""
    has_room, got_worse = view.base > stats.DROP, (view.fall > stats.DROP) & ~is_named
    own = layout.sums(has_room)
    everyones = layout.block_sums(has_room & view.is_paired) + layout.sums(has_room & ~view.is_paired)
    worse_elsewhere = layout.block_sums(got_worse) - layout.sums(got_worse)
    can_fall = layout.sums(np.nan_to_num(view.base - view.moves.margin)) > 0
    return pl.Series(stats.shows_a_collapse(own, everyones, worse_elsewhere, groups) & layout.is_large & can_fall)


def _group_id(view: View, group: Outlier) -> str:
    named = group.layout.groups[group.number].select(KEY)
    return str(view.moves.tested.groupings.described(named, group.layout.name)["group_id"][0])


def _test(found: GroupVerdict) -> dict[str, Any]:
    view, group = found.view, found.group
    falls = view.fall[group.rows]
    example = view.answers.row(int(group.rows[np.argmax(falls)]), named=True)
    return {
        "number": group.number,
        "verdict": found.verdict,
        "remark": found.remark,
        "asked_again": found.asked_again,
        "churn_p": group.churn.p_value,
        "sign_p": sign_test(int((falls > stats.DROP).sum()), int((-falls > stats.DROP).sum())),
        "noise_p": found.p_value,
        "level": found.level,
        "explained_by": _group_id(view, found.explained_by) if found.explained_by else None,
        "base_item_id": example["own_id"],
        "item_id": example["item_id"],
        "item_condition": example["condition"],
    }
