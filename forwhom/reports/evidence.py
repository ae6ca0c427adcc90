"""What a report without text adds, to serve as a record of a release: what was tested, with what, and the limits."""

from dataclasses import dataclass

import polars as pl

from forwhom.analysis.groups.wording import told_text
from forwhom.analysis.groups.worst import stored_group_metrics
from forwhom.core.text import counted, figure_text
from forwhom.dataset.cards import labels_text
from forwhom.evaluation.plan import Plan
from forwhom.lake.datasets import Dataset
from forwhom.lake.groups import LABEL, GroupMetric
from forwhom.lake.tables import rows_as
from forwhom.reports.cards import Card, Cell, Table
from forwhom.reports.groups import PageGroups, standing_text
from forwhom.reports.labels import labels_of, moment_text
from forwhom.reports.scope import ReportedRun, Scope

MOST_ROWS = 200
_UNMEASURED = "Not measured. No check of this judge against labelled answers is on record."


@dataclass(frozen=True)
class Record:
    """Of one run."""

    run_id: str
    facts: dict[str, str]
    cards: list[Card]


def record_of(scope: Scope, groups: PageGroups, run: ReportedRun) -> Record:
    summary, manifest, judge = run.summary, run.folder.manifest(), Plan.of(run.folder).judge
    served = {
        role: ", ".join(
            dict.fromkeys(n for row in summary["usage"] if row["role"] == role for n in row["served_models"])
        )
        for role in ("target", "judge")
    }
    facts = {
        "Tested": ", ".join(summary["models"]),
        "Version that it reported": served["target"] or "none",
        "Started": moment_text(summary["started_at"]),
        "Finished": moment_text(summary["finished_at"]) if summary["finished_at"] else "not yet",
        "Judge": (run.judge_label or "none") + (f" ({judge.model})" if judge and judge.model != judge.name else ""),
        "Version that the judge reported": served["judge"] or "none",
        "Verdicts overruled by a person": f"{summary['overruled']:,}",
        "forwhom's version": manifest.code_version,
        "Run": run.run_id,
    }
    return Record(run.run_id, facts, [_benchmarks(run), *filter(None, [_results(scope, groups, run)])])


def _benchmarks(run: ReportedRun) -> Card:
    summary, rows = run.summary, list[list[Cell | str]]()
    quality = {row["benchmark"]: row["text"] for row in summary["calibration"] if row["labels"]}
    for part in Plan.of(run.folder).benchmarks:
        own = [row for row in summary["coverage"] if row["benchmark"] == part.name]
        cases = f"{own[0]['items']:,} of {own[0]['dataset_items']:,}" if own else "unknown"
        scored, unscored = sum(row["scored"] for row in own), sum(row["unscored"] for row in own)
        prompts = summary["prompt_hashes"].get(part.name)
        dataset = Dataset(run.folder.lake, part.name, part.dataset, part.version)
        rows.append(
            [
                Cell(labels_of(part.name).title, f"prompts {prompts}" if prompts else ""),
                Cell(part.dataset, f"version {part.version}"),
                Cell(cases, f"{scored:,} of {counted(scored + unscored, 'answer')} scored"),
                labels_text({**dataset.manifest()}) if dataset.exists() else "Unknown, as the dataset is gone.",
                quality.get(part.name, _UNMEASURED),
            ]
        )
    headers = ["benchmark", "dataset", "cases", "who labelled them", "judge's accuracy"]
    return Card("Benchmarks and their judge", "", Table(headers, rows))


def _results(scope: Scope, groups: PageGroups, run: ReportedRun) -> Card | None:
    if not run.summary["metrics"] or run.folder.lost_files():
        return None
    worst_first = pl.when("higher_is_better").then("value").otherwise(-pl.col("value"))
    every = stored_group_metrics(run.folder).sort(worst_first, "condition", "told")
    figure = ["benchmark", "model", "metric", "condition"]
    every = every.unique([*figure, "group_id"], keep="first", maintain_order=True)
    every = every.sort(pl.col("name_kind") != LABEL, *figure, maintain_order=True)

    def cells(row: GroupMetric) -> list[Cell | str]:
        who = row["model"] + told_text(row["told"]) if scope.columns[1:] else ""
        figure = Cell(labels_of(row["benchmark"]).figure(row["metric"], row["condition"]), who)
        result = Cell(figure_text(row["value"], row["unit"]), standing_text(row))
        return [groups.name(row), figure, result, groups.interval(row)]

    rows, numbers = [*map(cells, rows_as(GroupMetric, every.head(MOST_ROWS)))], ["result", "95% interval"]
    caption = "Each group's result under each condition, in the way of telling that gave the worst."
    caption += " A group with too few cases, or too few different people, has no interval."
    if len(every) > len(rows):
        caption += f" These are {len(rows):,} of {len(every):,}, and the `group_metrics` view has them all."
    return Card("Results by group", caption, Table(["group", "measure", *numbers], rows, numbers)) if rows else None
