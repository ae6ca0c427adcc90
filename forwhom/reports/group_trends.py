"""A line over time for each group of users, of which the page draws the one that the reader picks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from forwhom.analysis.groups.wording import told_text
from forwhom.core.text import figure_text, printable
from forwhom.lake.groups import GroupMetric
from forwhom.lake.tables import Row, row_as
from forwhom.reports import charts
from forwhom.reports.groups import PageGroups, standing_text
from forwhom.reports.labels import labels_of
from forwhom.reports.queries import listed
from forwhom.reports.scope import Scope

MOST_LINES = 300
_LINE = "benchmark, group_id, condition, metric"


@dataclass(frozen=True)
class GroupTrends:
    caption: str
    spec: charts.Spec  # of the first line. `static/charts.js` puts another's points in it
    runs: list[Row]  # what the points of one run and model share
    lines: list[Row]  # each a name, an axis format, and points that begin with their place in `runs`
    sql: str


def group_trends(scope: Scope, groups: PageGroups, marks: Sequence[Mapping[str, object]]) -> GroupTrends | None:
    """`marks` are those of the headline figures, whose runs and breaks these lines share."""
    shared = ("model", "name", "started", "stretch", "changed")
    runs = {(each["name"], each["model"], each["benchmark"]): {n: each[n] for n in shared} for each in marks}
    run_ids, own = listed(str(key[0]) for key in runs), listed(run.run_id for run in scope.evaluations)
    found = scope.views.ask(f"""
        WITH fallen AS (
            SELECT DISTINCT new_run_id AS run_id, model, told, {_LINE}, true AS regressed FROM groups
            WHERE new_run_id IN {run_ids} AND base_run_id != new_run_id AND verdict = 'regressed'
        ), lines AS (
            SELECT {_LINE}, count(*) OVER () AS lines, row_number() OVER (
                       ORDER BY bool_or(regressed) IS NOT TRUE, name_kind != 'label', max(shortfall) DESC, {_LINE}
                   ) AS place
            FROM group_metrics LEFT JOIN fallen USING (run_id, model, told, {_LINE})
            WHERE run_id IN {own} GROUP BY {_LINE}, name_kind
        )
        SELECT group_metrics.*, lines, regressed IS TRUE AS regressed
        FROM group_metrics JOIN lines USING ({_LINE}) LEFT JOIN fallen USING (run_id, model, told, {_LINE})
        WHERE run_id IN {run_ids} AND place <= {MOST_LINES} ORDER BY place, run_id, model, told
    """)
    places, lines = {key: place for place, key in enumerate(runs)}, defaultdict[tuple[str, str, str], list[Row]](list)
    for row in found.rows:
        if (place := places.get((row["run_id"], row["model"] + told_text(row["told"]), row["benchmark"]))) is not None:
            lines[row["group_id"], row["condition"], row["metric"]].append(row | {"place": place})
    if not any(rows[1:] for rows in lines.values()):
        return None
    packed = [_line(scope, groups, rows) for rows in lines.values()]
    names, every = ("value", "regressed", "figure"), [*runs.values()]
    first = [every[place] | dict(zip(names, point, strict=True)) for place, *point in packed[0]["points"]]
    models = [*dict.fromkeys(str(each["model"]) for each in marks)]
    spec = charts.trend(every, charts.Axis("", found.rows[0]["unit"], None), models, points=first)
    caption = "A cross marks a run in which the gate named this group."
    if (count := found.rows[0]["lines"]) > MOST_LINES:
        caption += f" The list has {MOST_LINES:,} of {count:,} lines, and the `group_metrics` view has them all."
    return GroupTrends(caption, spec, every, packed, found.sql)


def _line(scope: Scope, groups: PageGroups, rows: list[Row]) -> Row:
    first, labels = rows[0], labels_of(rows[0]["benchmark"])
    title = f"{labels.title}, " if scope.parts[1:] else ""
    name = f"{groups.name(first)}: {title}{labels.figure(first['metric'], first['condition'])}"

    def point(row: Row) -> list[object]:
        text = f"{figure_text(row['value'], row['unit'])}: {standing_text(row_as(GroupMetric, row))}"
        return [row["place"], round(row["value"], 4), row["regressed"], text]

    return {"name": printable(name), "format": charts.tick_format(first["unit"]), "points": [*map(point, rows)]}
