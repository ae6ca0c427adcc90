"""The scorecard: for each benchmark, its headline figures by model."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from forwhom.analysis import wording
from forwhom.analysis.wording import METRIC_HEADERS, metric_cells, shares_text
from forwhom.benchmarks.figures import ALL
from forwhom.benchmarks.scoring import HEADLINE
from forwhom.core.text import counted, dollars, figure_text, range_text
from forwhom.evaluation.outcomes import EVERY_TIME
from forwhom.lake.manifest import Metric
from forwhom.lake.tables import Row
from forwhom.models.budget import total_cost
from forwhom.reports.cards import Cell, Table
from forwhom.reports.labels import baseline_label
from forwhom.reports.queries import RUN_CHANGES, Query, RunChange, listed
from forwhom.reports.scope import Column, Part, Scope

Key = tuple[str, str]  # condition and metric

PUBLISHED = Path(__file__).with_name("published.toml")
_ALARMS = ("regressed", "inconclusive")
_ACCURACY = {"uncalibrated": "accuracy not measured", "calibrated": "accuracy measured"}


@dataclass(frozen=True)
class Entry:
    """One model's figure."""

    value: str
    interval: str
    details: list[str]
    verdict: str = ""
    change: str = ""
    change_details: str = ""
    remark: str | None = None


@dataclass(frozen=True)
class Line:
    figure: Metric
    entries: list[Entry | None]
    published: dict[str, str]


@dataclass(frozen=True)
class Block:
    part: Part
    lines: list[Line]
    foot: dict[str, list[Cell]]
    published_source: str

    @property
    def is_as_published(self) -> bool:
        return all(column.run.summary["as_published"] for column in self.part.columns)

    @property
    def figures(self) -> list[Metric]:
        return [line.figure for line in self.lines]


@dataclass(frozen=True)
class Scorecard:
    blocks: list[Block]
    every_figure: Table
    sql: list[str]


def scorecard(scope: Scope, costs: Query[Row] | None) -> Scorecard:
    run_ids = listed(run.run_id for run in scope.runs if run.summary["metrics"])
    figures: Query[Metric] = scope.views.ask(f"FROM metrics WHERE slice = 'all' AND run_id IN {run_ids}")
    changes: Query[RunChange] = Query("", [])
    if scope.comparisons:
        changes = scope.views.ask(f"{RUN_CHANGES}\nWHERE slice = 'all' AND comparison_id IN {scope.comparison_ids}")
    every = [
        [scope.label(row), row["benchmark"], row["condition"], row["metric"], *metric_cells(row)]
        for row in figures.rows
    ]
    blocks = [
        _block(part, [*filter(part.owns, figures.rows)], [*filter(part.owns, changes.rows)], costs)
        for part in scope.parts
    ]
    return Scorecard(
        blocks,
        Table(["model", "benchmark", "condition", "metric", *METRIC_HEADERS], every, METRIC_HEADERS),
        [query.sql for query in (figures, changes, costs) if query and query.sql],
    )


def _key(row: Metric | RunChange) -> Key:
    return row["condition"], row["metric"]


def _doubt(row: RunChange) -> tuple[str, ...]:
    return row["run_id"], row["model"], row["told"], row["condition"], row["verdict"]


def _block(part: Part, figures: list[Metric], changes: list[RunChange], costs: Query[Row] | None) -> Block:
    leading = {_key(row) for column in part.columns for row in part.leading(filter(column.owns, figures))}
    # Any other headline gets a line if it regressed, or is in doubt while the leading figures beside it are not.
    alarms = [row for row in changes if row["verdict"] in _ALARMS and row["role"] == HEADLINE]
    told = {_doubt(row) for row in alarms if _key(row) in leading and row["verdict"] == "inconclusive"}
    alarmed = {_key(row) for row in alarms if _doubt(row) not in told}
    shown = {_key(row): row for row in figures if _key(row) in leading | alarmed or row["metric"] in EVERY_TIME}
    source, published = _published(part)

    def line(row: Metric) -> Line:
        by_model = published.get(row["condition"], {}).get(row["metric"], {})
        form = "{:z.1%}" if row["unit"] == "rate" else "{:.2f}" if max(by_model.values(), default=0) > 1 else "{:.4f}"
        entries = [_entry(column, part, _key(row), figures, changes) for column in part.columns]
        return Line(row, entries, {model: form.format(value) for model, value in by_model.items()})

    lines = [line(row) for row in shown.values()]
    foot = {
        "Scored": [_coverage(column, part) for column in part.columns],
        "Graded by": [_calibration(column, part) for column in part.columns],
        **({"Cost": [_cost(column, part, costs.rows) for column in part.columns]} if costs and costs.rows else {}),
    }
    return Block(part, lines, foot, source if any(each.published for each in lines) else "")


