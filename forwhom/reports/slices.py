"""The slices in which a model got worse, and those in which it does worst."""

from collections.abc import Iterator

from forwhom.analysis import wording
from forwhom.core.text import figure_text
from forwhom.lake.manifest import Metric
from forwhom.reports import charts
from forwhom.reports.cards import INTERVALS, Card, Cell, Panel, Table, axis_of, mark, metric_table
from forwhom.reports.labels import baseline_label, sql_names
from forwhom.reports.queries import RUN_CHANGES, Query, RunChange, listed
from forwhom.reports.scope import Part, Scope

WORST = 6  # of each model's slices
_DROPS = {
    "regressed": "those that regressed",
    "inconclusive": "those that may have regressed (inconclusive)",
    "flagged": "clear drops that do not count towards the verdict (flagged)",
    "not flagged": "the surest of the drops that raised no alarm (not flagged)",
}


def fallen_slices(scope: Scope) -> Card | None:
    if not scope.comparisons:
        return None
    ties = "model, told, condition, metric, slice"
    whole = "comparison_id, model, benchmark, told, condition, metric, items"  # a slice with all items only repeats it
    found: Query[RunChange] = scope.views.ask(f"""
        {RUN_CHANGES}
        WHERE comparison_id IN {scope.comparison_ids} AND role != 'headline'
          AND (verdict != 'not flagged' OR (difference != 0 AND p_value <= 0.5))
          AND (slice = 'all' OR ({whole}) NOT IN (SELECT ({whole}) FROM comparisons WHERE slice = 'all'))
        QUALIFY verdict != 'not flagged'
             OR row_number() OVER (PARTITION BY verdict ORDER BY p_value, {ties}) <= {wording.WORST_SLICES}
        ORDER BY list_position({list(_DROPS)}, verdict), p_value, {ties}
    """)
    numbers = ["baseline", "this run", "change", "cases"]
    held = {each.new_run_id: each.base_condition for each in scope.comparisons}
    rows: list[list[Cell | str]] = [
        [
            Cell(scope.figure_label(row), link=scope.link_to_answers(row), small_print=sql_names(row)),
            Cell(row["verdict"], row["remark"] or "", is_verdict=True),
            Cell(figure_text(row["base"], row["unit"]), baseline_label(row, held[row["run_id"]])),
            Cell(figure_text(row["new"], row["unit"]), scope.label(row)),
            Cell(wording.change_text(row["difference"], row["unit"]), wording.interval_text(row)),
            f"{row['items']:,}",
        ]
        for row in found.rows
    ]
    shown = [meaning for verdict, meaning in _DROPS.items() if any(row["verdict"] == verdict for row in found.rows)]
    caption = (
        f"Parts of the results, such as one kind of request: {', then '.join(shown)}. "
        "A percentage's change is in points, with its interval beneath."
    )
    has_alarm = any(row["verdict"] != "not flagged" for row in found.rows)
    return Card(
        "Where it got worse" if has_alarm else "No kind of request raised an alarm",
        caption if rows else "No kind of request, and no way of asking, is worse than in the baseline.",
        Table(["figure", "verdict", *numbers], rows, numbers),
        [found.sql],
    )


def worst_slices(scope: Scope, part: Part, figures: list[Metric]) -> Iterator[Card]:
    if not (headlines := [row for row in figures if row["metric"] in part.benchmark.score_rules.gating.headlines]):
        return
    conditions, turned = {row["condition"] for row in headlines}, part.benchmark.lower_is_better
    worst_first = f"if(metric IN {listed(turned)}, -value, value)" if turned else "value"
    found: Query[Metric] = scope.views.ask(f"""
        WITH ranked AS (
            SELECT *, row_number() OVER (PARTITION BY run_id, model, told, metric
                                         ORDER BY {worst_first}, condition, slice) AS place
            FROM metrics
            WHERE {part.where} AND slice != 'all' AND value IS NOT NULL AND scored > 1
              AND condition IN {listed(sorted(conditions))} AND metric IN {listed(row["metric"] for row in headlines)}
        )
        FROM ranked QUALIFY min(place) OVER (PARTITION BY condition, metric, slice) <= {WORST}
        ORDER BY avg({worst_first}) OVER (PARTITION BY condition, metric, slice), condition, slice, run_id, model, told
    """)

    def name(row: Metric) -> str:
        under = f", {part.labels.condition(row['condition'])}" if len(conditions) > 1 else ""
        return part.labels.slice(row["slice"]) + under

    panels = []
    for metric in dict.fromkeys(row["metric"] for row in headlines):
        if rows := [row for row in found.rows if row["metric"] == metric]:
            marks, axis = [mark(row, scope.label(row), name(row)) for row in rows], axis_of(part, rows[0])
            panels.append(Panel(axis.title, charts.dots(marks, axis, scope.labels)))
    if panels:
        caption = (
            f"A slice is one kind of request. The worst come first, and n is the number of answers scored. {INTERVALS}"
        )
        yield Card(f"{part.title}: worst slices", caption, metric_table(scope, found.rows), [found.sql], panels)
