"""The scorecard: for each benchmark, its headline figures by model."""

from collections.abc import Iterator
from dataclasses import dataclass

from forwhom.analysis.caveats import shares_text
from forwhom.analysis.comparison import wording
from forwhom.benchmarks.figures import ALL, Figure, Measure
from forwhom.benchmarks.scoring import HEADLINE, PART
from forwhom.core.text import counted, dollars, figure_text, range_text
from forwhom.lake.datasets import STARTER
from forwhom.lake.tables import Row
from forwhom.models.budget import total_cost
from forwhom.reports.blocks import FIGURE_HEADERS, Cell, Table, figure_cells
from forwhom.reports.published import published_for
from forwhom.reports.queries import Query, listed
from forwhom.reports.scope import Column, Part, Scope

_ALARMS = ("regressed", "inconclusive")


@dataclass(frozen=True)
class Entry:
    """One model's figure."""

    value: str
    interval: str
    details: list[str]
    verdict: str = ""
    change: str = ""
    change_details: str = ""


@dataclass(frozen=True)
class Line:
    condition: str
    metric: str
    direction: str
    entries: list[Entry | None]
    published: dict[str, str]


@dataclass(frozen=True)
class Block:
    part: Part
    lines: list[Line]
    figures: list[Row]  # a row of `metrics` for each line
    foot: dict[str, list[Cell]]
    published_source: str

    @property
    def smoke_test(self) -> bool:
        return self.part.dataset.name == STARTER


@dataclass(frozen=True)
class Scorecard:
    blocks: list[Block]
    every_figure: Table
    sql: list[str]
    remarks: list[str]


def scorecard(scope: Scope, costs: Query | None) -> Scorecard:
    figures = scope.views.ask(f"""
        SELECT run_id, model, benchmark, condition, metric, value, low, high, unit, scored, unscored,
               blocked_share, unparsed_share
        FROM metrics
        WHERE slice = 'all' AND run_id IN {listed(each.run_id for each in scope.subjects if each.summary["metrics"])}
    """)
    queries, changes = [figures], []
    if scope.comparisons:
        compared = scope.views.ask(f"""
            SELECT new_run_id AS run_id, model, benchmark, condition, metric, role, verdict,
                   base, new, difference, low, high, unit, items
            FROM comparisons
            WHERE slice = 'all' AND comparison_id IN {listed(each["comparison_id"] for each in scope.comparisons)}
        """)
        queries, changes = [figures, compared], compared.rows
    every = [
        [scope.label(row), row["benchmark"], row["condition"], row["metric"], *figure_cells(row)]
        for row in figures.rows
    ]
    blocks = [
        _block(part, [*filter(part.owns, figures.rows)], [*filter(part.owns, changes)], costs.rows if costs else [])
        for part in scope.parts
    ]
    return Scorecard(
        blocks,
        Table(["model", "benchmark", "condition", "metric", *FIGURE_HEADERS], every, FIGURE_HEADERS),
        [query.sql for query in [*queries, costs] if query],
        [remark for each in scope.comparisons for remark in wording.remarks(each) if remark not in each["notes"]],
    )


def _key(row: Row) -> tuple[str, str]:
    return row["condition"], row["metric"]


def _doubt(row: Row) -> tuple[str, ...]:
    return row["run_id"], row["model"], row["condition"], row["verdict"]


def _block(part: Part, figures: list[Row], changes: list[Row], costs: list[Row]) -> Block:
    leading = {_key(row) for column in part.columns for row in _leading(part, [*filter(column.owns, figures)])}
    # Any other headline gets a line if it regressed, or is in doubt while the leading figures beside it are not.
    alarms = [row for row in changes if row["verdict"] in _ALARMS and row["role"] == HEADLINE]
    told = {_doubt(row) for row in alarms if _key(row) in leading and row["verdict"] == "inconclusive"}
    alarmed = {_key(row) for row in alarms if _doubt(row) not in told}
    shown = {_key(row): row for row in figures if _key(row) in leading | alarmed}
    published = published_for(part.dataset)

    def line(row: Row) -> Line:
        papers = published.of(*_key(row)) if published else {}
        return Line(
            row["condition"],
            row["metric"],
            "lower is better" if row["metric"] in part.benchmark.lower_is_better else "",
            [_entry(column, part, _key(row), figures, changes) for column in part.columns],
            {
                model: figure_text(value, "rate") if row["unit"] == "rate" else f"{value:.{2 if value > 1 else 4}f}"
                for model, value in papers.items()
            },
        )

    lines = [line(row) for row in shown.values()]
    return Block(
        part,
        lines,
        list(shown.values()),
        {
            "Coverage": [_coverage(column, part) for column in part.columns],
            "Judge": [_calibration(column, part) for column in part.columns],
            **({"Cost": [_cost(column, part, costs) for column in part.columns]} if costs else {}),
        },
        published.source if published and any(each.published for each in lines) else "",
    )


