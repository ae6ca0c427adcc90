"""For whom a model got worse, and whom it serves worst."""

from collections.abc import Iterator

from forwhom.analysis import wording
from forwhom.core.text import counted, excerpt, figure_text
from forwhom.lake.manifest import Metric
from forwhom.lake.tables import Row
from forwhom.lake.views import literal
from forwhom.reports import charts
from forwhom.reports.cards import INTERVALS, Card, Cell, Panel, Table, axis_of, mark, metric_table
from forwhom.reports.labels import baseline_label, sql_names
from forwhom.reports.queries import RUN_CHANGES, Query, RunChange, listed
from forwhom.reports.scope import Column, Part, Scope
from forwhom.reports.transcripts import LOW, ScoreScale

WORST = 6  # of each model's slices and people
# Their askers are known by a story of their own, which groups no answers.
_UNGROUPED = ("lamp-qa",)
_DROPS = {
    "regressed": "those that regressed",
    "inconclusive": "those that may have regressed (inconclusive)",
    "flagged": "clear drops that do not count towards the verdict (flagged)",
    "not flagged": "the surest of the drops that raised no alarm (not flagged)",
}


def fallen_slices(scope: Scope) -> Card | None:
    if not scope.comparisons:
        return None
    ties = "model, condition, metric, slice"
    found: Query[RunChange] = scope.views.ask(f"""
        {RUN_CHANGES}
        WHERE comparison_id IN {scope.comparison_ids} AND role != 'headline'
          AND (verdict != 'not flagged' OR p_value < 0.5)
        QUALIFY verdict != 'not flagged'
             OR row_number() OVER (PARTITION BY verdict ORDER BY p_value, {ties}) <= {wording.WORST_SLICES}
        ORDER BY list_position({list(_DROPS)}, verdict), p_value, {ties}
    """)
    numbers = ["baseline", "this run", "change", "items"]
    held = {each["new_run_id"]: each["base_condition"] for each in scope.comparisons}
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
        "A percentage's change is in points, with its 95% interval beneath."
    )
    has_alarm = any(row["verdict"] != "not flagged" for row in found.rows)
    return Card(
        "Where it got worse" if has_alarm else "No part of the results raised an alarm",
        caption if rows else "No kind of request, and no way of asking, is worse than in the baseline.",
        Table(["figure", "verdict", *numbers], rows, numbers),
        [found.sql],
    )


def who_is_failed(scope: Scope, part: Part, figures: list[Metric]) -> Iterator[Card]:
    if headlines := [row for row in figures if row["metric"] in part.benchmark.score_rules.gating.headlines]:
        yield from _worst_slices(scope, part, headlines)
        if part.name not in _UNGROUPED:
            yield from _worst_served(scope, part) if scope.text else [_people_left_out(part)]


def _people_left_out(part: Part) -> Card:
    runs = " ".join(dict.fromkeys(column.run.run_id for column in part.columns))
    note = f"Left out, since this report was made without text. `forwhom report {runs}` shows them."
    return Card(f"{part.title}: the people served worst", note, Table())


def _worst_slices(scope: Scope, part: Part, headlines: list[Metric]) -> Iterator[Card]:
    conditions, turned = {row["condition"] for row in headlines}, part.benchmark.lower_is_better
    worst_first = f"if(metric IN {listed(turned)}, -value, value)" if turned else "value"
    found: Query[Metric] = scope.views.ask(f"""
        WITH ranked AS (
            SELECT *, row_number() OVER (PARTITION BY run_id, model, metric
                                         ORDER BY {worst_first}, condition, slice) AS place
            FROM metrics
            WHERE {part.where} AND slice != 'all' AND value IS NOT NULL
              AND condition IN {listed(sorted(conditions))} AND metric IN {listed(row["metric"] for row in headlines)}
        )
        FROM ranked QUALIFY min(place) OVER (PARTITION BY condition, metric, slice) <= {WORST}
        ORDER BY avg({worst_first}) OVER (PARTITION BY condition, metric, slice), condition, slice, run_id, model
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


def _worst_served(scope: Scope, part: Part) -> Iterator[Card]:
    """Each line of what is known of an asker is an attribute: a profile, a constraint, an age."""
    scale = ScoreScale(part.benchmark)
    found = scope.views.ask(f"""
        WITH graded AS (
            SELECT run_id, model, metric, item_id, asker, {scale.merit_sql} AS merit,
                   count(*) OVER (PARTITION BY run_id, model, metric) AS everyone
            FROM scores JOIN items USING (benchmark, item_id)
            WHERE {part.where}
              AND dataset = {literal(part.dataset.name)} AND version = {literal(part.dataset.version)}
              AND main AND merit {"!= 0.5" if scale.middle_is_unclear else "IS NOT NULL"}
        ), grouped AS (
            SELECT run_id, model, metric, attribute, count(*) AS answers, count_if(merit < 0.5) AS failed,
                   count(DISTINCT item_id) AS cases, failed > 0 AND answers < any_value(everyone) AS stands_out
            FROM graded, unnest(list_distinct(string_split_regex(asker, '\\r?\\n'))) AS lines(attribute)
            WHERE trim(attribute) != '' GROUP BY run_id, model, metric, attribute
        ), ranked AS (
            -- Four imagined passes keep 1 of 1 from outranking 9 of 10.
            SELECT *, failed / (answers + 4) AS weight,
                   row_number() OVER (PARTITION BY run_id, model
                                      ORDER BY stands_out DESC, weight DESC, attribute) AS place
            FROM grouped
        )
        SELECT run_id, model, metric, attribute, failed, answers, cases FROM ranked
        QUALIFY bool_or(stands_out AND place <= {WORST}) OVER (PARTITION BY metric, attribute)
        ORDER BY avg(weight) OVER (PARTITION BY metric, attribute) DESC, attribute, metric, run_id, model
    """)
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in found.rows:
        groups.setdefault((row["metric"], row["attribute"]), []).append(row)

    def cell(column: Column, rows: list[Row]) -> Cell:
        if not (row := next(filter(column.owns, rows), None)):
            return Cell("none scored")
        share = row["failed"] / row["answers"]
        filters = {"benchmark": part.name, "model": column.label, "metric": row["metric"], "asker": row["attribute"]}
        link = scope.link(**filters, grade=LOW) if row["failed"] else ""
        return Cell(f"{row['failed']:,} of {row['answers']:,}", link=link, share=share)

    def person(attribute: str, rows: list[Row]) -> Cell:
        repeated = any(row["cases"] != row["answers"] for row in rows)
        return Cell(excerpt(attribute, 160), counted(max(row["cases"] for row in rows), "item") if repeated else "")

    if groups:
        rows = [
            [person(attribute, own), *(cell(c, own) for c in part.columns)] for (_, attribute), own in groups.items()
        ]
        bad = "that failed" if scale.is_pass_or_fail else "in the worse half of the scale"
        on = " or ".join(dict.fromkeys(metric for metric, _ in groups))
        caption = (
            f"Answers {bad} ({on}), of those {'that were clear' if scale.middle_is_unclear else 'scored'}, over all "
            "conditions. These are the worst of many small groups: read them as leads, not as estimates."
        )
        table = Table(["what is known of the person", *(column.label for column in part.columns)], rows)
        yield Card(f"{part.title}: the people served worst", caption, table, [found.sql])
