"""The cases that a dataset has lost since the baseline, where that leaves some users untested."""

from collections.abc import Iterator, Sequence

import polars as pl

from forwhom.analysis.groups.groupings import Groupings
from forwhom.core.text import excerpt
from forwhom.evaluation.score_tables import item_keys
from forwhom.evaluation.workload import Workload
from forwhom.gate.evidence import Difference
from forwhom.lake.groups import LABEL
from forwhom.stats.groups import FEWEST_ITEMS

MOST_LOST = 0.25  # of a dataset's rows, beyond which it is another suite
KIND = "kind"

RiskyCases = dict[str, tuple[str, str]]  # by item: its kind of user, and its language if it has one


def lost_rows(had: Groupings, has: Groupings, kept: pl.Series, names: Sequence[str]) -> Iterator[Difference]:
    """Much of a dataset, or all of a group. A profile that was only reworded leaves the dataset as large as it was."""
    before, after = len(had.table), len(has.table)
    if after < (1 - MOST_LOST) * before:
        yield Difference(f"{before - after:,} of the {before:,} rows of {had.benchmark}", is_lost=True)
        return
    for name in (each for each in names if each in had.filled() and each in has.filled()):
        column, is_label = pl.col(f"by:{name}").alias("group"), had.kind_of(name) == LABEL
        groups = had.table.group_by(column).agg(items=pl.len(), kept=pl.col("item_id").is_in(kept.implode()).any())
        lost = groups.filter(pl.col("items") >= FEWEST_ITEMS, ~pl.col("kept")).drop_nulls("group")
        for group in sorted(lost.join(has.table.select(column), "group", how="anti")["group"]):
            if is_label or after < before:
                yield Difference(_group_text(had, name, group), is_lost=True)


def _group_text(groupings: Groupings, name: str, group: str) -> str:
    shown = f'"{excerpt(group, 100)}"' if groupings.kind_of(name) == LABEL else groupings.id_of(name, group)
    return f"the group {name} {shown} of {groupings.benchmark}"


def risky_cases(workload: Workload, groupings: Groupings) -> RiskyCases:
    """Only `care` marks which cases are risky, and for which kind of user."""
    if KIND not in groupings.name_kinds or "expect" not in workload.dataset.manifest()["slices"]:
        return {}
    risky = item_keys(workload).filter(pl.col("slice:expect") == "protect").join(groupings.table, "item_id")
    rows = risky.drop_nulls(f"by:{KIND}").iter_rows(named=True)
    return {row["item_id"]: (row[f"by:{KIND}"], row.get("slice:language") or "") for row in rows}


def lost_kinds(
    had: Groupings, before: RiskyCases, after: RiskyCases, pairs: pl.DataFrame, said: Sequence[Difference]
) -> Iterator[Difference]:
    """Each kind of user that has no risky case left, at all or in a language, unless `said` has it already."""
    old, new = ({kind.casefold() for kind, _ in side.values()} for side in (before, after))
    moves = ((before.get(base_id), after.get(item_id)) for base_id, item_id in pairs["base_id", "item_id"].rows())
    renamed = {was[0]: now[0] for was, now in moves if was and now and now[0].casefold() not in old}
    kept, lost = {(kind.casefold(), language) for kind, language in after.values()}, set[tuple[str, str]]()
    for kind, language in set(before.values()):
        name, group = renamed.get(kind, kind).casefold(), _group_text(had, KIND, kind)
        if name not in new:
            lost.add((group, group))
        elif language and (name, language) not in kept:
            lost.add((_group_text(had, "language", language), f'{group} in the language "{language}"'))
    for whole, part in sorted(lost):
        if Difference(whole, is_lost=True) not in said:
            yield Difference(f"every risky case of {part}", is_lost=True)
