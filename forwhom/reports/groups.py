"""Groups of users on the page: those that got worse, those served worst, and which answers are theirs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from forwhom.analysis.groups import wording
from forwhom.analysis.groups.groupings import Groupings
from forwhom.analysis.groups.worst import stored_group_metrics, without_guard, worst
from forwhom.core.text import figure_text
from forwhom.lake.groups import Group, GroupChange, GroupMetric
from forwhom.lake.tables import Row, row_as, rows_as
from forwhom.reports.cards import Card, Cell, Table
from forwhom.reports.labels import labels_of
from forwhom.reports.queries import Query
from forwhom.reports.scope import Part, Scope

WORST = 6  # for each model and metric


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

    def _named(self, group: Group, link: str = "") -> Cell:
        labels = labels_of(group["benchmark"])
        under = "" if group["condition"] == "base" else f", {labels.condition(group['condition'])}"
        return Cell(wording.name(group, self.shown), labels.metric(group["metric"]) + under, link)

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

        numbers = ["baseline", "this run", "items"]
        rows = [cells(row_as(GroupChange, row), row["new_run_id"]) for row in found.rows]
        caption = "Groups of users whose answers fell far, and by more than everyone else's."
        caption += " Click a group to read its conversations." * scope.text
        return Card("For whom it got worse", caption, Table(["group", "verdict", *numbers], rows, numbers), [found.sql])

    def served_worst(self, part: Part) -> Iterator[Card]:
        runs = {column.run.folder for column in part.columns if column.run.summary["worst_groups"]}
        frames = [stored_group_metrics(run).filter(benchmark=part.name) for run in sorted(runs, key=lambda r: r.run_id)]
        if not frames or (ranked := pl.concat(worst(frame, WORST) for frame in frames)).is_empty():
            return
        key = ["group_id", "condition", "metric"]
        ranked = ranked.sort("shortfall", descending=True, maintain_order=True).unique(key, maintain_order=True)
        figures = rows_as(GroupMetric, pl.concat(frames).join(ranked, key, how="semi"))
        rows: list[list[Cell | str]] = []
        for group in rows_as(GroupMetric, ranked):
            own = [each for each in figures if all(each.get(name) == group.get(name) for name in key)]
            cells = [self._standing(next(filter(column.owns, own), None)) for column in part.columns]
            rows.append([self._named(group, self.link(group, group["run_id"]) if len(cells) == 1 else ""), *cells])
        table = Table(["group", *(column.label for column in part.columns)], rows)
        source = "These are rows of the `group_metrics` view, which has every group."
        yield Card(f"{part.title}: the people served worst", self._caption(part, frames[0]), table, other_source=source)

    def _standing(self, group: GroupMetric | None) -> Cell:
        if group is None:
            return Cell("none scored")
        small = "estimate {} ({}); everyone {}".format(*wording.estimate_cells(group))
        failed = None if group["good"] is None else 1 - group["good"] / group["answers"]
        return Cell(wording.standing(group), small, self.link(group, group["run_id"]), failed)

    def _caption(self, part: Part, every: pl.DataFrame) -> str:
        sentences = [
            "A small group's estimate is pulled towards everyone's figure, and has its 95% interval beside it."
        ]
        # A night that stops early guards groups with further items, which these figures leave out.
        if len(unguarded := without_guard(every)) and not part.columns[0].run.summary["stopped_early"]:
            largest = rows_as(GroupMetric, unguarded.head(2))
            sentences.append(wording.unguarded_text(len(unguarded), largest, self.shown))
        if not self._scope.text:
            runs = " ".join(dict.fromkeys(column.run.run_id for column in part.columns))
            sentences.append(f"Ids stand in for profiles, as this report has no text. `forwhom report {runs}` has it.")
        return " ".join(sentences)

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
        return {group_id: wording.name(group, self.shown) for group_id, group in self.linked.items()}
