"""The cards that sections hand to the templates. All of it is plain text, which the templates escape."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from forwhom.analysis.wording import METRIC_HEADERS, metric_cells, shares_text
from forwhom.core.text import figure_text, range_text
from forwhom.lake.manifest import Metric
from forwhom.reports.charts import Axis, Mark, Spec
from forwhom.reports.scope import Part, Scope

INTERVALS = "Lines are 95% intervals, where there are enough items for one."


@dataclass(frozen=True)
class Cell:
    text: str
    small: str = ""
    link: str = ""
    share: float | None = None  # drawn as a bar
    is_verdict: bool = False
    small_print: str = ""  # for those who query or check it


@dataclass(frozen=True)
class Table:
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[Cell | str]] = ()
    numeric: Collection[str] = ()


@dataclass(frozen=True)
class Panel:
    title: str
    spec: Spec


@dataclass(frozen=True)
class Card:
    """Charts with their numbers folded beneath them, a table alone, or only a note."""

    title: str
    caption: str
    table: Table
    sql: Sequence[str] = ()
    panels: Sequence[Panel] = ()
    other_source: str = ""  # where any number that no query gave comes from
    unfolded: bool = False  # for a table that says more than its charts


def embedded_json(value: object) -> str:
    """Without `<`, no text can end the element that holds it, or open a comment there."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def axis_of(part: Part, row: Metric) -> Axis:
    rules, metric = part.benchmark.score_rules, row["metric"]
    title = part.labels.metric(metric)
    if row["unit"] == "rate":
        return Axis(title, "rate", (0, 1))
    return Axis(title, "score", rules.metric_range if metric in rules.gating.headlines else None)


def mark(row: Metric, model: str, name: str) -> Mark:
    value, interval = figure_text(row["value"], row["unit"]), range_text(row["low"], row["high"], row["unit"])
    unscored = f", {row['unscored']:,} unscored" if row["unscored"] else ""
    return {
        "model": model,
        "name": name,
        **{end: row.get(end) for end in ("value", "low", "high")},
        "label": f"{value}  n={row['scored']:,}",
        "figure": f"{value} ({interval}), {row['scored']:,} scored{unscored}{shares_text(row)}",
    }


def metric_table(scope: Scope, rows: list[Metric]) -> Table:
    def cells(row: Metric) -> list[Cell | str]:
        linked = Cell(row["slice"], link=scope.link_to_answers(row))
        return [scope.label(row), row["condition"], row["metric"], linked, *metric_cells(row)]

    return Table(["model", "condition", "metric", "slice", *METRIC_HEADERS], [*map(cells, rows)], METRIC_HEADERS)
