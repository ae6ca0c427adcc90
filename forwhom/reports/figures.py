"""From rows of the `metrics` view to a chart's points, and to the table beneath it."""

from collections.abc import Callable

from forwhom.analysis.caveats import shares_text
from forwhom.core.text import figure_text, range_text
from forwhom.lake.tables import Row
from forwhom.reports.blocks import FIGURE_HEADERS, Cell, Table, figure_cells
from forwhom.reports.charts import Axis
from forwhom.reports.links import to_answers_behind
from forwhom.reports.scope import Part, Scope

COLUMNS = (
    "run_id, model, benchmark, condition, metric, slice, value, low, high, unit, scored, unscored, "
    "blocked_share, unparsed_share"
)


def axis_of(part: Part, row: Row) -> Axis:
    benchmark, metric = part.benchmark, row["metric"]
    title = metric + (" (lower is better)" if metric in benchmark.lower_is_better else "")
    if row["unit"] == "rate":
        return Axis(title, "rate", (0, 1))
    return Axis(
        title, "score", benchmark.score_rules.metric_range if metric in benchmark.score_rules.gating.headlines else None
    )


def point(row: Row, model: str, name: str) -> Row:
    value = figure_text(row["value"], row["unit"])
    interval = range_text(row["low"], row["high"], row["unit"])
    unscored = f", {row['unscored']:,} unscored" if row["unscored"] else ""
    return {
        "model": model,
        "name": name,
        **{end: row[end] for end in ("value", "low", "high")},
        "label": f"{value}  n={row['scored']:,}",
        "figure": f"{value} ({interval}), {row['scored']:,} scored{unscored}{shares_text(row)}",
    }


def points(scope: Scope, rows: list[Row], name: Callable[[Row], str]) -> list[Row]:
    return [point(row, scope.label(row), name(row)) for row in rows if row["value"] is not None]


def figure_table(scope: Scope, rows: list[Row]) -> Table:
    cells: list[list[Cell | str]] = [
        [
            scope.label(row),
            row["condition"],
            row["metric"],
            Cell(row["slice"], link=to_answers_behind(scope, row)),
            *figure_cells(row),
        ]
        for row in rows
    ]
    return Table(["model", "condition", "metric", "slice", *FIGURE_HEADERS], cells, FIGURE_HEADERS)