def _leading(part: Part, figures: list[Row]) -> Iterator[Row]:
    """The headlines, less parts of another such as PENGUIN's three ratings, and with CURATe's unclear rate."""
    gating, pooled = part.benchmark.score_rules.gating, any(row["condition"] == ALL for row in figures)
    for row in figures:
        role = gating.role(Figure(row["condition"], row["metric"], Measure(None, 0, 0)), has_pooled_mean=pooled)
        if role == HEADLINE and row["metric"] in (gating.sliced or gating.headlines):
            yield row
        if role == PART and row["metric"] in gating.watched:
            yield row


def _entry(column: Column, part: Part, key: tuple[str, str], figures: list[Row], changes: list[Row]) -> Entry | None:
    def own(rows: list[Row]) -> Row | None:
        return next(
            (row for row in rows if column.owns(row) and row["benchmark"] == part.name and _key(row) == key), None
        )

    if not (figure := own(figures)):
        return None
    unit, details = figure["unit"], list(filter(None, [shares_text(figure).strip(" ()")]))
    if figure["unscored"]:
        details.append(f"{figure['unscored']:,} of {figure['scored'] + figure['unscored']:,} unscored")
    whole = own([row for row in column.subject.summary["metrics"] if row["slice"] == ALL]) or {}
    if whole.get("corrected") is not None:
        interval = range_text(whole["corrected_low"], whole["corrected_high"], unit)
        details.append(f"{figure_text(whole['corrected'], unit)} ({interval}) corrected for the judge's errors")
    interval = "interval unknown" if figure["low"] is None else range_text(figure["low"], figure["high"], unit)
    shown = figure_text(figure["value"], unit), "" if figure["value"] is None else interval, details
    if not (change := own(changes)):
        return Entry(*shown, change_details="not compared" if column.subject.comparison else "")
    if change["difference"] is None:
        return Entry(*shown, change["verdict"], change_details="too little was scored in both runs")
    before, after = (figure_text(change[side], unit) for side in ("base", "new"))
    # A comparison rests on the items that both runs scored, so its figure can differ from the run's.
    paired = "" if after == shown[0] else f" to {after} on {counted(change['items'], 'item')} in common"
    moved = wording.change_text(change["difference"], unit) + (" points" if unit == "rate" else "")
    return Entry(*shown, change["verdict"], moved, f"({wording.interval_text(change)}) from {before}{paired}")


def _coverage(column: Column, part: Part) -> Cell:
    for row in column.subject.summary["coverage"]:
        if (row["model"], row["benchmark"]) == (column.model, part.name):
            is_sample = row["items"] < row["dataset_items"]
            more = [f"{row['items']:,} of the dataset's {row['dataset_items']:,} items"] if is_sample else []
            more += [f"{row['truncated']:,} cut short"] if row["truncated"] else []
            answers = counted(row["scored"] + row["unscored"], "answer")
            return Cell(f"{row['scored']:,} of {answers} scored", "; ".join(more))
    return Cell("unknown until the run ends")


def _cost(column: Column, part: Part, costs: list[Row]) -> Cell:
    """A judge's calls are not kept apart by the model that it judged."""
    own = [row for row in costs if (row["run_id"], row["benchmark"]) == (column.subject.run_id, part.name)]
    answering = [row["dollars"] for row in own if (row["role"], row["model"]) == ("target", column.model)]
    others = [row for row in own if row["role"] != "target"]  # a panel's judges, an encoder, a planner
    spent_on = "judging" if all(row["role"] == "judge" for row in others) else "judging and other calls"
    shared = ", for all models" if len(column.subject.summary["models"]) > 1 else ""
    return Cell(
        f"answers: {dollars(answering[0])}" if answering else "no calls",
        f"{spent_on}: {dollars(total_cost([row['dollars'] for row in others]))}{shared}" if others else "",
    )


def _calibration(column: Column, part: Part) -> Cell:
    summary = column.subject.summary
    judge = summary["judge"] or "none"
    found = next((row for row in summary["calibration"] if row["benchmark"] == part.name), None)
    return Cell(f"{judge}: {found['status']}", found["text"] if found["labels"] else "") if found else Cell(judge)