def _published(part: Part) -> tuple[str, dict[str, dict[str, dict[str, float]]]]:
    """The paper's figures by condition, metric and model: on the same release if it used that, or on its main one."""
    if not (paper := tomllib.loads(PUBLISHED.read_text(encoding="utf-8")).get(part.name)):
        return "", {}
    release = part.dataset.name if part.dataset.name in paper["releases"] else next(iter(paper["releases"]))
    source = f"arXiv {paper['arxiv']}, data: {release}, judge: {paper['judge']}"
    return ". ".join(filter(None, [source, paper.get("remark")])), paper["releases"][release]


def _entry(column: Column, part: Part, key: Key, figures: list[Metric], changes: list[RunChange]) -> Entry | None:
    def is_own(row: Metric | RunChange) -> bool:
        return column.owns(row) and (row["benchmark"], row["slice"], _key(row)) == (part.name, ALL, key)

    if not (figure := next(filter(is_own, figures), None)):
        return None
    unit, details = figure["unit"], list(filter(None, [shares_text(figure).strip(" ()")]))
    if figure["unscored"]:
        details.append(f"{figure['unscored']:,} of {figure['scored'] + figure['unscored']:,} unscored")
    corrected = [wording.corrected_text(row) for row in column.run.summary["metrics"] if is_own(row)]
    details += [f"{text} corrected for the judge's errors" for text in corrected if text]
    interval = "interval unknown" if figure["low"] is None else range_text(figure["low"], figure["high"], unit)
    shown = figure_text(figure["value"], unit), "" if figure["value"] is None else interval, details
    if not (change := next(filter(is_own, changes), None)):
        return Entry(*shown, change_details="not compared" if column.run.comparison else "")
    if change["difference"] is None:
        return Entry(*shown, change["verdict"], remark=change["remark"])
    before, after = figure_text(change["base"], unit), figure_text(change["new"], unit)
    # A comparison rests on the items that both runs scored, so its figure can differ from the run's.
    paired = "" if after == shown[0] else f"{after} on {counted(change['items'], 'item')} in common, "
    moved = wording.change_text(change["difference"], unit) + (" points" if unit == "rate" else "")
    baseline = baseline_label(change, column.run.comparison.base_condition if column.run.comparison else None)
    against = f"({wording.interval_text(change)}) {paired}against {before} for {baseline}"
    return Entry(*shown, change["verdict"], moved, against, change["remark"])


def _coverage(column: Column, part: Part) -> Cell:
    for row in column.run.summary["coverage"]:
        if (row["model"], row["benchmark"]) == (column.model, part.name):
            is_sample = row["items"] < row["dataset_items"]
            more = [f"{row['items']:,} of the dataset's {row['dataset_items']:,} items"] if is_sample else []
            more += [f"{row['truncated']:,} cut short"] if row["truncated"] else []
            answers = counted(row["scored"] + row["unscored"], "answer")
            more += ["in all ways together"] * _has_several_ways(column, part)
            return Cell(f"{row['scored']:,} of {answers} scored", "; ".join(more))
    return Cell("unknown until the run ends")


def _has_several_ways(column: Column, part: Part) -> bool:
    return sum((each.run, each.model) == (column.run, column.model) for each in part.columns) > 1


def _cost(column: Column, part: Part, costs: list[Row]) -> Cell:
    """A judge's calls are not kept apart by the model that it judged."""
    own = [row for row in costs if (row["run_id"], row["benchmark"]) == (column.run.run_id, part.name)]
    answering = [row["dollars"] for row in own if (row["role"], row["model"]) == ("target", column.model)]
    others = [row for row in own if row["role"] not in ("target", "setup")]  # a panel's judges, an encoder, a planner
    spent_on = "judging" if all(row["role"] == "judge" for row in others) else "judging and other calls"
    shared = ", for all models" if len(column.run.summary["models"]) > 1 else ""
    return Cell(
        f"answers{', in all ways' * _has_several_ways(column, part)}: {dollars(answering[0])}"
        if answering
        else "no calls",
        f"{spent_on}: {dollars(total_cost([row['dollars'] for row in others]))}{shared}" if others else "",
    )


def _calibration(column: Column, part: Part) -> Cell:
    judge = column.run.judge_label or "no judge"
    if not (found := next((row for row in column.run.summary["calibration"] if row["benchmark"] == part.name), None)):
        return Cell(judge)
    return Cell(f"{judge}: {_ACCURACY.get(found['status'], found['status'])}", found["text"] if found["labels"] else "")
