"""Groups of users on the page: those that got worse, those served worst, and which answers are theirs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import cast

import polars as pl

from forwhom.analysis.groups import wording
from forwhom.analysis.groups.groupings import Groupings
from forwhom.analysis.groups.worst import stored_group_metrics, worst
from forwhom.core.text import counted, figure_text, range_text
from forwhom.gate.decision import subject_of
from forwhom.lake.decisions import Finding
from forwhom.lake.groups import Group, GroupChange, GroupMetric
from forwhom.lake.manifest import Metric
from forwhom.lake.tables import Row, row_as, rows_as
from forwhom.reports.cards import Card, Cell, Table
from forwhom.reports.labels import labels_of
from forwhom.reports.queries import Query
from forwhom.reports.scope import Part, Scope

WORST = 6  # for each model and metric
_MODEL = ["run_id", "model"]
_FIGURE = ["model", "benchmark", "told", "condition", "metric"]


def in_plain_words(finding: Finding, text: str) -> str:
    return labels_of(finding.benchmark).in_plain_words(text) if finding.benchmark else text


def standing_text(group: GroupMetric) -> str:
    """It counts what the metric counts, so a failure rate gets its failures."""
    if group["good"] is None or group["higher_is_better"]:
        return wording.standing(group)
    return f"{group['answers'] - group['good']:,} of {group['answers']:,} failed"


class PageGroups:
    """Every link to a group is made here, so that the transcripts know which groups to offer."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self.linked = scope, dict[str, Group]()
        self.shown = scope.audience

    def link(self, group: Group, run_id: str) -> str:
        self.linked[group["group_id"]] = group
        filters = {name: str(group.get(name)) for name in ("benchmark", "condition", "metric")}
        return self._scope.link(
            model=self._scope.label({**group, "run_id": run_id}), **filters, group=group["group_id"]
        )

    def name(self, group: Group | Row) -> str:
        return labels_of(group["benchmark"]).in_plain_words(wording.name(cast(Group, group), self.shown))

    def subject(self, finding: Finding) -> str:
        return in_plain_words(finding, subject_of(finding, self.shown))

    def interval(self, group: GroupMetric) -> str:
        """A group that is also a slice takes the slice's, so that the same answers never get two."""
        key = (group["run_id"], *(group.get(name) for name in _FIGURE), f"{group['grouping']}={group['group']}")
        own = self._slices.get(key, group)
        return range_text(own["low"], own["high"], group["unit"])

    @cached_property
    def _slices(self) -> dict[tuple[object, ...], Metric]:
        rows = (row for run in self._scope.evaluations for row in run.summary["metrics"])
        return {(row["run_id"], *(row.get(name) for name in _FIGURE), row["slice"]): row for row in rows}

    def _named(self, group: Group, link: str = "") -> Cell:
        return Cell(self.name(group), labels_of(group["benchmark"]).figure(group["metric"], group["condition"]), link)

    def harmed(self) -> Card | None:
        scope = self._scope
        if not any(each.groups for each in scope.comparisons):
            return None
        found: Query[Row] = scope.views.ask(f"""
            FROM groups WHERE comparison_id IN {scope.comparison_ids} AND verdict IN ('regressed', 'suspect')
            ORDER BY verdict, abs(new - base) DESC, group_id, new_run_id, model, told, metric
        """)

        def cells(group: GroupChange, run_id: str) -> list[Cell | str]:
            return [
                self._named(group, self.link(group, run_id)),
                Cell(group["verdict"], wording.grounds(group), is_verdict=True),
                Cell(figure_text(group["base"], group["unit"]), group["base_model"]),
                Cell(figure_text(group["new"], group["unit"]), scope.label({**group, "run_id": run_id})),
                f"{group['items']:,}",
            ]

        numbers = ["baseline", "this run", "cases"]
        rows = [cells(row_as(GroupChange, row), row["new_run_id"]) for row in found.rows]
        caption = "Groups of users whose answers fell far, and by more than everyone else's."
        caption += " Click a group to read its conversations." * scope.text
        return Card("For whom it got worse", caption, Table(["group", "verdict", *numbers], rows, numbers), [found.sql])

    def served_worst(self, part: Part) -> Iterator[Card]:
        """Every model's worst group comes before any model's second worst."""
        runs = {column.run.folder for column in part.columns if column.run.summary["worst_groups"]}
        frames = [stored_group_metrics(run).filter(benchmark=part.name) for run in sorted(runs, key=lambda r: r.run_id)]
        if not frames or (below := pl.concat(worst(frame, len(frame)) for frame in frames)).is_empty():
            return
        below = below.with_columns(place=pl.int_range(pl.len()).over(*_MODEL, "metric"))
        below = below.sort("place", "shortfall", descending=[False, True], maintain_order=True)
        ranked = below.filter(pl.col("place") < WORST)
        ranked = ranked.sort(pl.int_range(pl.len()).over(_MODEL), maintain_order=True)
        key = ["group_id", "condition", "metric"]
        figures = rows_as(GroupMetric, pl.concat(frames).join(ranked, key, how="semi"))
        worsts = {*ranked.filter(place=0).select(*_MODEL, "told", *key).rows()} if part.columns[1:] else set()
        rows: list[list[Cell | str]] = []
        for group in rows_as(GroupMetric, ranked.unique(key, maintain_order=True)):
            own = [each for each in figures if all(each.get(name) == group.get(name) for name in key)]
            cells = []
            for found in (next(filter(column.owns, own), None) for column in part.columns):
                is_worst = found is not None and tuple(map(found.get, [*_MODEL, "told", *key])) in worsts
                cells.append(self._standing(found, is_worst=is_worst) if found else Cell("none scored"))
            rows.append([self._named(group, self.link(group, group["run_id"]) if len(cells) == 1 else ""), *cells])
        table = Table(["group", *(column.label for column in part.columns)], rows)
        caption = " ".join(self._caption(part, below, ranked))
        source = "These are rows of the `group_metrics` view, which has every group."
        yield Card(f"{part.title}: the people served worst", caption, table, other_source=source)

    def _standing(self, group: GroupMetric, *, is_worst: bool) -> Cell:
        value, overall = (figure_text(each, group["unit"]) for each in (group["value"], group["overall"]))
        interval = "" if (ends := self.interval(group)) == "unknown" else f" ({ends})"
        small = f"{value}{interval}; everyone {overall}" + ("; its worst group" if is_worst else "")
        share = group["value"] if group["unit"] == "rate" else None
        return Cell(standing_text(group), small, self.link(group, group["run_id"]), share)

    def _caption(self, part: Part, below: pl.DataFrame, ranked: pl.DataFrame) -> Iterator[str]:
        yield "Each bar is the group's own figure, with its 95% interval in brackets where it has one."
        yield "Of groups that score alike, the larger comes first. A group of one case is not ranked."
        figure = [*_MODEL, "metric", "value"]
        ties = below.join(ranked, figure, how="semi").join(ranked, ["group_id", "metric"], how="anti")
        for (_, model), own in ties.group_by(_MODEL, maintain_order=True):
            tied = counted(own["group_id"].n_unique(), "more group")
            yield f"Left out for {model}: {tied} with the same score as one that is listed."
        if not self._scope.text:
            runs = " ".join(dict.fromkeys(column.run.run_id for column in part.columns))
            yield f"Ids stand in for profiles, as this report has no text. `forwhom report {runs}` has it."

    def of_answers(self, answers: Sequence[Row]) -> list[list[str]]:
        """For each answer, the ids of the linked groups that it is in."""
        found: defaultdict[int, list[str]] = defaultdict(list)
        for part in self._scope.parts:
            names = {group["grouping"] for group in self.linked.values() if group["benchmark"] == part.name}
            own = [(n, row["condition"], row["item_id"]) for n, row in enumerate(answers) if part.owns(row)]
            if names and own:
                groupings = Groupings.of(part.dataset)
                frame = pl.DataFrame(own, ["place", "condition", "item_id"], orient="row")
                for name in names.intersection(groupings.names(sorted(names))):
                    members = groupings.described(groupings.grouped(frame, name).drop_nulls("group"), name)
                    for place, group_id in members.select("place", "group_id").rows():
                        found[place] += [group_id] if group_id in self.linked else []
        return [sorted(found[place]) for place in range(len(answers))]

    def names(self) -> dict[str, str]:
        return {group_id: self.name(group) for group_id, group in self.linked.items()}
