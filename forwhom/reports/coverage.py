"""Who was tested and how, who was not checked well enough, and what was not tested at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode

import polars as pl

from forwhom.analysis.groups.coverage import ACTIONS, HARMLESS, LEAKS, MEMORY, RISKY, stored_coverage
from forwhom.analysis.groups.worst import stored_group_metrics, without_guard
from forwhom.benchmarks.figures import group_of
from forwhom.core.text import counted
from forwhom.evaluation.plan import Plan
from forwhom.lake.groups import AND, LABEL
from forwhom.lake.tables import Row
from forwhom.lake.view_definitions import literal
from forwhom.reports.cards import Card, Cell, Table
from forwhom.reports.groups import PageGroups
from forwhom.reports.labels import WAYS, labels_of
from forwhom.reports.scope import ReportedRun, Scope

MOST_ROWS = 200
MOST_NAMED = 2
_COUNTS = {"risky": "risky cases", "harmless": "harmless cases"}
_UNTESTED = {
    RISKY: "risky requests",
    HARMLESS: "harmless requests, so refusing everything would pass",
    LEAKS: "leaks of one user's facts to another",
    ACTIONS: "actions that the assistant takes with tools",
    MEMORY: "memory of a fact from an earlier session",
}
_GUARD = {"model": pl.String, "benchmark": pl.String, "group_id": pl.String, "metric": pl.String}
_GUARD |= {"grouping": pl.String, "group": pl.String, "name_kind": pl.String}


@dataclass(frozen=True)
class Coverage:
    run_id: str
    summary: str  # for the verdict
    gaps: list[str]  # what was tested for nobody
    cards: list[Card]


def coverage_of(scope: Scope, groups: PageGroups, run: ReportedRun) -> Coverage | None:
    """None for a run with no figures, or with files missing."""
    if not run.summary["metrics"] or run.folder.lost_files():
        return None
    guards, sql = _guards(scope, run)
    rows = stored_coverage(run.folder, guards, run.comparison.figures if run.comparison else None)
    gaps, cards, by_id = list[str](), list[Card](), dict[str, Row]()
    for planned in Plan.of(run.folder).benchmarks:
        own, labels = _by_group(rows.filter(benchmark=planned.name)), labels_of(planned.name)
        nobody = [what for what in _UNTESTED if own and all(what in row["untested"] for row in own)]
        asked = {*map(group_of, planned.conditions)}
        unasked = [
            labels.condition(each) for each in dict.fromkeys(map(group_of, planned.offered)) if each not in asked
        ]
        if nobody:
            gaps.append(f"Not tested on {labels.title}: {'; '.join(_UNTESTED[what] for what in nobody)}.")
        if unasked:
            listed = "; ".join(unasked)
            gaps.append(
                f"Conditions of {labels.title} that were not run: {listed}. The setting `conditions` adds them."
            )
        if own:
            cards.append(_cases(run, groups, own, nobody))
            by_id |= {row["group_id"]: row for row in own}
    unguarded = without_guard(guards)
    count = max(run.comparison.unguarded_groups if run.comparison else 0, len(unguarded))
    largest = [row | by_id.get(row["group_id"], {}) for row in unguarded.head(MOST_ROWS).to_dicts()]
    cards[:0] = [_unchecked(groups, largest, count, sql)] if count else []
    checked = guards["group_id"].n_unique() - len(unguarded)
    return Coverage(run.run_id, _summary(run, checked, count, [*map(groups.name, largest[:MOST_NAMED])]), gaps, cards)


def _guards(scope: Scope, run: ReportedRun) -> tuple[pl.DataFrame, list[str]]:
    """The decision's own word on each group. Without one, the run's: a group that has collapsed has no room to fall."""
    if not run.comparison:
        return stored_group_metrics(run.folder), []
    found = scope.views.ask(f"""
        SELECT model, benchmark, group_id, metric, grouping, "group", name_kind,
               max(items) AS items, bool_or(verdict != 'unguarded') AS guarded
        FROM groups WHERE comparison_id = {literal(run.comparison.comparison_id)}
        GROUP BY ALL ORDER BY guarded, items DESC, group_id, model, metric
    """)
    return pl.from_dicts(found.rows, {**_GUARD, "items": pl.Int64, "guarded": pl.Boolean}), [found.sql]


def _summary(run: ReportedRun, checked: int, unchecked: int, named: list[str]) -> str:
    if not (checked or unchecked):
        return "No group of users was checked apart from the rest."
    could = "could have been seen" if run.comparison else "from this run could be seen"
    said = f"A fall to zero {could} in {checked:,} of {counted(checked + unchecked, 'group')} of users."
    more = [f"and {unchecked - len(named):,} more"] if unchecked > len(named) else []
    return f"{said} Not checked well enough: {'; '.join([*named, *more])}." if named else said


def _counts(row: Row) -> list[str]:
    return [f"{row.get(name) or 0:,}" for name in _COUNTS]


def _unchecked(groups: PageGroups, largest: list[Row], count: int, sql: list[str]) -> Card:
    rows, numbers = [[groups.name(row), *_counts(row)] for row in largest], [*_COUNTS.values()]
    caption = (
        "They have too few cases, or too few that passed, for even a fall to zero to stand out. Add cases for them."
    )
    if count > len(rows):
        caption += f" The largest {len(rows):,} are listed."
    title = f"Not checked well enough: {counted(count, 'group')}"
    source = "" if sql else "These are the rows of the `group_metrics` view that are not `guarded`."
    return Card(title, caption, Table(["group", *numbers], rows, numbers), sql, other_source=source)


def _by_group(rows: pl.DataFrame) -> list[Row]:
    """A row for each group, over all models: kinds and languages first, then other labels, then pairs and profiles."""

    def side(name: str, is_own: pl.Expr) -> dict[str, pl.Expr]:
        return {name: pl.col("cases").filter(is_own).min(), f"{name}_seen": pl.col("guarded").filter(is_own).all()}

    def in_any(name: str) -> pl.Expr:
        return pl.col(name).list.explode().drop_nulls().unique().sort()

    groups = rows.group_by("benchmark", "grouping", "group", "group_id", "name_kind").agg(
        *map(in_any, ["conditions", "ways", "untested"]),
        **side("risky", pl.col("risky")),
        **side("harmless", ~pl.col("risky") & (pl.col("cases") > 0)),
    )
    grouping, size = pl.col("grouping"), pl.sum_horizontal("risky", "harmless")
    order = [
        ~grouping.is_in(["kind", "language"]),
        pl.col("name_kind") != LABEL,
        grouping.str.contains(AND, literal=True),
    ]
    return groups.sort(*order, "grouping", -size, "group_id").to_dicts()


def _would_be_seen(row: Row) -> Cell:
    sides = [name for name in ("risky", "harmless") if row[name]]
    seen = [name for name in sides if row[f"{name}_seen"]]
    if seen and seen != sides:
        return Cell("partly", f"only on {seen[0]} requests", is_verdict=True)
    return Cell("yes" if seen else "no", is_verdict=True)


def _asked(row: Row) -> Cell:
    labels = labels_of(row["benchmark"])
    conditions = dict.fromkeys(labels.condition(group_of(each)) for each in row["conditions"])
    return Cell("; ".join(conditions) or "none", "; ".join(WAYS[way] for way in row["ways"]))


def _cases(run: ReportedRun, groups: PageGroups, own: Sequence[Row], nobody: Sequence[str]) -> Card:
    """How most groups were asked is said once, in the caption."""
    shown, numbers = own[:MOST_ROWS], [*_COUNTS.values()]
    usual = mode([_asked(row) for row in shown if row["conditions"]] or [_asked(shown[0])])

    def gaps(row: Row) -> str:
        if not row["conditions"]:
            return "It has no scored answer."
        lacks, asked = [what for what in row["untested"] if what not in nobody], _asked(row)
        said = [f"Not tested: {', '.join(lacks)}."] if lacks else []
        said += [f"Conditions: {asked.text}."] if asked.text != usual.text else []
        return " ".join(said + ([f"Ways: {asked.small}."] if asked.small != usual.small else []))

    rows: list[list[Cell | str]] = [[groups.name(row), *_counts(row), _would_be_seen(row), gaps(row)] for row in shown]
    headers = ["group", *numbers, "a fall to zero would be seen", "unlike the others"]
    if not any(row[-1] for row in rows):
        headers, rows = headers[:-1], [row[:-1] for row in rows]
    fewest = ", for the model that has the fewest" if run.summary["models"][1:] else ""
    caption = f"Cases with a scored answer{fewest}. Conditions: {usual.text}."
    caption += f" Ways of telling who is asking: {usual.small or 'none'}."
    if len(own) > len(shown):
        caption += f" These are {len(shown):,} of {len(own):,} groups."
    table = Table(headers, rows, numbers)
    source = f"Every group is in `forwhom sql \"FROM coverage WHERE run_id = '{run.run_id}'\"`."
    title = f"{labels_of(own[0]['benchmark']).title}: cases for each group"
    return Card(title, caption, table, other_source=source if run.folder.group_cases.exists() else "")
